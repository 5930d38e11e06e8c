"""Remembers how long replicas have found no node in their cluster, and which clusters such replicas have left."""

from collections.abc import Iterable, Sequence

from moorline_common.runtime.clock import Clock
from moorline_model.applications.objects import Reference
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked
from moorline_scheduler.applications.members import Member
from moorline_scheduler.applications.states import SiteStates

_AVOID_SECONDS = 300
"""A cluster can have room and still refuse the pods, as on a quota. They would otherwise go back and forth."""


class StuckReplicas:
    def __init__(self, states: SiteStates, clock: Clock, reschedule_seconds: float) -> None:
        self._states = states
        self._clock = clock
        self._reschedule_seconds = reschedule_seconds
        self._since: dict[Reference, dict[str, float]] = {}
        self._left: dict[Reference, dict[str, tuple[float, int, str]]] = {}
        """For each cluster that refused a workload's pods: until when it is avoided, for which generation, and why."""

    def due(self, members: Sequence[Member]) -> tuple[dict[tuple[Reference, str], int], float | None]:
        """Returns the replicas that have been stuck for long enough, and the seconds until more will have been."""
        now = self._clock.monotonic()
        due = {}
        waits = []
        for member in members:
            earlier = self._since.pop(member.reference, {})
            for cluster in member.record.targets:
                if count := self._count(member, cluster):
                    since = self._since.setdefault(member.reference, {})[cluster] = earlier.get(cluster, now)
                    if now - since >= self._reschedule_seconds:
                        due[member.reference, cluster] = count
                    else:
                        waits.append(since + self._reschedule_seconds - now)
        return due, min(waits, default=None)

    def avoided(self, members: Sequence[Member]) -> dict[str, Verdict]:
        now = self._clock.monotonic()
        return {
            cluster: blocked(ReasonCode.CLUSTER_REFUSED, f"{cluster} refused its pods: {failure}")
            for member in members
            for cluster, (until, generation, failure) in self._left.get(member.reference, {}).items()
            if now < until and generation == member.record.generation
        }

    def note_left(self, members: Sequence[Member], clusters: Iterable[str]) -> None:
        for member in members:
            for cluster in clusters:
                state = self._states.last(cluster, member.reference)
                if failure := state and (
                    state.note if state.phase == "failed" else state.progress and state.progress.failure
                ):
                    until = self._clock.monotonic() + _AVOID_SECONDS
                    self._left.setdefault(member.reference, {})[cluster] = until, member.record.generation, failure

    def forget(self, reference: Reference) -> None:
        self._since.pop(reference, None)
        self._left.pop(reference, None)

    def _count(self, member: Member, cluster: str) -> int:
        """A rollout that fails stops where it is. Moving its replicas would have it stop more of the old ones."""
        share = member.record.shares[cluster]
        state = self._states.current(cluster, member.reference, share)
        if state is None or (progress := state.progress) is None:
            return share.target if state and state.phase == "failed" else 0
        is_replacing = share.is_rolling and not (progress.updated >= progress.desired and progress.ready)
        return 0 if progress.is_autoscaled or is_replacing else max(0, progress.stuck - (share.replicas - share.target))
