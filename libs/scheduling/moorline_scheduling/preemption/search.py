"""Chooses the node and the victims as kube-scheduler does, and also for devices, VLANs and addresses.

On each node, all eligible pods are taken out, together with those elsewhere that hold something the pod needs. They are
put back one by one, most important first, and those with which the pod no longer fits are the victims. CPU and the like
are counted by arithmetic, and only the other rules are simulated.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorline_model.network.leases import lease_of
from moorline_model.reasons.verdicts import Unschedulable, Verdict
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodInfo
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.extended_resources import backing_classes
from moorline_scheduling.engine import OVER_BUDGET, evaluate, reserve
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import CycleState, Feasible
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.plugins import PLUGINS, REGISTRY, migration, network, resources
from moorline_scheduling.preemption.eligibility import Budgets, Eligibility, started_at
from moorline_scheduling.preemption.holders import Holders
from moorline_scheduling.prepared_pod import prepare
from moorline_scheduling.resolved_pod import ResolvedPod, Resolver

_BEYOND_RESOURCES = Registry([plugin for plugin in PLUGINS if plugin is not resources.PLUGIN])
_NOT_ABOUT_NEIGHBOURS = resources.PLUGIN, network.PLUGIN, migration.PLUGIN
_NEIGHBOUR_RULES = Registry([plugin for plugin in PLUGINS if plugin not in _NOT_ABOUT_NEIGHBOURS]).filters
_FEWEST_CANDIDATES = 100
"""The search looks at this many nodes that could be freed, or at a tenth of all nodes if that is more."""


class Rank(NamedTuple):
    """What a choice of victims costs, in kube-scheduler's order. The lowest is the best, also among clusters."""

    violations: int
    top_priority: int
    priority_sum: int
    victims: int
    negative_start: float
    nominations: int


class Preemption(NamedTuple):
    resolved: ResolvedPod
    feasible: Feasible
    """Where the pod fits once the victims have left."""
    victims: tuple[PodInfo, ...]
    """They include pods that are leaving anyway."""
    rank: Rank


class _Candidate(NamedTuple):
    rank: Rank
    node: str
    victims: list[PodInfo]


def find_preemption(
    state: ClusterState, resolve: Resolver, eligibility: Eligibility, weights: Mapping[str, float], first: str = ""
) -> Preemption | Unschedulable | None:
    """Returns the cheapest way to make room, or None. It tries the node `first` first, and leaves the state as it was.

    If the pod would then still lack a grant of addresses, it returns the verdict that asks for one.
    """
    with state.simulate(), state.budget.at_most(state.budget.seconds), contextlib.suppress(PodRejected, OverBudget):
        for uid in eligibility.ended:
            state.take_out(uid)
        if isinstance(resolved := resolve(), ResolvedPod):
            return _Search(state, resolve, resolved, eligibility).run(weights, first)
    return None


def carry_out(state: ClusterState, preemption: Preemption, now: float) -> Reservation:
    """Takes the victims out, and reserves the pod in their place. It is for a simulation or a plan."""
    for victim in preemption.victims:
        state.take_out(victim.uid)
    return reserve(state, preemption.resolved, preemption.feasible.fits[0], now)


class _Search:
    def __init__(self, state: ClusterState, resolve: Resolver, resolved: ResolvedPod, eligibility: Eligibility) -> None:
        self._state = state
        self._resolve = resolve
        self._eligibility = eligibility
        self._pod = resolved.pod
        self._budgets = Budgets(state)
        self._backed = backing_classes(state, resolved)
        self._has_claims = bool(resolved.claims or self._backed)
        self._needs_neighbours = bool(self._pod.spec.affinity.pod_affinity.required)
        self._nominees = state.nominees.outranking(self._pod)

        # 1. Whoever has one of the pod's own claims must go first, or the claim could not even be read.
        leases = filter(None, (lease_of(entry.claim) for entry in resolved.claims))
        self._elsewhere = self._admitted(lease.pod_uid for lease in leases)
        with state.simulate():
            for holder in self._elsewhere:
                self._take_out(holder)
            freed = resolve() if self._elsewhere else resolved
            if not isinstance(freed, ResolvedPod):
                raise PodRejected(freed)
            prepared = prepare(state, freed, REGISTRY)
        self._suitable = prepared.suitable
        self._requests = {
            name: amount
            for name, amount in prepared.pod_info.requests.items()
            if amount and name not in (SCORED_CPU, SCORED_MEMORY)
        }

        # 2. Where other pods are in the way by more than their size.
        cycle = CycleState(state, freed, prepared.pod_info, prepared.demand)
        self._crowded = ~state.table.live
        for rule in _NEIGHBOUR_RULES:
            for rejected in rule.run(cycle) if rule.applies(cycle) else ():
                self._crowded |= rejected.nodes

        # 3. Who holds, on any node, something that the pod needs.
        self._holders = Holders(state, self._pod.namespace, prepared.demand)
        if self._holders.may_be_elsewhere:
            others = self._admitted(state.pods.by_uid.keys() - {holder.uid for holder in self._elsewhere})
            self._elsewhere += self._holders.elsewhere(sorted(others, key=eligibility.importance, reverse=True))

    def run(self, weights: Mapping[str, float], first: str) -> Preemption | Unschedulable | None:
        best: _Candidate | None = None
        wanted = max(_FEWEST_CANDIDATES, int(self._state.table.live.sum()) // 10)
        with contextlib.suppress(OverBudget):
            for lowest, node in self._nodes(first):
                is_harmless = best is not None and not best.rank.violations
                if best and is_harmless and (wanted <= 0 or not best.rank.victims or best.rank.top_priority < lowest):
                    break
                self._state.budget.check()
                if candidate := self._try(node):
                    wanted -= 1
                    best = min(best, candidate) if best else candidate
        if best is None:
            return None
        with self._state.budget.extended():
            return self._confirm(best, weights)

    def _nodes(self, first: str) -> Iterator[tuple[float, str]]:
        """Yields each node worth a try once, with a priority that no later node's cheapest victim is below."""
        state = self._state
        seen: set[str] = set()
        groups: list[tuple[float, list[str]]] = [
            (-math.inf, [first, *self._freed_by_ended()]),
            (-math.inf, sorted({pod.node for pod in self._admitted(self._eligibility.named)})),
            *state.pods.nodes_below(self._eligibility.below),
        ]
        if self._elsewhere:
            groups = [(-math.inf, nodes) for _, nodes in (*groups, (0, [node.name for node in state.table]))]
        for lowest, nodes in groups:
            for node in nodes:
                if node not in seen and node in state.table.rows and self._suitable[state.table.rows[node]]:
                    seen.add(node)
                    yield lowest, node

    def _freed_by_ended(self) -> list[str]:
        """Returns a node that fits once the claims of ended pods are freed, if any does. It may have no pod left."""
        if not self._eligibility.ended:
            return []
        _, outcome = self._evaluate(None, {}, REGISTRY)
        return [outcome.fits[0].node] if isinstance(outcome, Feasible) else []

    def _try(self, node: str) -> _Candidate | None:
        """Returns the victims that would make the pod fit this node, if any would."""
        eligibility = self._eligibility
        local = [pod for pod in self._state.pods.on_node(node) if eligibility.admits(pod)]
        pool = local + [pod for pod in self._elsewhere if pod.node != node]
        if self._has_claims:
            pool = [pod for pod in pool if eligibility.is_free(pod) or not self._holders.is_protected(pod, node)]
        spare = self._spare(node, pool)
        if min(spare.values()) < 0:
            return None
        pool.sort(key=eligibility.importance)
        violating = self._budgets.violated_by(pod for pod in pool if not eligibility.is_free(pod))
        if violating:
            pool.sort(key=lambda pod: pod.uid not in violating)
        crowded = self._needs_neighbours or self._crowded[self._state.table.rows[node]]
        if not crowded and (not self._has_claims or self._fits(node)):
            victims = [pod for pod in pool if not self._keep_room(spare, pod, node)]
        elif (simulated := self._simulate(node, pool, spare, all_matter=crowded)) is not None:
            victims = simulated
        else:
            return None
        return _Candidate(self._rank(victims, violating), node, victims)

    def _simulate(
        self, node: str, pool: list[PodInfo], spare: dict[str, int], *, all_matter: bool
    ) -> list[PodInfo] | None:
        state = self._state
        with state.simulate():
            put_back = {
                pod.uid: self._take_out(pod)
                for pod in pool
                if all_matter or state.claims_held_by(pod.uid) or pod.uid in state.multus_pods.by_uid
            }
            if not self._fits(node):
                return None
            victims = []
            for pod in pool:
                with_it = dict(spare)
                if self._keep_room(with_it, pod, node) and self._fits_with(pod, node, put_back.get(pod.uid)):
                    spare = with_it
                else:
                    victims.append(pod)
            return victims

    def _spare(self, node: str, pool: list[PodInfo]) -> dict[str, int]:
        """Returns what would be left of each resource that the pod asks for, with the pod there and the pool gone."""
        table = self._state.table
        row = table.rows[node]
        leaving = [] if self._eligibility.only_networks else [pod for pod in pool if pod.node == node]
        coming = [nominee for nominee in self._nominees if nominee.node == node]
        spare = {}
        for name, needed in self._requests.items():
            if name not in self._backed or table.total(name)[row]:
                spare[name] = table.free(name, row) - needed + _sum(leaving, name) - _sum(coming, name)
        return spare

    def _keep_room(self, spare: dict[str, int], pod: PodInfo, node: str) -> bool:
        """Takes the pod's room from what is spare, and returns True, if it fits in that."""
        if pod.node != node or self._eligibility.only_networks:
            return True
        requests = pod.requests
        if any(requests.get(name, 0) > left for name, left in spare.items()):
            return False
        for name in spare:
            spare[name] -= requests.get(name, 0)
        return True

    def _fits_with(self, pod: PodInfo, node: str, put_back: Callable[[], None] | None) -> bool:
        if put_back is None:
            return True
        put_back()
        if self._fits(node):
            return True
        self._take_out(pod)
        return False

    def _fits(self, node: str) -> bool:
        """Checks all but the resources. A grant that is still to come is no reason for another victim."""
        _, outcome = self._evaluate([node], {}, _BEYOND_RESOURCES)
        if outcome == OVER_BUDGET:
            raise OverBudget
        return isinstance(outcome, Feasible) or (isinstance(outcome, Unschedulable) and bool(outcome.wants))

    def _confirm(self, best: _Candidate, weights: Mapping[str, float]) -> Preemption | Unschedulable | None:
        """Fits the pod by all the rules. If its victims only hold what every node needs, it gets the best node."""
        for victim in best.victims:
            self._take_out(victim)
        nodes = [best.node]
        if best.victims and all(victim in self._elsewhere for victim in best.victims):
            barred = {victim.node for victim in best.victims if victim.namespace != self._pod.namespace}
            nodes += (node.name for node in self._state.table if node.name not in barred)
        resolved, outcome = self._evaluate(nodes, weights if len(nodes) > 1 else {}, REGISTRY)
        if resolved and isinstance(outcome, Feasible):
            return Preemption(resolved, outcome, tuple(best.victims), best.rank)
        return outcome if isinstance(outcome, Unschedulable) and outcome.wants else None

    def _evaluate(
        self, nodes: list[str] | None, weights: Mapping[str, float], registry: Registry
    ) -> tuple[ResolvedPod | None, Feasible | Verdict]:
        resolved = self._resolve()
        if not isinstance(resolved, ResolvedPod):
            return None, resolved
        return resolved, evaluate(self._state, resolved, among=nodes, weights=weights, registry=registry)

    def _take_out(self, pod: PodInfo) -> Callable[[], None]:
        is_own = pod.namespace == self._pod.namespace
        return self._state.take_out(pod.uid, only_networks=self._eligibility.only_networks, unleased=is_own)

    def _admitted(self, uids: Iterable[str]) -> list[PodInfo]:
        pods = filter(None, map(self._state.pods.by_uid.get, uids))
        return [pod for pod in pods if self._eligibility.admits(pod)]

    def _rank(self, victims: list[PodInfo], violating: set[str]) -> Rank:
        evicted = [victim for victim in victims if not self._eligibility.is_free(victim)]
        top = max((victim.priority for victim in evicted), default=-(2**32))
        starts = (started_at(victim.started) for victim in evicted if victim.priority == top)
        return Rank(
            violations=sum(victim.uid in violating for victim in evicted),
            top_priority=top,
            priority_sum=sum(victim.priority + 2**31 for victim in evicted),
            victims=len(evicted),
            negative_start=-min(starts, default=0),
            nominations=sum(victim.uid in self._eligibility.unbound for victim in victims),
        )


def _sum(pods: list[PodInfo], resource: str) -> int:
    return sum([pod.requests.get(resource, 0) for pod in pods])
