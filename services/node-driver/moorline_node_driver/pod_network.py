"""Reads and changes the links and routes in a pod's network namespace. Its functions raise OSError."""

import contextlib
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from moorline_common import messages as m
from moorline_node_driver import netns
from moorline_node_driver.discovery.netlink import link_named

_GLOBAL_SCOPE = 0
_PERMANENT = 0x80
"""The flag of an address that was set, and not learnt from a router."""
_MAIN_TABLE = 254


def interfaces_in(namespace: str) -> dict[str, m.Interface]:
    """Returns the namespace's links by name, each with the global addresses that were set on it."""
    with netlink_in(namespace, "read the pod's interfaces") as netlink:
        addresses: dict[int, list[str]] = {}
        for one in netlink.get_addr():
            if one["scope"] == _GLOBAL_SCOPE and one["flags"] & _PERMANENT:
                text = f"{one.get('IFA_LOCAL') or one.get('IFA_ADDRESS')}/{one['prefixlen']}"
                addresses.setdefault(one["index"], []).append(text)
        found = (
            m.Interface(
                link.get("IFLA_IFNAME"), link.get("IFLA_ADDRESS") or "", tuple(addresses.get(link["index"], ()))
            )
            for link in netlink.get_links()
        )
        return {interface.name: interface for interface in found}


def replace_default_routes(namespace: str, gateways: Mapping[str, Sequence[str]]) -> None:
    """Deletes every default route, the primary network's too, and adds one for each gateway of each interface."""
    with netlink_in(namespace, "set the pod's default route") as netlink:
        for family, everywhere in ((socket.AF_INET, "0.0.0.0/0"), (socket.AF_INET6, "::/0")):
            for route in [one for one in netlink.get_routes(family=family, table=_MAIN_TABLE) if not one["dst_len"]]:
                same = {"oif": route.get("RTA_OIF"), "gateway": route.get("RTA_GATEWAY"), "scope": route["scope"]}
                same |= {"priority": route.get("RTA_PRIORITY"), "proto": route["proto"]}
                known = {key: value for key, value in same.items() if value is not None}
                netlink.route("del", family=family, dst=everywhere, **known)
        for interface, own in gateways.items():
            for gateway in own:
                everywhere = "::/0" if ":" in gateway else "0.0.0.0/0"
                netlink.route("add", dst=everywhere, gateway=gateway, oif=link_named(netlink, interface)["index"])


def set_mac(namespace: str, interface: str, mac: str) -> None:
    with netlink_in(namespace, f"give {interface} the MAC address {mac}") as netlink:
        netlink.link("set", index=link_named(netlink, interface)["index"], address=mac)


def remove_link(namespace: str, name: str) -> None:
    with netlink_in(namespace, f"remove {name}") as netlink:
        if link := link_named(netlink, name):
            netlink.link("del", index=link["index"])


def take_down(namespace: str, interfaces: Iterable[str]) -> None:
    with netlink_in(namespace, "set the pod's interfaces down") as netlink:
        for link in filter(None, [link_named(netlink, name) for name in interfaces]):
            netlink.link("set", index=link["index"], state="down")


@contextlib.contextmanager
def netlink_in(namespace: str, purpose: str) -> Iterator[Any]:
    try:
        with netns.entered(namespace), IPRoute() as netlink:
            yield netlink
    except NetlinkError as error:
        raise OSError(f"cannot {purpose}: {error}") from None
