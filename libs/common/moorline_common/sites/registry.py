"""The hub's record of its sites: whose each name is, which are retired, and which it awaits after a restart.

A name belongs to the first cluster that joins with it, known by its kube-system UID.
"""

import asyncio
import functools
import logging
import secrets
from collections.abc import Callable

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, Rejected, Unavailable
from moorline_common.kv.store import RESERVED, KvStore, key_of
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.sites import continuity
from moorline_common.sites.continuity import HubState, ReportKind
from moorline_common.sites.pace import checkpoint_pause_seconds, poll_seconds, rejoin_seconds
from moorline_common.subjects import untoken
from moorline_model.codec import Record

_BUCKET = "moorline-clusters"
_STATE_KEY = f"{RESERVED}hub"
_SEEN_STEP_SECONDS = 20
_REFRESH_SECONDS = 0.25
_RECOVERY_REFRESH_SECONDS = 0.05
_TRIES = 20
log = logging.getLogger(__name__)


class SiteRecord(Record, frozen=True):
    uid: str
    seen: float = 0
    """When its agent last joined, which it does again and again."""


class SiteRegistry:
    """Reads and changes the hub's record of its sites. Its methods can raise Unavailable."""

    def __init__(self, bus: Bus, clock: Clock, members: KvStore[SiteRecord], states: KvStore[HubState]) -> None:
        self.state = HubState()
        """As it was last read or written."""
        self._bus = bus
        self._clock = clock
        self._members = members
        self._states = states
        self._roster = bus.credentials.sites() if bus.credentials else ()
        self._lock = asyncio.Lock()
        self._must_tick = True
        self._last_counter = 0
        self._ticker = PeriodicController("the hub's checkpoint", self._tick_and_pause, clock, period=None)

    @staticmethod
    async def open(bus: Bus, clock: Clock, replicas: int, restore: str = "") -> "SiteRegistry":
        """Opens the record, and starts a new era if the store has restarted.

        Call it on each new connection, before any other use of the store.
        """
        members = await KvStore.open(bus, _BUCKET, SiteRecord, replicas)
        registry = SiteRegistry(bus, clock, members, await KvStore.open(bus, _BUCKET, HubState, replicas))
        names = tuple(untoken(entry.key) for entry in await members.entries())

        def start(state: HubState) -> HubState:
            state = state if state.era else replace(state, sites=names)
            return continuity.started(state, bus.server, restore, registry._roster, _new_era(), clock.time())

        await registry._change(start)
        return registry

    async def run(self) -> None:
        """Advances the counter and announces it: every few seconds, and soon after each call of `advance`."""
        await self._ticker.run()

    async def follow(self) -> None:
        """Keeps `state` current. The hub's other processes take in joins and reports too."""

        async def refresh() -> Requeue:
            state = await self.read()
            return Requeue(_RECOVERY_REFRESH_SECONDS if state.recovering else poll_seconds(len(state.sites)))

        backoff = Backoff(first=_REFRESH_SECONDS, longest=_REFRESH_SECONDS)
        await PeriodicController("the record of sites", refresh, self._clock, period=None, backoff=backoff).run()

    def advance(self) -> None:
        """Has the counter advanced soon. Call it after a write that a rollback must not undo unnoticed."""
        self._must_tick = True
        self._ticker.trigger()

    async def _tick_and_pause(self) -> Requeue:
        await self._tick()
        pause = checkpoint_pause_seconds(len(self.state.sites))
        await self._clock.sleep(pause)
        return Requeue(continuity.TICK_SECONDS - pause)

    async def _tick(self) -> None:
        """Leaves a turn out if another of the hub's processes has advanced the counter since this one last looked."""
        if not self._must_tick and self._last_counter < (state := await self.read()).counter:
            self._last_counter = state.counter
            return
        self._must_tick = False
        state = await self._change(functools.partial(continuity.ticked, now=self._clock.time()))
        self._last_counter = state.counter
        await self._bus.publish(subjects.CHECKPOINT, state.checkpoint)

    async def read(self) -> HubState:
        return await self._change(lambda state: state)

    async def join(self, request: m.Join, cluster: str) -> m.Joined:
        """Admits a cluster under its name. A retired name stays retired, unless another cluster takes it."""
        entry = await self._members.get(key_of(cluster))
        member = entry.value
        now = self._clock.time()
        is_new = member.uid != request.uid if member else request.heard is None
        if member and is_new and cluster not in (await self.read()).retired:
            raise Rejected(
                f"the name {cluster!r} belongs to the cluster whose kube-system UID is {member.uid}, "
                f"and this one's is {request.uid}: give it a name of its own"
            )
        if not member or is_new or now - member.seen > _SEEN_STEP_SECONDS:
            try:
                await self._members.put(entry.key, SiteRecord(request.uid, now), entry.revision)
            except Conflict:
                raise Unavailable(f"cluster {cluster} is joining twice at once") from None

        def admit(state: HubState) -> HubState:
            state = continuity.joined(state, cluster, request.heard, self._roster, _new_era(), now)
            return continuity.readmitted(state, cluster) if is_new else state

        return m.Joined((await self._change(admit)).checkpoint)

    async def reported(self, cluster: str, topic: ReportKind, era: str) -> None:
        if cluster in self.state.awaits(topic):
            await self._change(lambda state: continuity.reported(state, cluster, topic, era))

    async def retire(self, cluster: str) -> None:
        await self._change(lambda state: continuity.retired(state, cluster))

    async def readmit(self, cluster: str) -> None:
        await self._change(lambda state: continuity.readmitted(state, cluster))

    async def cordon(self, cluster: str, level: str) -> None:
        await self._change(lambda state: continuity.cordoned(state, cluster, level))
        self.advance()

    @property
    def seen_lag(self) -> float:
        """How long after its `last_seen` a site may still have been running."""
        return rejoin_seconds(len(self.state.sites)) + _SEEN_STEP_SECONDS

    async def last_seen(self, cluster: str) -> float:
        member = (await self._members.get(key_of(cluster))).value
        return member.seen if member else 0

    async def _change(self, step: Callable[[HubState], HubState]) -> HubState:
        async def attempt(_is_retry: bool) -> HubState:
            entry = await self._states.get(_STATE_KEY)
            before = entry.value or HubState()
            after = step(before)
            if after != before:
                await self._states.put(_STATE_KEY, after, entry.revision)
            self._adopt(after)
            return after

        async with self._lock:
            return await retry_on_conflict(
                attempt, tries=_TRIES, contended="the hub's record of its sites is contended"
            )

    def _adopt(self, state: HubState) -> None:
        if state.era != self.state.era:
            self.advance()
            if state.recovering and state.unproven is None:
                log.warning("the hub is recovering: its store is new or was restored, so every site must report")
        elif self.state.recovering and not state.recovering:
            log.info("the hub awaits no site any more")
        self.state = state


def _new_era() -> str:
    return secrets.token_hex(5)
