"""Finds single links over netlink, and which kinds of link the kernel can make."""

import concurrent.futures
import contextlib
import errno
import os
from collections.abc import Iterable
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from moorline_model.node_support import VLAN_FILTERING
from moorline_node_driver import netns

OWN_GROUP = int.from_bytes(b"moor")
"""The link group of the links that the driver makes on the host."""
UP = 0x1
"""The flag of a link that is up."""
LOWER_UP = 0x10000
"""The flag of a link that is up and has a carrier."""


def lacked_by_kernel() -> set[str]:
    """Returns which of the plugin types and VLAN_FILTERING the kernel cannot serve. Raises OSError without root."""
    features = {"vlan", "macvlan", "ipvlan", "bridge", "vrf", "bandwidth", VLAN_FILTERING}
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # pyroute2 runs an event loop of its own
        return features - thread.submit(_kernel_support).result()


def link_named(netlink: Any, name: str) -> Any:
    """Returns netlink's description of a link, or None if there is none of that name."""
    try:
        return netlink.link("get", ifname=name)[0]
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise
        return None


def filters_vlans(bridge: Any) -> bool:
    return bool(bridge.get(("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_BR_VLAN_FILTERING")))


def carriers(names: Iterable[str], namespace: str = "") -> set[tuple[str, int]]:
    """Returns those of the links that have a carrier, each with the number of times that its carrier has changed."""
    with netns.entered(namespace) if namespace else contextlib.nullcontext(), IPRoute() as netlink:
        links = filter(None, [link_named(netlink, name) for name in names])
        return {(one.get("IFLA_IFNAME"), one.get("IFLA_CARRIER_CHANGES")) for one in links if one["flags"] & LOWER_UP}


def take_back(name: str) -> None:
    """Restores a NIC that has come back from a pod. A link that is missing or refuses is ignored.

    It comes back down. If its namespace was destroyed first, it also has another name, with its own as its alias.
    """
    with IPRoute() as netlink, contextlib.suppress(NetlinkError):
        if link_named(netlink, name) is None:
            for link in list(netlink.get_links()):
                if link.get("IFLA_IFALIAS") == name and not link["flags"] & UP:
                    netlink.link("set", index=link["index"], ifname=name, ifalias="")
        netlink.link("set", ifname=name, state="up")


def _kernel_support() -> set[str]:
    """Tries each kind of link, in a network namespace of our own."""
    namespace = netns.create()
    try:
        with netns.entered(netns.path_of(namespace)):
            return _try_kinds()
    finally:
        os.close(namespace)


def _try_kinds() -> set[str]:
    supported = set()
    kinds = {"vlan": {"vlan_id": 2}, "macvlan": {}, "ipvlan": {}, "bridge": {}, "vrf": {"vrf_table": 1}}
    with IPRoute() as netlink:
        for kind, settings in kinds.items():
            with contextlib.suppress(NetlinkError):
                netlink.link("add", ifname=f"{kind}-a", kind="veth", peer=f"{kind}-b")
                parent = {"link": link_named(netlink, f"{kind}-a")["index"]} if kind.endswith("vlan") else {}
                netlink.link("add", ifname=f"{kind}-c", kind=kind, **parent, **settings)
                supported.add(kind)
        with contextlib.suppress(NetlinkError):
            netlink.tc(
                "add", "tbf", link_named(netlink, "lo")["index"], 0x10000, rate="1mbit", burst=10240, limit=10240
            )
            supported.add("bandwidth")
        with contextlib.suppress(NetlinkError):
            netlink.link("add", ifname="filtering", kind="bridge", br_vlan_filtering=1)
            supported.add(VLAN_FILTERING)
    return supported
