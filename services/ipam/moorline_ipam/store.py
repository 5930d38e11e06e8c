"""The stored ledgers, one for each address space. Any number of ipam processes change them by compare-and-swap."""

import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Unreadable
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import key_of
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import metrics
from moorline_ipam.ledger import Ledger

T = TypeVar("T")
BUCKET = "moorline-addresses"
_TRIES = 20
_ROUTINE_SECONDS = 20
log = logging.getLogger(__name__)


class Networks(NamedTuple):
    names: list[str]
    revision: int
    """Of the bucket. While it is the latest, no ledger has to be read again."""


class LedgerStore:
    """Its methods can raise Unavailable."""

    def __init__(self, bus: Bus, bucket: LargeStore[Ledger], registry: SiteRegistry, clock: Clock) -> None:
        self._bus = bus
        self._bucket = bucket
        self._registry = registry
        self._locks: KeyedLock[str] = KeyedLock()
        self._clock = clock
        self._routine: set[str] = set()
        """The networks with changes that are announced only now and then, since every cluster answers with a report."""

    async def run(self) -> None:
        await PeriodicController(
            "the announcements", self._announce_routine, self._clock, period=_ROUTINE_SECONDS
        ).run()

    async def _announce_routine(self) -> None:
        while self._routine:
            if ledger := await self.get(self._routine.pop()):
                await self._announce(ledger)

    async def networks(self) -> Networks:
        keys, revision = await self._bucket.listing()
        return Networks(list(map(subjects.untoken, keys)), revision)

    async def get(self, network: str, as_of: int = 0) -> Ledger | None:
        return (await self._bucket.get(key_of(network), as_of)).value

    async def readable(self, listed: Networks | None = None) -> list[Ledger]:
        """Returns every ledger that can be read."""
        ledgers = []
        networks = listed or await self.networks()
        for network in networks.names:
            try:
                ledgers.append(await self.get(network, networks.revision))
            except Unreadable as error:
                log.error("leaving out a network's ledger: %s", error)
        return [ledger for ledger in ledgers if ledger]

    async def update(self, network: str, step: Callable[[Ledger], Awaitable[tuple[Ledger, T]]], as_of: int = 0) -> T:
        """Stores the ledger that `step` makes of the latest one, announces it, and returns the step's result.

        `as_of` is the revision of a list of networks that was read for this request.
        """

        async def attempt(is_retry: bool) -> T:
            entry = await self._bucket.get(key_of(network), 0 if is_retry else as_of)
            before = entry.value or Ledger(network)
            after, result = await step(before)
            if after != before:
                await self._bucket.put(entry.key, after, entry.revision)
                changed = [name for name, one in after.accounts.items() if one is not before.accounts.get(name)]
                if _is_routine(before, after, changed):
                    self._routine.add(network)
                else:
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


def _is_routine(before: Ledger, after: Ledger, clusters: list[str]) -> bool:
    """Returns whether one cluster of a large fleet has only leased more of its grant, and nobody lacks addresses."""
    if after.slowdown == 1 or len(clusters) != 1 or any(account.wants for account in after.accounts.values()):
        return False
    (name,) = clusters
    old, new = before.accounts.get(name), after.accounts[name]
    if old is None or old.used == new.used or old.used - new.used or new.used - old.used - new.held:
        return False
    return replace(after, accounts=after.accounts | {name: replace(new, used=old.used)}) == before
