"""Counts how many replicas of some workloads fit one cluster, by placing them in a simulation unless it has plenty."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from moorline_model.applications.records import Traits
from moorline_model.applications.room import Room
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.storage import PersistentVolumeClaim
from moorline_model.reasons.verdicts import Invalid, Verdict, may_need_new_node
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.pods import PodInfo, volume_claims_of
from moorline_scheduling.engine import OVER_BUDGET, evaluate, reserve
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.plenty import EqualPods, score_with_plenty
from moorline_scheduling.plugins import DEFAULT_WEIGHTS, REGISTRY
from moorline_scheduling.preemption.eligibility import Eligibility, preempts_below
from moorline_scheduling.preemption.search import Preemption, carry_out, find_preemption
from moorline_scheduling.prepared_pod import PreparedPod, prepare
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import LOOK_AHEAD, Estimator, ExpansionOption
from moorline_scheduling.storage.claims import foreseen

_SHORTCUT_SECONDS = 0.2
_PROMISED_SECONDS = 0.3
_ASKED_SECONDS = 0.7
"""All three are of CPU."""


class Replicas(NamedTuple):
    """The replicas that a workload is to have in the cluster."""

    workload: WorkloadSpec
    pod: Pod
    """As the cluster would admit it."""
    wanted: int
    bound: int = 0
    """Those that already have a node there."""


class RoomFinder:
    """Answers one question. It changes the state, so it is used inside `simulate`."""

    def __init__(self, estimator: Estimator, is_spared: Callable[[PodInfo], bool] = lambda _: False) -> None:
        self._estimator = estimator
        self._state = estimator.state
        self._is_spared = is_spared
        self._verdict: Verdict | None = None
        self._score: float | None = None
        self._rank: tuple[float, ...] = ()
        self._has_volumes = False

    def answer(self, promised: Sequence[Replicas], asked: Sequence[Replicas], *, with_help: bool) -> Room:
        """Returns the room that the promised replicas leave for the asked ones. Each step has time of its own."""
        budget = self._state.budget
        with budget.at_most(_SHORTCUT_SECONDS):
            if plenty := self.with_plenty(promised, asked):
                return plenty
        with budget.at_most(_PROMISED_SECONDS):
            self.promise(promised)
        with budget.at_most(_ASKED_SECONDS):
            return self.find(asked, with_help=with_help)

    def with_plenty(self, promised: Sequence[Replicas], asked: Sequence[Replicas]) -> Room | None:
        """Returns what `promise` and `find` would, if it is plain without placing a pod that all the replicas fit."""
        earlier = [self._lacking(one) for one in promised if one.wanted > one.bound]
        later = list(map(self._lacking, asked))
        if not (all(earlier) and all(pods and pods.number > 0 for pods in later)):
            return None
        found = list(filter(None, later))
        try:
            score = score_with_plenty(self._state, list(filter(None, earlier)), found)
        except (PodRejected, OverBudget):
            return None
        counts = tuple(one.wanted for one in asked)
        traits = tuple(_traits(pods.prepared) for pods in found)
        tier = max(pods.prepared.tier for pods in found)
        return None if score is None else Room(free=counts, possible=counts, traits=traits, tier=tier, score=score)

    def _lacking(self, replicas: Replicas) -> EqualPods | None:
        """Returns the replicas that have no node, or None if they have volumes or cannot be placed at all."""
        pod, _ = replicas.workload.replica(replicas.pod, 0)
        if replicas.workload.has_volumes or not isinstance(resolved := self._state.resolve(pod), ResolvedPod):
            return None
        try:
            return EqualPods(resolved, prepare(self._state, resolved, REGISTRY), replicas.wanted - replicas.bound)
        except (PodRejected, OverBudget):
            return None

    def promise(self, promised: Sequence[Replicas]) -> None:
        """Takes the room of replicas that the cluster has been given, and that have no node yet."""
        self._fill(promised, [one.bound for one in promised], self._place)
        self._verdict, self._score, self._has_volumes = None, None, False

    def find(self, asked: Sequence[Replicas], *, with_help: bool) -> Room:
        """Returns the room for all of these together. `with_help` also tries preemption and new nodes."""
        prepared = []
        for replicas in asked:
            found = self._prepare(replicas)
            if not isinstance(found, PreparedPod):
                return Room(verdict=found)
            prepared.append(found)
        free = self._fill(asked, [min(one.bound, one.wanted) for one in asked], self._place)
        verdict = self._verdict if sum(free) < sum(one.wanted for one in asked) else None
        if isinstance(verdict, Invalid):
            return Room(verdict=verdict)
        possible = self._fill(asked, free, self._make_room) if verdict and with_help else free
        return Room(
            free=tuple(free),
            possible=tuple(possible),
            traits=tuple(map(_traits, prepared)),
            tier=max(one.tier for one in prepared),
            score=self._score or 0,
            rank=self._rank,
            has_volumes=self._has_volumes,
            verdict=verdict,
        )

    def _prepare(self, replicas: Replicas) -> PreparedPod | Verdict:
        pod = self._replica(replicas, 0)
        existing = (
            self._state.objects(PersistentVolumeClaim).get((pod.namespace, name)) for name in volume_claims_of(pod)
        )
        self._has_volumes |= any(claim and claim.uid for claim in existing)
        if not isinstance(resolved := self._state.resolve(pod), ResolvedPod):
            return resolved
        try:
            with self._state.budget.extended():
                return prepare(self._state, resolved, REGISTRY)
        except PodRejected as rejected:
            return rejected.verdict

    def _fill(self, asked: Sequence[Replicas], counts: list[int], place: Callable[[Replicas, int], bool]) -> list[int]:
        """Places replicas until no more fit. It goes round again, since one pod may be what another's affinity seeks.

        If the time runs out while a workload's replicas still fit, all of them are taken to fit.
        """
        counts = list(counts)
        while True:
            before = sum(counts)
            for index, replicas in enumerate(asked):
                start = counts[index]
                while counts[index] < replicas.wanted and place(replicas, counts[index]):
                    counts[index] += 1
                if counts[index] > start and self._state.budget.is_spent:
                    counts[index] = max(counts[index], replicas.wanted)
            if sum(counts) == before or len(asked) == 1:
                return counts

    def _replica(self, replicas: Replicas, number: int) -> Pod:
        pod, claims = replicas.workload.replica(replicas.pod, number)
        for claim in claims:
            if claim.key not in self._state.objects(PersistentVolumeClaim):
                self._state.put(foreseen(claim))
        return pod

    def _place(self, replicas: Replicas, number: int) -> bool:
        state = self._state
        resolved = OVER_BUDGET if state.budget.is_spent else state.resolve(self._replica(replicas, number))
        if not isinstance(resolved, ResolvedPod):
            self._verdict = resolved
            return False
        outcome = evaluate(state, resolved, among=self._estimator.existing_nodes(), weights=DEFAULT_WEIGHTS)
        if not isinstance(outcome, Feasible):
            self._verdict = outcome
            return False
        self._score = outcome.fits[0].score if self._score is None else self._score
        reserve(state, resolved, outcome.fits[0], 0)
        return True

    def _make_room(self, replicas: Replicas, number: int) -> bool:
        """Places a replica on the room that an earlier victim left, in the place of lesser pods, or on a new node."""
        state = self._state
        if self._place(replicas, number):
            return True
        resolvers = [
            functools.partial(state.resolve, self._replica(replicas, later))
            for later in range(number, min(number + LOOK_AHEAD, replicas.wanted))
        ]
        if state.pods.has_any_below(below := preempts_below(replicas.pod)):
            found = find_preemption(state, resolvers[0], Eligibility(below, is_spared=self._is_spared), weights={})
            if isinstance(found, Preemption):
                carry_out(state, found, 0)
                self._rank = self._rank or (-1, found.feasible.tier, *found.rank)
                return True
        resolved = resolvers[0]()
        if not (isinstance(resolved, ResolvedPod) and self._verdict and may_need_new_node(self._verdict)):
            return False
        option = self._estimator.best_option(resolved, resolvers[1:])
        if not isinstance(option, ExpansionOption) or not self._estimator.expand(option, resolved, 0):
            return False
        self._rank = self._rank or option.rank
        return True


def _traits(prepared: PreparedPod) -> Traits:
    demand = prepared.demand
    interfaces = [option.interface for options in demand.requests for option in options if option.interface]
    has_own_ipam = any(not one.ipam and one.ipam_type not in ("", "dhcp") for one in interfaces)
    is_local = any(source.is_local for need in demand.needs for source in need.sources)
    return Traits(fixed=demand.fixed, has_own_range=has_own_ipam or is_local)
