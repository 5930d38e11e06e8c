"""Reads the host's links over netlink, watches them for changes, and finds which kinds the kernel can make."""

import asyncio
import concurrent.futures
import contextlib
import errno
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from moorline_common.runtime.clock import Clock
from moorline_node_driver import netns
from moorline_node_driver.discovery.nics import HostLink

OWN_GROUP = int.from_bytes(b"moor")
"""The link group of the links that the driver makes on the host."""
_UP, _LOWER_UP = 0x1, 0x10000
_LINK_AND_ADDRESS_GROUPS = 0x1 | 0x10 | 0x100
_ETHERNET = 1
_GLOBAL_SCOPE = 0
_PAUSE_SECONDS = 0.2


def lacked_by_kernel() -> set[str]:
    """Returns the plugin types that the kernel cannot serve. Raises OSError without root."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # pyroute2 runs an event loop of its own
        return {"vlan", "macvlan", "ipvlan", "bridge", "vrf", "bandwidth"} - thread.submit(_kernel_support).result()


async def following(clock: Clock) -> AsyncIterator[list[HostLink]]:
    """Yields the links now, and again after each burst of changes."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE) as events:
        events.bind((0, _LINK_AND_ADDRESS_GROUPS))
        while True:
            with contextlib.suppress(NetlinkError):  # a listing that a change interrupted; that change wakes us again
                yield await asyncio.to_thread(_list)
            with contextlib.suppress(OSError):  # an overflow also means that something changed
                await asyncio.get_running_loop().sock_recv(events, 1)
            await clock.sleep(_PAUSE_SECONDS)
            with contextlib.suppress(OSError):
                while events.recv(1):
                    pass


def link_named(netlink: Any, name: str) -> Any:
    """Returns netlink's description of a link, or None if there is none of that name."""
    try:
        return netlink.link("get", ifname=name)[0]
    except NetlinkError as error:
        if error.code != errno.ENODEV:
            raise
        return None


def _list() -> list[HostLink]:
    with IPRoute() as netlink:
        addresses: dict[int, list[str]] = {}
        for address in netlink.get_addr():
            if address["scope"] == _GLOBAL_SCOPE:
                addresses.setdefault(address["index"], []).append(
                    address.get("IFA_LOCAL") or address.get("IFA_ADDRESS")
                )
        links = (link for link in netlink.get_links() if link["ifi_type"] == _ETHERNET)
        return [_link(link, addresses.get(link["index"], [])) for link in links if link.get("IFLA_GROUP") != OWN_GROUP]


def _link(link: Any, addresses: list[str]) -> HostLink:
    name = link.get("IFLA_IFNAME")
    mac = link.get("IFLA_ADDRESS") or ""
    kind = link.get(("IFLA_LINKINFO", "IFLA_INFO_KIND"))
    return HostLink(
        number=link["index"],
        name=name,
        mac=mac,
        mtu=link.get("IFLA_MTU"),
        speed=_speed(name, mac),
        kind=kind,
        parent=link.get("IFLA_LINK") if link.get("IFLA_LINK_NETNSID") is None else None,
        vlan=link.get(("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_VLAN_ID")) if kind == "vlan" else None,
        up=bool(link["flags"] & _UP),
        carrier=bool(link["flags"] & _LOWER_UP),
        master=link.get("IFLA_MASTER"),
        addresses=tuple(addresses),
    )


def _speed(name: str, mac: str) -> int | None:
    """Returns a link's speed in Mb/s, or None if unknown. The MAC shows whether /sys is of this network namespace."""
    with contextlib.suppress(OSError, ValueError):
        folder = Path("/sys/class/net", name)
        if (folder / "address").read_text().strip() == mac:
            speed = int((folder / "speed").read_text())
            return speed if speed > 0 else None
    return None


def take_back(name: str) -> None:
    """Restores a NIC that has come back from a pod. A link that is missing or refuses is ignored.

    It comes back down. If its namespace was destroyed first, it also has another name, with its own as its alias.
    """
    with IPRoute() as netlink, contextlib.suppress(NetlinkError):
        if link_named(netlink, name) is None:
            for link in list(netlink.get_links()):
                if link.get("IFLA_IFALIAS") == name and not link["flags"] & _UP:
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
