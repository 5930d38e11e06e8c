"""Decides each workload's targets: its clusters, and how many replicas each is to end with.

A workload leaves a cluster only when another has been found for it, so its only copy is never given up.
"""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from moorline_common.errors import Conflict
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.room import Room
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked, combine
from moorline_scheduler.applications import needs
from moorline_scheduler.applications.fleet_view import FleetView, taken, verdict_of
from moorline_scheduler.applications.members import Member
from moorline_scheduler.applications.rooms import Asked, RoomAsker
from moorline_scheduler.applications.turns import Turns
from moorline_scheduler.store.applied import removed
from moorline_scheduling.fleet import division
from moorline_scheduling.fleet.groups import Group

_ASIDE_SHARE = 0.25
"""If more of the clusters are asked, another placement would often choose one of them meanwhile."""


class Placer:
    """Changes the records of one group's members in memory. Its caller stores them."""

    def __init__(
        self,
        view: FleetView,
        asker: RoomAsker | None,
        stuck: Mapping[tuple[Reference, str], int],
        avoided: Mapping[str, Verdict],
        turns: Turns | None = None,
    ) -> None:
        """Without an `asker`, it does only what needs no cluster's answer.

        `stuck` has the replicas that have long found no node, and `avoided` the clusters that such replicas have left.
        With `turns`, the caller has the turn.
        """
        self._view = view
        self._asker = asker
        self._stuck = stuck
        self._avoided = avoided
        self._turns = turns
        self.rooms: dict[str, Room] = {}
        """The clusters' last answers."""
        self.left_stuck: set[str] = set()
        """The clusters from which stuck replicas were moved."""

    async def place(self, group: Group, members: Sequence[Member]) -> None:
        first = members[0]
        if first.spec.placement == "each":
            return await self._place_in_each(first)
        objections = {member.reference: await self._inspect(member) for member in members if member.record.targets}
        if group.is_whole or first.held_by or not first.spec.count or not await self._divide(first):
            await self._place_whole(group, members)
        for member in members:
            member.cap_replicas()
            if objections.get(member.reference):
                member.explain(objections[member.reference])
        return None

    async def _place_in_each(self, member: Member) -> None:
        """A fixed address or MAC can be in one cluster only, so the other copies of such a workload wait."""
        view = self._view
        objection = await self._inspect(member)
        is_inspected = needs.is_inspected(view.catalog, member.reference, member.record)
        fixed = member.record.traits.fixed if member.record.traits else ()
        closed = view.closed([member])
        for cluster in (cluster for cluster, why in closed.items() if is_inspected and why is None):
            if fixed and member.may_be_in - {cluster}:
                objection = taken(fixed[0])
            else:
                member.set_target(cluster, member.spec.count, view.spec_for(member, cluster), waits=bool(fixed))
        stays_in_drain = member.spec.kind in (objects.DAEMON_SET, objects.JOB)
        for cluster, share in member.record.shares.items():
            is_allowed = member.allows(cluster, view.clusters.labels(cluster))
            is_drained = cluster in view.clusters.hub.draining and not stays_in_drain
            is_kept = share.is_wanted and (member.spec.kind == objects.JOB or (is_allowed and not is_drained))
            count = member.spec.count
            new = replace(share, target=count, replicas=count) if is_kept else removed(share)
            member.record = replace(member.record, shares=member.record.shares | {cluster: new})
        member.explain(objection or (None if member.record.targets else verdict_of(closed, {})))

    async def _inspect(self, member: Member) -> Verdict | None:
        """Finds out what a workload's changed networks hold. Returns why it cannot have them, if it cannot."""
        view, record = self._view, member.record
        is_current = needs.is_inspected(view.catalog, member.reference)
        if is_current and record.traits and record.traits.during_rollout == bool(record.previous):
            return None
        if self._asker is None:
            return record.verdict
        live = view.allowed(member).intersection(view.clusters.live())
        verdicts = []
        for cluster in sorted(live, key=lambda name: (name not in record.targets, name))[: division.FIRST_ASKED]:
            room = (await self._asker.ask({cluster: [Asked(member.spec, 0)]}))[cluster]
            self._require_present([member])
            if not room.traits:
                verdicts += [room.verdict] if room.verdict else []
                continue
            fixed = room.traits[0].fixed
            if clash := view.clash(member, fixed, next(iter(member.started_in), cluster)):
                return clash
            if fixed and member.spec.placement == "each" and len(member.may_be_in) > 1:
                return taken(fixed[0])
            view.note_traits(member, room.traits[0])
            return None
        return combine(verdicts) if verdicts else verdict_of(view.closed([member]), {})

    async def _divide(self, member: Member) -> bool:
        """Returns False if the answers show that the workload has to be in one cluster after all."""
        view = self._view
        self._shrink(member)
        targets = member.record.targets
        leaving = Counter(
            {
                name: count
                for name, count in targets.items()
                if view.must_leave(member, name, is_movable=member.is_movable)
            }
        )
        stuck = Counter(
            {name: min(count, self._stuck.get((member.reference, name), 0)) for name, count in targets.items()}
        )
        stuck = Counter(
            {name: count for name, count in stuck.items() if count and member.is_movable and name not in leaving}
        )
        missing = member.spec.count - sum(targets.values())
        count = missing + leaving.total() + stuck.total()
        if not count:
            member.explain(None)
        if not count or self._asker is None:
            return True

        closed = self._closed([member])
        candidates = [name for name, objection in closed.items() if not objection and name not in stuck]
        added: Counter[str] = Counter()
        spread = view.spread(member, {})
        rounds = list(division.rounds([member.spec], candidates, has_spread=spread is not None))
        first_asked = rounds[0][0]
        even_part = next(division.growing_parts(count, len(first_asked)))
        modest_round = [(first_asked, False, even_part)] if even_part < count and spread is None else []
        for asked, with_help, most in (*modest_round, *((asked, with_help, count) for asked, with_help in rounds)):
            questions = {name: [Asked(view.spec_for(member, name), targets.get(name, 0) + most)] for name in asked}
            ask = functools.partial(self._asker.ask, questions, with_help=with_help)
            if self._turns and spread is None and len(asked) <= _ASIDE_SHARE * len(candidates):
                self.rooms = await self._turns.ask_aside(asked, ask)
            else:
                self.rooms = await ask()
            self._require_present([member])
            found = (room.traits[0] for room in self.rooms.values() if room.traits)
            if not targets and (traits := max(found, key=lambda one: bool(one.held_by), default=None)):
                view.note_traits(member, traits)
                if traits.held_by:
                    return False
            spread = view.spread(member, self.rooms)
            rooms = division.at_best(self.rooms, targets, most, count)
            added = division.divide(count, rooms, targets, spread and spread.without(leaving + stuck))
            if added.total() == count and max(added.values()) <= most:
                break

        specs = {name: view.spec_for(member, name) for name in added}
        for name, more in added.items():
            member.set_target(name, targets.get(name, 0) + more, specs[name])
        moved = max(0, added.total() - missing)
        for name, replicas in (*sorted(leaving.items()), *sorted(stuck.items())):
            if handed := min(moved, replicas):
                member.hand_off(name, handed, keeps_running=name in leaving)
                self.left_stuck |= {name} & stuck.keys()
                moved -= handed
        uneven = spread and next(filter(None, (spread.objection(name, added) for name in candidates)), None)
        is_short = added.total() < missing + leaving.total()
        member.explain(verdict_of(closed, self.rooms, uneven) if is_short else None)
        return True

    def _shrink(self, member: Member) -> None:
        """Takes the replicas that are too many from where they serve least, and then from the largest shares."""
        view = self._view
        targets = Counter(member.record.targets)

        def order(cluster: str) -> tuple[bool, bool, int, int, str]:
            progress = view.states.progress(cluster, member.reference, member.record.shares[cluster])
            is_staying = view.clusters.is_live(cluster) and cluster not in view.clusters.hub.cordoned
            is_ready = progress is None or progress.ready >= targets[cluster]
            tier = division.tier_of(member.spec, cluster, view.clusters.labels(cluster))
            return is_staying, is_ready, -tier, -targets[cluster], cluster

        for _ in range(targets.total() - member.spec.count):
            targets[min((cluster for cluster in targets if targets[cluster]), key=order)] -= 1
        for cluster, before in member.record.targets.items():
            if targets[cluster] < before or (not before and any(targets.values())):
                member.hand_off(cluster, before - targets[cluster], keeps_running=False)

    async def _place_whole(self, group: Group, members: Sequence[Member]) -> None:
        view = self._view
        is_movable = all(member.is_movable for member in members)
        staying = {
            member.reference: [
                name for name in member.record.targets if not view.must_leave(member, name, is_movable=is_movable)
            ]
            for member in members
        }
        anchors = {
            member.reference: started[0]
            for member in members
            if not member.is_movable
            and (started := [name for name in member.started_in if name in staying[member.reference]])
        }
        homes = sorted({name for names in staying.values() for name in names})
        home = (
            min(group.pod_homes, default=None)
            or next(iter(anchors.values()), None)
            or (homes[0] if len(homes) == 1 else None)
        )
        is_stuck = any(self._stuck.get((member.reference, home or "")) for member in members)
        for member in members:
            if anchor := anchors.get(member.reference):
                self._settle(member, anchor)
            elif home in member.record.targets and home:
                self._settle(member, home)
        if self._asker is None:
            return

        closed = self._closed(members)
        if home is None:
            await self._move(group, members, closed)
            return
        if is_stuck and is_movable and not group.pod_homes:
            others = closed | {home: blocked(ReasonCode.CLUSTER_EXCLUDED, home)}
            if await self._move(group, members, others):
                self.left_stuck.add(home)
                return
        tied = blocked(ReasonCode.TIED_ELSEWHERE, home)
        joining = [
            member for member in members if member.reference not in anchors and home not in member.record.targets
        ]
        for member in members:
            member.explain(None if staying[member.reference] else tied)
        if joining:
            # A cordon keeps new applications away, and not the new workloads of one that is there.
            objection = (
                None
                if home in view.clusters.hub.cordoned and home in view.allowed(joining[0])
                else self._closed(joining).get(home, tied)
            )
            await self._move(group, joining, {home: objection}, is_joining=True)

    async def _move(
        self, group: Group, members: Sequence[Member], closed: Mapping[str, Verdict | None], *, is_joining: bool = False
    ) -> bool:
        """Gives the workloads one of the clusters that are not closed. Returns whether one had room."""
        assert self._asker
        view = self._view
        counts = [member.spec.count for member in members]
        fewest = [
            member.spec.count
            if member.started_in
            else 0
            if is_joining
            else division.fewest_needed(member.spec, is_together=group.is_together)
            for member in members
        ]
        stops_first = any(member.held_by for member in members) and any(member.started_in for member in members)
        candidates = [cluster for cluster, objection in closed.items() if objection is None]
        specs = [member.spec for member in members]
        has_spread = any(view.spread(member, {}) for member in members)
        home = None
        for asked, with_help in division.rounds(specs, candidates, has_spread=has_spread):
            questions = {
                name: [Asked(view.spec_for(member, name), member.spec.count) for member in members] for name in asked
            }
            rooms = await self._asker.ask(questions, with_help=with_help, stops_first=stops_first)
            self._require_present(members)
            self.rooms = self._within_spread(members, view.without_clashes(members, rooms))
            home = division.choose_home(self.rooms, counts, fewest)
            if home and (is_joining or self.rooms[home].verdict is None):
                break
        if home is None:
            for member in members:
                member.explain(verdict_of(closed, self.rooms, division.volumes_elsewhere(self.rooms)))
            return False
        for member, traits in zip(members, self.rooms[home].traits, strict=True):
            if view.spec_for(member, home) is member.spec:
                view.note_traits(member, traits)
            self._settle(member, home)
            member.explain(None)
        return True

    def _require_present(self, members: Sequence[Member]) -> None:
        if not all(self._view.catalog.present(member.reference) for member in members):
            raise Conflict("a workload was deleted while it was being placed")

    def _settle(self, member: Member, home: str) -> None:
        """Makes the cluster the workload's only one. A new share waits, so that a rival's write is seen first."""
        member.set_target(home, member.spec.count, self._view.spec_for(member, home), waits=True)
        for cluster, target in member.record.targets.items():
            if cluster != home:
                member.hand_off(cluster, target, keeps_running=True)

    def _within_spread(self, members: Sequence[Member], rooms: dict[str, Room]) -> dict[str, Room]:
        for member in members:
            if spread := self._view.spread(member, rooms):
                rooms = division.within_spread(rooms, spread.without(member.record.targets), member.spec.count)
        return rooms

    def _closed(self, members: Sequence[Member]) -> dict[str, Verdict | None]:
        return {name: objection or self._avoided.get(name) for name, objection in self._view.closed(members).items()}
