"""Changes the addresses or the owners of a lease whose pod is bound."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_model import kinds
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import NetworkLease, lease_data, lease_of, read_lease
from moorline_model.network.segments import ANY_SEGMENT

Waiting: TypeAlias = Callable[[], contextlib.AbstractAsyncContextManager[None]]
"""Surrounds a wait for a write that several pods share."""
Securing: TypeAlias = Callable[[Sequence[ResourceClaim], Waiting], contextlib.AbstractAsyncContextManager[None]]
"""Tells whereabouts of leases that the block is to write. Raises Conflict if it has given an address away."""

RELEASED = "the claim's lease has been released"
_WRITE_BACKOFF = Backoff(first=0.05, longest=2)


class LeaseEditor:
    def __init__(self, cluster: Cluster, securing: Securing, clock: Clock) -> None:
        self._cluster = cluster
        self._securing = securing
        self._clock = clock
        self._one_at_a_time = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def editing(
        self, subject: m.ClaimOnNode, node: str
    ) -> AsyncIterator[tuple[ResourceClaim, NetworkLease] | None]:
        """Yields the claim and its lease as they are now, or None if that pod on that node no longer has it."""
        async with self._one_at_a_time:
            claim = await self._cluster.refresh(kinds.CLAIM, subject.claim)
            lease = lease_of(claim) if claim else None
            yield (claim, lease) if claim and lease and (lease.pod_uid, lease.node) == (subject.pod_uid, node) else None

    async def swap(
        self, claim: ResourceClaim, new: NetworkLease, first: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        """Runs `first`, and writes the new lease. Its addresses are held from the moment of the call."""
        if (old := lease_of(claim)) and old.addresses != new.addresses:
            new = replace(new, since=self._clock.time())
        address_cache = self._cluster.state.address_cache
        for network, address in new.addresses:
            address_cache.hold(network, address, ANY_SEGMENT, +1)
        try:
            if first:
                await first()
            planned = replace(claim, status=replace(claim.status, devices=_statuses_with(claim, new)))
            async with self._securing([planned], contextlib.nullcontext):
                await self._write(claim.key, old, new)
        finally:
            for network, address in new.addresses:
                address_cache.hold(network, address, ANY_SEGMENT, -1)

    async def _write(self, key: Key, old: NetworkLease | None, new: NetworkLease) -> None:
        """A write that may yet land is repeated until its fate is known."""
        is_in_doubt = False

        async def attempt() -> None:
            claim = await self._cluster.refresh(kinds.CLAIM, key)
            if claim and lease_of(claim) == old != new:
                await self._cluster.set_device_statuses(claim, _statuses_with(claim, new))

        def should_retry(error: RemoteError, _failures: int) -> bool:
            nonlocal is_in_doubt
            is_in_doubt |= isinstance(error, Unavailable)
            return is_in_doubt or isinstance(error, Conflict)

        await retry_with_backoff(attempt, self._clock, _WRITE_BACKOFF, should_retry)


def _statuses_with(claim: ResourceClaim, lease: NetworkLease) -> tuple[DeviceStatus, ...]:
    return tuple(replace(one, data=lease_data(lease)) if read_lease(one) else one for one in claim.status.devices)
