"""Reconciles the workloads, one group in each turn.

One scheduler does this for the whole fleet. Compare-and-swap on the records keeps two apart that both believe they do.
"""

import contextlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import blocked, codes_of
from moorline_scheduler.applications import needs, steps
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.applications.members import Member
from moorline_scheduler.applications.placement import Placer
from moorline_scheduler.applications.rooms import RoomAsker
from moorline_scheduler.applications.stuck import StuckReplicas
from moorline_scheduler.applications.supports import SupportController
from moorline_scheduler.applications.turns import Turns
from moorline_scheduler.clusters import ClusterNews
from moorline_scheduler.sharding import ShardRing
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.groups import Group
from moorline_scheduling.queue.scheduling_queue import RETRY_ALL_SECONDS

_TICK_SECONDS = 0.25
_RETRIES_PER_TICK = 8
_WORKERS = 16
"""One has the turn. The others wait for that, or for the clusters' answers."""
_SOONEST_RETRY_SECONDS = 0.5
_BATCH_SECONDS = 10.0
"""After this, a request that has stored only some of an application's workloads is taken to have failed."""
_NEW_SUBNET_SECONDS = 2.0
"""A Subnet that was applied with a workload reaches every cluster within this."""


class _Retry(NamedTuple):
    asked_at: float
    latest: float
    """When it is tried again even if no cluster has had an event."""


class WorkloadController:
    def __init__(
        self,
        *,
        store: WorkloadStore,
        view: FleetView,
        asker: RoomAsker,
        stuck: StuckReplicas,
        supports: SupportController,
        ring: ShardRing,
        clock: Clock,
    ) -> None:
        self._store = store
        self._view = view
        self._asker = asker
        self._stuck = stuck
        self._supports = supports
        self._ring = ring
        self._clock = clock
        self._changed: set[Reference] = set()
        self._retries: dict[Reference, _Retry] = {}
        """The workloads that want room. The clusters are asked about them again only when `_tick` says so."""
        self._last_event = 0.0
        self._fleet: object = None
        self._unfinished: dict[Reference, Sequence[Reference]] = {}
        """The group of each workload whose reconcile has to be repeated. The others need it even if that one goes."""
        self._turns = Turns()
        self._controller = Controller("the placement of", self._reconcile_in_turn, clock, workers=_WORKERS)
        view.catalog.on_change(self._on_record)
        view.catalog.on_presence(self._on_presence)
        view.states.on_change(lambda _, reference: self._add(reference))
        view.clusters.on_news(self._on_news)

    async def run(self) -> None:
        ticker = PeriodicController("the watch on clusters", self._tick, self._clock, period=None)
        await run_until_first(ticker.run(), self._controller.run())

    def _add(self, reference: Reference) -> None:
        if reference.kind in objects.WORKLOAD_KINDS:
            self._changed.add(reference)
            self._controller.add(reference)

    def _ask_again(self, reference: Reference) -> None:
        self._retries.pop(reference, None)
        self._add(reference)

    def _on_record(self, reference: Reference, old: Applied | None) -> None:
        catalog = self._view.catalog
        new = catalog.records.get(reference)
        if new and reference.kind in objects.WORKLOAD_KINDS:
            for cluster, _ in new.targets.items() - (old.targets if old else {}).items():
                self._turns.note_given(cluster)
        if old and new and old.generation == new.generation and old.shares.keys() <= new.shares.keys():
            self._add(reference)
        elif reference.kind in objects.WORKLOAD_KINDS:
            self._ask_again(reference)
        elif not (old and new) or old.generation != new.generation:
            is_service = reference.kind == objects.SERVICE
            for user in catalog.workloads_in(reference.namespace) if is_service else catalog.users_of(reference):
                self._ask_again(user)

    def _on_presence(self, _namespace: str) -> None:
        self._last_event = self._clock.monotonic()

    def _on_news(self, news: ClusterNews) -> None:
        if news.events:
            self._last_event = self._clock.monotonic()

    async def _tick(self) -> Requeue:
        view = self._view
        view.reachability.update()
        hub = view.clusters.hub
        labels = {cluster: view.clusters.labels(cluster) for cluster in view.clusters.joined()}
        fleet = (
            labels,
            view.reachability.lost,
            hub.cordoned,
            hub.draining,
            hub.retired,
            hub.awaits("pods"),
            self._ring.runs_applications(),
        )
        if fleet != self._fleet:
            self._fleet = fleet
            self._supports.add_all()
            for reference in view.catalog.workloads():
                self._ask_again(reference)
        now = self._clock.monotonic()
        due = (
            reference
            for reference, (asked_at, latest) in self._retries.items()
            if now >= latest or (self._last_event > asked_at and now - asked_at >= _SOONEST_RETRY_SECONDS)
        )
        for reference in list(itertools.islice(due, 1 if self._changed else _RETRIES_PER_TICK)):  # new work comes first
            self._ask_again(reference)
        return Requeue(_TICK_SECONDS if self._retries else view.clusters.poll_seconds)

    async def _reconcile_in_turn(self, reference: Reference) -> Requeue | None:
        async with self._turns.turn():
            return await self._reconcile(reference)

    async def _reconcile(self, reference: Reference) -> Requeue | None:
        for other in set(self._unfinished.pop(reference, ())) - {reference}:
            self._add(other)
        if reference not in self._changed:  # it was reconciled with its group
            return None
        if reference not in self._view.catalog.records or not self._ring.runs_applications():
            self._changed.remove(reference)
            self._retries.pop(reference, None)
            self._stuck.forget(reference)
            return None
        if any(share.phase == "waiting" for share in self._view.catalog.records[reference].shares.values()):
            await self._store.catch_up_fully()  # whoever has written a rival target is seen before this one starts
            if reference not in self._view.catalog.records:
                return Requeue(0)
        group = self._view.group_of(reference)
        self._changed.difference_update(group.members)
        try:
            with contextlib.suppress(_TooEarly):
                await self._reconcile_group(reference, group)
                return None
        except Exception:
            self._repeat(reference, group)
            raise
        self._repeat(reference, group)
        return Requeue(_TICK_SECONDS)

    def _repeat(self, reference: Reference, group: Group) -> None:
        self._changed.add(reference)
        self._unfinished[reference] = group.members

    async def _reconcile_group(self, reference: Reference, group: Group) -> None:
        view, hub = self._view, self._view.clusters.hub
        members = list(map(view.member, group.members))
        before = {member.reference: member.record for member in members}
        if any(map(view.is_unheard, members)):
            for member in (member for member in members if not member.record.shares):
                member.explain(blocked(ReasonCode.HUB_RECOVERING, hub.awaits("pods")[0]))
            return await self._write(members, before)
        if any(map(self._lacks_its_batch, members)):
            raise _TooEarly

        # 1. Take in what the clusters have confirmed.
        for member in members:
            member.record = steps.observed(member.record, member.spec, view.states, hub.retired, self._clock.time())
        if members[0].record.deleting:
            return await self._write(members, before)

        # 2. Decide the targets. A Job that has ended has none to decide.
        if reference in view.catalog.ties.workloads or members[0].spec.placement == "each":
            await self._place(group, members)

        # 3. Take the next step towards them.
        live = view.clusters.live()
        for member in members:
            is_inspected = needs.is_inspected(view.catalog, member.reference, member.record)
            member.record = steps.rolled(member.record, member.spec, view.states, live, is_inspected=is_inspected)
        pairs = [(member.spec, member.record) for member in members]
        may_start = self._may_start(members, before)
        for member, record in zip(members, steps.handed_over(pairs, view.states, may_start=may_start), strict=True):
            member.record = record
        return await self._write(members, before)

    async def _place(self, group: Group, members: Sequence[Member]) -> None:
        may_ask = not all(member.reference in self._retries for member in members)
        stuck, seconds = self._stuck.due(members)
        placer = Placer(self._view, self._asker if may_ask else None, stuck, self._stuck.avoided(members), self._turns)
        now = self._clock.monotonic()
        await placer.place(group, members)
        is_new = any(self._age(member) < _NEW_SUBNET_SECONDS for member in members)
        for room in placer.rooms.values() if is_new else ():
            if ReasonCode.SUBNET_UNDECLARED in codes_of(room.verdict) or any(one.has_own_range for one in room.traits):
                raise _TooEarly
        self._stuck.note_left(members, placer.left_stuck)
        is_waiting = any(share.phase == "waiting" for member in members for share in member.record.shares.values())
        wants_room = stuck or any(member.record.verdict for member in members)
        latest = now + min(RETRY_ALL_SECONDS if seconds is None else seconds, RETRY_ALL_SECONDS)
        for member in members:
            earlier = self._retries.get(member.reference)
            if not (wants_room or is_waiting or seconds is not None):
                self._retries.pop(member.reference, None)
            elif may_ask or earlier is None:
                self._retries.pop(member.reference, None)
                self._retries[member.reference] = _Retry(now, latest)
            else:
                self._retries[member.reference] = earlier._replace(latest=min(earlier.latest, latest))

    def _may_start(self, members: Sequence[Member], before: dict[Reference, Applied]) -> bool:
        """Returns whether the waiting shares were stored before this reconcile, and no rival has their addresses."""
        for member in members:
            for cluster, share in member.record.shares.items():
                if share.phase == "waiting":
                    traits = member.record.traits
                    clash = self._view.clash(member, traits.fixed if traits else (), cluster)
                    if clash:
                        member.explain(clash)
                    if clash or cluster not in before[member.reference].shares:
                        return False
        return True

    def _age(self, member: Member) -> float:
        return abs(self._clock.time() - member.record.generation / 1000)

    def _lacks_its_batch(self, member: Member) -> bool:
        """Returns whether workloads that may have to share its cluster are still being stored."""
        is_new = not member.record.shares and self._age(member) < _BATCH_SECONDS
        return is_new and len(self._view.catalog.batch_of(member.reference)) < member.record.batch_size

    async def _write(self, members: Sequence[Member], before: dict[Reference, Applied]) -> None:
        if any(self._view.catalog.records.get(reference) is not record for reference, record in before.items()):
            raise Conflict("a workload changed while it was being placed")
        changes = {member.reference: member.record for member in members if member.record != before[member.reference]}
        await self._store.write_objects(changes, self._view.clusters.serial_now())


class _TooEarly(Exception):
    """Something that bears on the decision is about to arrive."""
