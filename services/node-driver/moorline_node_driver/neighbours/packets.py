"""Sends and receives those frames on one link, in whichever network namespace it is."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Collection, Iterator
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple

from moorline_common.runtime.clock import Clock
from moorline_node_driver import netns
from moorline_node_driver.neighbours import frames
from moorline_node_driver.neighbours.frames import Address

_PROBES = 3
_SOL_PACKET, _ADD_MEMBERSHIP, _MULTICAST = 263, 1, 0
_TENTATIVE, _DAD_FAILED = 0x40, 0x08
_FRAME_BYTES = 128


class Port(NamedTuple):
    """A link, and the path of its network namespace if that is not the node's own."""

    name: str
    netns: str = ""


async def answering(port: Port, addresses: Collection[Address], seconds: float, clock: Clock) -> dict[Address, str]:
    """Probes for the addresses, and returns the MAC of each that another host has. Raises OSError."""
    found: dict[Address, str] = {}
    loop = asyncio.get_running_loop()

    def receive(receiver: socket.socket) -> None:
        with contextlib.suppress(OSError):
            frame, (link, _, direction, *_) = receiver.recvfrom(_FRAME_BYTES)
            # A NIC's socket also sees the frames of its VLANs, which are other networks.
            is_for_us = link == port.name and direction not in (socket.PACKET_OTHERHOST, socket.PACKET_OUTGOING)
            if is_for_us and (claimed := frames.claimed_in(frame)) and claimed[0] in addresses:
                found[claimed[0]] = claimed[1].hex(":")

    with contextlib.ExitStack() as cleanup:
        sockets = {}
        for version in {address.version for address in addresses}:
            sockets[version] = cleanup.enter_context(_opened(port, frames.ETHER_TYPES[version]))
            loop.add_reader(sockets[version], receive, sockets[version])
            cleanup.callback(loop.remove_reader, sockets[version])
        for _ in range(_PROBES):
            for address in addresses:
                sender = sockets[address.version]
                with contextlib.suppress(OSError):  # a link that has only just come up may drop the first
                    sender.send(frames.probe(sender.getsockname()[4], address))
            await clock.sleep(seconds / _PROBES)
            if found:
                break
    return found


def announce(port: Port, addresses: Collection[Address]) -> None:
    """Tells the link's neighbours that it has the addresses. Raises OSError if there is no such link."""
    with _opened(port, 0) as sender:
        for address in addresses:
            with contextlib.suppress(OSError):  # as on an ipvlan in mode l3, which has no neighbours
                sender.send(frames.announcement(sender.getsockname()[4], address))


def unverified(port: Port) -> dict[Address, bool]:
    """Returns the link's IPv6 addresses that have not passed duplicate address detection, and if each has failed it."""
    with netns.entered(port.netns):
        rows = [line.split() for line in Path("/proc/thread-self/net/if_inet6").read_text().splitlines()]
    return {
        IPv6Address(int(address, 16)): bool(int(flags, 16) & _DAD_FAILED)
        for address, _, _, _, flags, link in rows
        if link == port.name and int(flags, 16) & (_TENTATIVE | _DAD_FAILED)
    }


@contextlib.contextmanager
def _opened(port: Port, ether_type: int) -> Iterator[socket.socket]:
    """Yields a packet socket that receives the frames of one type, or none for type 0."""
    with netns.entered(port.netns) if port.netns else contextlib.nullcontext():
        index = socket.if_nametoindex(port.name)
        opened = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
    try:
        opened.bind((port.name, ether_type))
        if ether_type == frames.ETHER_TYPES[6]:
            membership = struct.pack("iHH8s", index, _MULTICAST, 6, frames.ALL_NODES_MAC)
            opened.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, membership)
        yield opened
    finally:
        asyncio.get_running_loop().run_in_executor(None, opened.close)  # the kernel takes tens of milliseconds
