"""Puts a new interface's addresses into service: waits until IPv6 has accepted them, and announces them."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_node_driver.cni.runtime import CniError
from moorline_node_driver.neighbours import packets
from moorline_node_driver.neighbours.frames import Address
from moorline_node_driver.neighbours.packets import Port

_REPEAT_SECONDS = (0.5, 2.0)
"""An announcement may be lost, above all on a link that has only just come up."""
_DAD_SECONDS = 15
_POLL_SECONDS = 0.05


class DuplicateAddress(CniError):
    """IPv6's duplicate address detection has found another host with one of a pod's addresses."""


class _Repeat(NamedTuple):
    port: Port
    addresses: tuple[Address, ...]
    is_attached: Callable[[], bool]
    delay: float


class Announcer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._repeats = Controller("the announcement of", self._repeat, clock)

    async def run(self) -> None:
        await self._repeats.run()

    async def until_verified(self, port: Port, addresses: list[Address]) -> None:
        """Waits for the kernel's duplicate address detection. Raises CniError if it fails, or never ends."""
        deadline = self._clock.monotonic() + _DAD_SECONDS
        while any(address.version == 6 for address in addresses):
            pending = {address: failed for address, failed in packets.unverified(port).items() if address in addresses}
            if not pending:
                return
            for address, failed in pending.items():
                if failed:
                    raise DuplicateAddress(f"address {address} of {port.name} failed duplicate address detection")
            if self._clock.monotonic() > deadline:
                raise CniError(f"duplicate address detection does not end on {port.name}, which may have no carrier")
            await self._clock.sleep(_POLL_SECONDS)

    def announce(self, port: Port, addresses: list[Address], is_attached: Callable[[], bool]) -> None:
        """Announces now, and again while `is_attached` holds. Raises OSError if the interface is not there."""
        packets.announce(port, addresses)
        for delay in _REPEAT_SECONDS if addresses else ():
            self._repeats.add_after(_Repeat(port, tuple(addresses), is_attached, delay), delay)

    async def _repeat(self, repeat: _Repeat) -> None:
        if repeat.is_attached():
            with contextlib.suppress(OSError):  # the pod may have renamed its interface
                packets.announce(repeat.port, repeat.addresses)
