"""Keeps the history in a JetStream stream, which drops what is too old or too much, and answers questions about it.

A message has up to 200 records of one cluster, so that the hub syncs its disk once for all of them. Each ipam process
indexes the stream for itself.
"""

import asyncio
import heapq
import logging
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import msgspec

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.kv.stream import Retention, Stream
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_ipam.history.index import HistoryIndex
from moorline_model.codec import Record, decode, encode
from moorline_model.network.history import Holding

_AT_ONCE = 64
_CATCH_UP_SECONDS = 10
_PATIENCE_SECONDS = 8
log = logging.getLogger(__name__)


class Batch(Record, frozen=True):
    """One message of the stream. A look-up decodes only the records that it needs."""

    cluster: str
    holdings: list[msgspec.Raw]

    @staticmethod
    def of(cluster: str, holdings: Sequence[Holding]) -> "Batch":
        return Batch(cluster, [msgspec.Raw(encode(holding)) for holding in holdings])


class HistoryApi:
    """Its coroutines can raise Unavailable. A history that cannot be kept holds up nothing else."""

    def __init__(self, bus: Bus, retention: Retention, clock: Clock) -> None:
        self._stream = Stream(bus, subjects.HISTORY_STREAM, subjects.HISTORY_RECORDS, Batch, retention)
        self._clock = clock
        self._index = HistoryIndex()
        self._next = 0
        """The sequence number of the first message that is not indexed."""
        self._reading = asyncio.Lock()
        self._controller = PeriodicController("the history", self._follow, clock, period=_CATCH_UP_SECONDS)

    async def run(self) -> None:
        await self._controller.run()

    async def add(self, request: m.AddHistory, cluster: str) -> m.Empty:
        """A holding that goes on is stored again only when its record is in the older half of the stream."""
        holdings: Sequence[Holding] = request.holdings
        try:
            HistoryIndex().add(0, holdings)
        except ValueError as error:
            raise Rejected(str(error)) from None
        if request.repeated:
            await self._catch_up()
            holdings = self._index.unknown(holdings, after=await self._stream.half_expired(self._clock.time()))
        if holdings:
            await self._stream.append(Batch.of(cluster, holdings))
        return m.Empty()

    async def find(self, query: m.FindHistory) -> m.History:
        await self._catch_up()
        matching: list[tuple[str, Holding]] = []
        for places in self._index.find(query, page=max(query.limit + 1, _AT_ONCE)):
            records = [record async for record in self._records(places)]
            matching += [(cluster, one) for cluster, one in records if query.matches(one)]
            # The index sorts by whole seconds, so the next page may have more of this page's earliest second.
            earliest = min((int(one.since) for _, one in records), default=math.inf)
            if sum(int(one.since) > earliest for _, one in matching) > query.limit:
                break
        found: dict[str, list[Holding]] = defaultdict(list)
        for cluster, holding in heapq.nlargest(query.limit, matching, key=lambda pair: pair[1].position):
            found[cluster].append(holding)
        return m.History(found, more=len(matching) > query.limit, begins=await self._stream.oldest_time())

    async def _records(self, places: list[tuple[int, int]]) -> AsyncIterator[tuple[str, Holding]]:
        """Yields the records at these places, each after its cluster. It reads a message once."""
        positions: dict[int, list[int]] = defaultdict(list)
        for sequence, position in places:
            positions[sequence].append(position)
        async for sequence, batch in self._read(list(positions)):
            for position in positions[sequence]:
                yield batch.cluster, decode(batch.holdings[position], Holding)

    async def _catch_up(self) -> None:
        """Indexes the latest messages. It gives up if a process that has just started is still far behind."""
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await self._follow()
        except TimeoutError:
            raise Unavailable("the ipam service is still reading the history: try again in a minute") from None

    async def _follow(self) -> None:
        async with self._reading:
            stored = await self._stream.sequences()
            self._index.drop_before(stored.start)
            async for sequence, batch in self._read(range(max(self._next, stored.start), stored.stop)):
                try:
                    self._index.add(sequence, (decode(holding, Holding) for holding in batch.holdings))
                except (ValueError, msgspec.DecodeError) as error:
                    log.error("leaving out message %d of the history: %s", sequence, error)
                self._next = sequence + 1

    async def _read(self, sequences: Sequence[int]) -> AsyncIterator[tuple[int, Batch]]:
        """Yields the messages in the order given, but none that has just been dropped."""
        for start in range(0, len(sequences), _AT_ONCE):
            some = sequences[start : start + _AT_ONCE]
            for sequence, batch in zip(some, await asyncio.gather(*map(self._stream.get, some)), strict=True):
                if batch:
                    yield sequence, batch
