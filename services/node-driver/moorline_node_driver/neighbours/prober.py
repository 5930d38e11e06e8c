"""Asks a network whether a pod's addresses are in use, before the pod has an interface on it.

The CNI plugins announce an address as they set it, which would take the traffic of a host that has it. So the question
comes first, from a link like the pod's that has no address. That link lives in a namespace of the driver's own, and so
never outlasts the driver.
"""

import asyncio
import contextlib
import itertools
import os
import secrets
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from pyroute2 import IPRoute, NetlinkError

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_node_driver import netns
from moorline_node_driver.cni.config import parent_link
from moorline_node_driver.discovery.netlink import OWN_GROUP, carriers, filters_vlans, link_named
from moorline_node_driver.neighbours import packets
from moorline_node_driver.neighbours.frames import Address
from moorline_node_driver.neighbours.packets import Port

_FROM_THE_PARENT = ("ipvlan", "host-device")
"""These have their parent's MAC, so the parent asks for them."""


class Uplinks(NamedTuple):
    """The links through which a probe reaches other hosts. A bridge that stays on its node has none."""

    names: tuple[str, ...]
    netns: str = ""


class Prober:
    def __init__(self, seconds: float, clock: Clock) -> None:
        """Listens for `seconds` each time, and never if that is 0. Raises OSError without root."""
        self._seconds = seconds
        self._clock = clock
        self._namespace = netns.create()
        self._numbers = itertools.count()

    def close(self) -> None:
        os.close(self._namespace)

    async def on(self, port: Port, addresses: list[Address], uplinks: Uplinks) -> dict[Address, str]:
        """Returns the MAC of each address that another host has, as seen from a link that exists.

        Raises OSError if the link cannot ask, or if nobody answered and no uplink had a carrier throughout.
        """
        if not self._seconds:
            return {}
        before = await asyncio.to_thread(carriers, *uplinks)
        found = await packets.answering(port, addresses, self._seconds, self._clock)
        if uplinks.names and not found and not before & await asyncio.to_thread(carriers, *uplinks):
            links = " or ".join(uplinks.names)
            raise OSError(f"there is no carrier on {links}, so it is not known whether {addresses[0]} is in use")
        return found

    async def before_attach(
        self, probe: m.Probe, addresses: list[Address], mac: str | None, uplinks: Uplinks
    ) -> dict[Address, str]:
        """Does the same on the network of an interface that is yet to be made, perhaps with a fixed MAC."""
        attachment = probe.attachment
        if not self._seconds or attachment.link_mode.startswith("ipvlan-l3"):  # that mode uses no ARP
            return {}
        if attachment.plugin in _FROM_THE_PARENT:
            return await self.on(Port(parent_link(attachment)), addresses, uplinks)
        async with self._temporary_link(probe, mac) as port:
            return await self.on(port, addresses, uplinks) if port else {}

    @contextlib.asynccontextmanager
    async def _temporary_link(self, probe: m.Probe, mac: str | None) -> AsyncIterator[Port | None]:
        name = f"mlprobe{next(self._numbers) % 10**8}"
        try:
            is_made = await asyncio.to_thread(self._make, name, probe, mac)
            yield Port(name, netns.path_of(self._namespace)) if is_made else None
        except NetlinkError as error:
            raise OSError(
                f"cannot make a {probe.attachment.plugin} link on {probe.attachment.parent}: {error}"
            ) from None
        finally:
            await asyncio.to_thread(self._delete, name)

    def _make(self, name: str, probe: m.Probe, mac: str | None) -> bool:
        """Makes the link, and returns False if the network does not exist yet, so that nobody can be on it."""
        attachment = probe.attachment
        with IPRoute() as netlink:
            parent = link_named(netlink, parent_link(attachment))
            if attachment.plugin == "bridge":
                if parent is None or (probe.tag and not filters_vlans(parent)):
                    return False
                self._add_port(netlink, name, parent, probe.tag)
            elif parent is None:
                raise OSError(f"there is no link {attachment.parent}")
            else:
                settings = {"vlan_id": attachment.vlan} if attachment.vlan else {"macvlan_mode": "bridge"}
                place = {"link": parent["index"], "net_ns_fd": self._namespace}
                netlink.link("add", ifname=name, kind=attachment.plugin, **place, **settings)
        with netns.entered(netns.path_of(self._namespace)), IPRoute() as netlink:
            netlink.link("set", ifname=name, state="up", **({"address": mac} if mac else {}))
        return True

    def _add_port(self, netlink: Any, name: str, bridge: Any, tag: int) -> None:
        """Plugs a veth into the bridge. A bridge takes the lowest MTU and MAC of its ports, so it has neither."""
        netlink.link(
            "add",
            ifname=name,
            kind="veth",
            peer={"ifname": name, "net_ns_fd": self._namespace},
            group=OWN_GROUP,
            mtu=bridge.get("IFLA_MTU"),
            address=f"fe:ff:{secrets.token_bytes(4).hex(':')}",
        )
        index = link_named(netlink, name)["index"]
        netlink.link("set", index=index, master=bridge["index"])
        if tag:
            netlink.vlan_filter("add", index=index, vlan_info={"vid": tag, "flags": ["pvid", "untagged"]})
        netlink.link("set", index=index, state="up")

    def _delete(self, name: str) -> None:
        with netns.entered(netns.path_of(self._namespace)), IPRoute() as netlink:
            if link := link_named(netlink, name):
                netlink.link("del", index=link["index"])
