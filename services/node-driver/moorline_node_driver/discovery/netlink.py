"""Reads the host's links over netlink, watches them for changes, and finds which kinds the kernel can make."""

import asyncio
import concurrent.futures
import contextlib
import ctypes
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError

from moorline_common.runtime.clock import Clock
from moorline_node_driver.discovery.nics import HostLink

_CLONE_NEWNET = 0x40000000
_LINK_AND_ADDRESS_GROUPS = 0x1 | 0x10 | 0x100
_ETHERNET = 1
_GLOBAL_SCOPE = 0
_PAUSE_SECONDS = 0.2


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


def _list() -> list[HostLink]:
    with IPRoute() as netlink:
        addressed = {address["index"] for address in netlink.get_addr() if address["scope"] == _GLOBAL_SCOPE}
        return [_link(link, addressed) for link in netlink.get_links() if link["ifi_type"] == _ETHERNET]


def _link(link: Any, addressed: set[int]) -> HostLink:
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
        up=bool(link["flags"] & 1),
        enslaved=bool(link.get("IFLA_MASTER")),
        addressed=link["index"] in addressed,
    )


def _speed(name: str, mac: str) -> int | None:
    """Returns a link's speed in Mb/s, or None if unknown. The MAC shows whether /sys is of this network namespace."""
    with contextlib.suppress(OSError, ValueError):
        folder = Path("/sys/class/net", name)
        if (folder / "address").read_text().strip() == mac:
            speed = int((folder / "speed").read_text())
            return speed if speed > 0 else None
    return None


def bring_up(name: str) -> None:
    """Sets a link up. A link that is missing or refuses is ignored."""
    with IPRoute() as netlink, contextlib.suppress(NetlinkError):
        for index in netlink.link_lookup(ifname=name):
            netlink.link("set", index=index, state="up")


def kernel_support() -> set[str]:
    """Returns the plugin types that the kernel has, by making a link of each in a network namespace of our own."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # the namespace goes with the thread
        return thread.submit(_try_kinds).result()


def _try_kinds() -> set[str]:
    if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
    supported = {"host-device"}
    with IPRoute() as netlink:
        for kind, settings in {"vlan": {"vlan_id": 2}, "macvlan": {}, "ipvlan": {}, "bridge": {}}.items():
            with contextlib.suppress(NetlinkError):
                netlink.link("add", ifname=f"{kind}-a", kind="veth", peer=f"{kind}-b")
                parent = {} if kind == "bridge" else {"link": netlink.link_lookup(ifname=f"{kind}-a")[0]}
                netlink.link("add", ifname=f"{kind}-c", kind=kind, **parent, **settings)
                supported.add(kind)
    return supported
