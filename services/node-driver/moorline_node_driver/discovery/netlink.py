"""Finds single links over netlink, and which kinds of link the kernel can make."""

import concurrent.futures
import contextlib
import errno
import os
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from moorline_node_driver import netns

OWN_GROUP = int.from_bytes(b"moor")
"""The link group of the links that the driver makes on the host."""
UP = 0x1
"""The flag of a link that is up."""


def lacked_by_kernel() -> set[str]:
    """Returns the plugin types that the kernel cannot serve. Raises OSError without root."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # pyroute2 runs an event loop of its own
        return {"vlan", "macvlan", "ipvlan", "bridge", "vrf", "bandwidth"} - thread.submit(_kernel_support).result()


def link_named(netlink: Any, name: str) -> Any:
    """Returns netlink's description of a link, or None if there is none of that name."""
    try:
        return netlink.link("get", ifname=name)[0]
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise
        return None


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
    return supported
