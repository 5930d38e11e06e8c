"""The stored ledgers, one for each address space. Any number of ipam processes change them by compare-and-swap."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Unreadable
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import key_of
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import metrics
from moorline_ipam.ledger import Ledger

T = TypeVar("T")
BUCKET = "moorline-addresses"
_TRIES = 20
log = logging.getLogger(__name__)


class LedgerStore:
    """Its methods can raise Unavailable."""

    def __init__(self, bus: Bus, bucket: LargeStore[Ledger], registry: SiteRegistry) -> None:
        self._bus = bus
        self._bucket = bucket
        self._registry = registry
        self._locks: KeyedLock[str] = KeyedLock()

    async def networks(self) -> list[str]:
        return list(map(subjects.untoken, await self._bucket.keys()))

    async def get(self, network: str) -> Ledger | None:
        return (await self._bucket.get(key_of(network))).value

    async def readable(self) -> list[Ledger]:
        """Returns every ledger that can be read."""
        ledgers = []
        for network in await self.networks():
            try:
                ledgers.append(await self.get(network))
            except Unreadable as error:
                log.error("leaving out a network's ledger: %s", error)
        return [ledger for ledger in ledgers if ledger]

    async def update(self, network: str, step: Callable[[Ledger], Awaitable[tuple[Ledger, T]]]) -> T:
        """Stores the ledger that `step` makes of the latest one, announces it, and returns the step's result."""

        async def attempt(_is_retry: bool) -> T:
            entry = await self._bucket.get(key_of(network))
            before = entry.value or Ledger(network)
            after, result = await step(before)
            if after != before:
                await self._bucket.put(entry.key, after, entry.revision)
                if _without_times(after) != _without_times(before):
                    await self._announce(after)
            return result

        async with self._locks.hold(network):
            return await retry_on_conflict(attempt, tries=_TRIES, contended="the address ledger is contended")

    async def _announce(self, ledger: Ledger) -> None:
        with metrics.PUBLISH.time():
            reports = ledger.reports(self._registry.state.awaits("addresses"))
            metrics.count_addresses(reports)
            for subnets in batches(reports, len(reports)) if reports else [()]:
                await self._bus.publish(subjects.CAPACITY, m.Capacity(network=ledger.network, subnets=subnets))


def _without_times(ledger: Ledger) -> Ledger:
    return replace(ledger, accounts={name: replace(account, seen=0) for name, account in ledger.accounts.items()})
