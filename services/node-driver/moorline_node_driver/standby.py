"""Keeps the interface of a live migration's target silent, since its source still has the same MAC and addresses.

One frame from it would make the switches send the guest's traffic to the wrong node. So its plugin runs without the
addresses, which it would announce, and they are set here. KubeVirt's bridge binding then takes the link over, and the
guest announces itself when it arrives. These functions raise OSError.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from moorline_node_driver import netns
from moorline_node_driver.cni.runtime import LinkSetup
from moorline_node_driver.discovery.netlink import link_named
from moorline_node_driver.pod_network import netlink_in

_NO_DAD = 0x02
_NO_LINK_LOCAL, _USUAL_LINK_LOCAL = "1", "0"


@contextlib.contextmanager
def without_ipv6(namespace: str) -> Iterator[None]:
    """Keeps the links that are made meanwhile from looking for routers and duplicates."""
    before = _set_ipv6(namespace, "default", "disable_ipv6", "1")
    try:
        yield
    finally:
        _set_ipv6(namespace, "default", "disable_ipv6", before)


def address_silently(namespace: str, interface: str, setup: LinkSetup) -> None:
    """Gives the link its MAC, addresses and routes, with ARP and neighbour discovery off."""
    _set_ipv6(namespace, interface, "disable_ipv6", "1")
    with netlink_in(namespace, f"set up {interface} for a migration") as netlink:
        index = link_named(netlink, interface)["index"]
        netlink.link("set", index=index, arp=False, state="up", **({"address": setup.mac} if setup.mac else {}))
        if any(":" in address for address in setup.addresses):
            _set_ipv6(namespace, interface, "addr_gen_mode", _NO_LINK_LOCAL)
            _set_ipv6(namespace, interface, "router_solicitations", "0")
            _set_ipv6(namespace, interface, "disable_ipv6", "0")
        for address in setup.addresses:
            _add(netlink, index, address)
        for route in setup.routes:
            via = {"gateway": route["gw"]} if route.get("gw") else {"scope": "link"}
            netlink.route("append", dst=route["dst"], oif=index, **via)


def wake(namespace: str, interface: str, setup: LinkSetup) -> None:
    """Lets a link that no guest has taken over answer for its addresses."""
    with netlink_in(namespace, f"put {interface} into service") as netlink:
        index = link_named(netlink, interface)["index"]
        netlink.link("set", index=index, arp=True)
        for address in (address for address in setup.addresses if ":" in address):
            _set_ipv6(namespace, interface, "addr_gen_mode", _USUAL_LINK_LOCAL)
            netlink.addr("del", index=index, address=address)  # only a new address joins its multicast group
            _add(netlink, index, address)


def _add(netlink: Any, index: int, address: str) -> None:
    netlink.addr("add", index=index, address=address, flags=_NO_DAD if ":" in address else 0)


def _set_ipv6(namespace: str, interface: str, setting: str, value: str) -> str:
    """Returns the earlier value. It does nothing in a kernel without IPv6."""
    with netns.entered(namespace), contextlib.suppress(FileNotFoundError):
        path = Path("/proc/sys/net/ipv6/conf", interface, setting)
        before = path.read_text()
        path.write_text(value)
        return before
    return value
