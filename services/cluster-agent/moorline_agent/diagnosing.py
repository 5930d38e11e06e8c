"""Answers `explain` for this cluster: about a fleet pod that waits at the hub, or about a pod of its own."""

from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.evaluating import OVER_BUDGET
from moorline_agent.local import LocalScheduler
from moorline_agent.reasons import written_reason
from moorline_agent.unpacking import ask_for
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.obstacles import Obstacle
from moorline_model.pods import Pod
from moorline_model.reports import Holdings, PodReport, State
from moorline_model.shortages import Invalid, NoFit
from moorline_placement.asks import Ask
from moorline_placement.budget import OverBudget
from moorline_placement.diagnosing import Diagnosis, diagnose
from moorline_placement.engine import Fits
from moorline_placement.growing import Growth
from moorline_placement.state import ClusterState

_ENDED: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed"}
_MOST_SECONDS = 4.0
"""Of CPU, for all the evaluations that one answer takes."""


class Diagnosing:
    """It reserves nothing and asks for no addresses."""

    def __init__(
        self, cluster: Cluster, local: LocalScheduler, growth: Callable[[ClusterState], Growth] | None
    ) -> None:
        self._cluster, self._local = cluster, local
        self._growth = growth or (lambda state: Growth(state, (), ()))

    async def answer(self, request: m.Diagnose) -> m.Diagnosed:
        if request.bundle:
            return self._look(ask_for(self._cluster.state, request.bundle, "sample"))
        pod = self._cluster.cache.of(kinds.POD).get(request.pod)
        return self._own(pod) if pod else m.Diagnosed()

    def _own(self, pod: Pod) -> m.Diagnosed:
        state, resident = self._cluster.state, self._cluster.state.residents.by_uid.get(pod.uid)
        if node := pod.spec.node_name or (resident and resident.node):
            held = Holdings.of(self._cluster.claims_of(pod))
            shown = _ENDED.get(pod.status.phase, "deleting" if pod.metadata.deletion_timestamp else "placed")
            report = PodReport(*pod.key, shown, state.name, node, phase=pod.status.phase)
            return m.Diagnosed(pod=replace(report, devices=held.devices, attachments=held.attachments))
        ours = pod.spec.scheduler_name == names.SCHEDULER
        told = self._look(state.resolve(pod) if ours else Invalid(f"its schedulerName is not {names.SCHEDULER}"))
        assert told.verdict
        if told.verdict.verdict == "invalid":
            report = Invalid(told.verdict.reason or "").report(*pod.key)
        elif told.verdict.verdict == "no-fit":
            miss = NoFit(told.verdict.shortages, bool(told.verdict.more_nodes_help))
            report = miss.report(*pod.key, self._local.outlook(pod.key))
        else:
            report = PodReport(*pod.key, "pending", reason=written_reason(pod))
        return replace(told, pod=report)

    def _look(self, ask: Ask | NoFit | Invalid) -> m.Diagnosed:
        state, name = self._cluster.state, self._cluster.state.name
        fixtures = {pod.uid for pod in self._cluster.cache.of(kinds.POD).values() if pod.comes_with_node}
        try:
            with state.budget.at_most(_MOST_SECONDS):
                found = diagnose(state, ask, fixtures, self._growth) if isinstance(ask, Ask) else ask
        except OverBudget:
            found = OVER_BUDGET
        if isinstance(found, Fits):
            return m.Diagnosed(
                m.ClusterVerdict(name, "fits", nodes=tuple(fit.node for fit in found.fits)), fixed=found.fixed
            )
        if isinstance(found, Invalid):
            return m.Diagnosed(m.ClusterVerdict(name, "invalid", found.reason))
        if isinstance(found, NoFit):
            found = Diagnosis(found, tuple(map(Obstacle, found.shortages)), found.shortages, {})
        verdict = replace(m.ClusterVerdict.of(name, found.verdict), obstacles=found.obstacles, lasting=found.lasting)
        wanted = {what: m.FindHolders(*addresses) for what, addresses in found.addresses.items()}
        return m.Diagnosed(replace(verdict, groups=found.groups), wanted)
