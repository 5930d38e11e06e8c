"""Reads the host's links over netlink, and follows their changes."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from pyroute2 import IPRoute, NetlinkError
from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_DELLINK, RTM_NEWADDR
from pyroute2.netlink.rtnl.marshal import MarshalRtnl

from moorline_common.runtime.clock import Clock
from moorline_node_driver.discovery.netlink import LOWER_UP, OWN_GROUP, UP, filters_vlans
from moorline_node_driver.discovery.nics import HostLink

_LINK_AND_ADDRESS_GROUPS = 0x1 | 0x10 | 0x100
_ETHERNET, _LOOPBACK = 1, 772
_GLOBAL_SCOPE = 0
_PAUSE_SECONDS = 0.2
_MOST_EVENT_BYTES = 1 << 16
_BUFFER_BYTES = 4 << 20
"""As far as `rmem_max` allows. A burst of pods overflows the default, and all links are then listed again."""


async def following(clock: Clock) -> AsyncIterator[list[HostLink]]:
    """Yields the links now, and again after each burst of changes.

    Every pod on the node adds a link. So only the changes are read, unless the kernel has had to drop some.
    """
    while True:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, socket.NETLINK_ROUTE) as events:
            events.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
            events.bind((0, _LINK_AND_ADDRESS_GROUPS))
            try:
                table = await asyncio.to_thread(_LinkTable.listed)
                while True:
                    yield table.links()
                    table.hear(await asyncio.get_running_loop().sock_recv(events, _MOST_EVENT_BYTES))
                    await clock.sleep(_PAUSE_SECONDS)
                    with contextlib.suppress(BlockingIOError):
                        while True:
                            table.hear(events.recv(_MOST_EVENT_BYTES))
            except NetlinkError:  # a change interrupted the listing
                pass
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise
        await clock.sleep(_PAUSE_SECONDS)


class _LinkTable:
    """The host's links and their global addresses, by index. The driver's own links are left out."""

    def __init__(self) -> None:
        self._links: dict[int, HostLink] = {}
        self._addresses: dict[int, dict[str, None]] = {}
        """Each link's addresses with their prefix lengths, in the order in which they came."""
        self._parser = MarshalRtnl()

    @staticmethod
    def listed() -> "_LinkTable":
        table = _LinkTable()
        with IPRoute() as netlink:
            for message in (*netlink.get_links(), *netlink.get_addr()):
                table._apply(message)
        return table

    def hear(self, event: bytes) -> None:
        for message in self._parser.parse(event):
            self._apply(message)

    def links(self) -> list[HostLink]:
        return [link._replace(addresses=tuple(self._addresses.get(index, ()))) for index, link in self._links.items()]

    def _apply(self, message: Any) -> None:
        kind, index = message["header"]["type"], message["index"]
        if kind in (RTM_NEWADDR, RTM_DELADDR):
            address = f"{message.get('IFA_LOCAL') or message.get('IFA_ADDRESS')}/{message['prefixlen']}"
            if kind == RTM_DELADDR:
                self._addresses.get(index, {}).pop(address, None)
            elif message["scope"] == _GLOBAL_SCOPE:
                self._addresses.setdefault(index, {})[address] = None
        elif message["family"] != socket.AF_UNSPEC:
            pass  # a bridge tells of its ports in messages of the same types
        elif kind == RTM_DELLINK:
            self._links.pop(index, None)
            self._addresses.pop(index, None)
        elif message["ifi_type"] == _LOOPBACK or message.get("IFLA_GROUP") == OWN_GROUP:
            self._links.pop(index, None)
        elif message.get("IFLA_MTU") is not None:  # a wireless event has no more than the name
            self._links[index] = link = _link(message)
            if (bond := self._links.get(link.master or 0)) and bond.kind == "bond":  # its speed is its members' sum
                self._links[bond.number] = bond._replace(speed=_speed(bond.name, bond.mac))


def _link(link: Any) -> HostLink:
    name = link.get("IFLA_IFNAME")
    mac = link.get("IFLA_ADDRESS") or ""
    kind = link.get(("IFLA_LINKINFO", "IFLA_INFO_KIND"))
    properties = link.get("IFLA_PROP_LIST")
    return HostLink(
        number=link["index"],
        name=name,
        mac=mac,
        mtu=link.get("IFLA_MTU"),
        speed=_speed(name, mac),
        kind=kind,
        parent=link.get("IFLA_LINK") if link.get("IFLA_LINK_NETNSID") is None else None,
        vlan=link.get(("IFLA_LINKINFO", "IFLA_INFO_DATA", "IFLA_VLAN_ID")) if kind == "vlan" else None,
        up=bool(link["flags"] & UP),
        carrier=bool(link["flags"] & LOWER_UP),
        master=link.get("IFLA_MASTER"),
        addresses=(),
        filters_vlans=kind == "bridge" and filters_vlans(link),
        is_ethernet=link["ifi_type"] == _ETHERNET,
        other_names=tuple(properties.get_attrs("IFLA_ALT_IFNAME")) if properties else (),
    )


def _speed(name: str, mac: str) -> int | None:
    """Returns a link's speed in Mb/s, or None if unknown. The MAC shows whether /sys is of this network namespace."""
    with contextlib.suppress(OSError, ValueError):
        folder = Path("/sys/class/net", name)
        if (folder / "address").read_text().strip() == mac:
            speed = int((folder / "speed").read_text())
            return speed if speed > 0 else None
    return None
