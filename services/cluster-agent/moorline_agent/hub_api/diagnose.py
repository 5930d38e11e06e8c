"""Answers `explain` for this cluster: about a fleet pod that waits at the hub, or about a pod of its own."""

from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.pod_status import written_reason
from moorline_agent.scheduler.cycle import Scheduler
from moorline_agent.scheduler.evaluator import OVER_BUDGET
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings, PodReport, State
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.obstacles import Obstacle
from moorline_model.reasons.verdicts import Invalid, Unschedulable
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.diagnosis import Diagnosis, diagnose
from moorline_scheduling.framework.runtime import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import Estimator

_ENDED: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed"}
_MOST_SECONDS = 4.0
"""Of CPU, for all the evaluations that one answer takes."""


class DiagnoseApi:
    """It reserves nothing and asks for no addresses."""

    def __init__(self, cluster: Cluster, local: Scheduler, growth: Callable[[ClusterState], Estimator] | None) -> None:
        self._cluster, self._local = cluster, local
        self._growth = growth or (lambda state: Estimator(state, (), ()))

    async def answer(self, request: m.Diagnose) -> m.Diagnosed:
        if request.bundle:
            return self._look(resolve_bundle(self._cluster.state, request.bundle, "sample"))
        pod = self._cluster.informer.of(kinds.POD).get(request.pod)
        return self._own(pod) if pod else m.Diagnosed()

    def _own(self, pod: Pod) -> m.Diagnosed:
        state, pod_info = self._cluster.state, self._cluster.state.pods.by_uid.get(pod.uid)
        if node := pod.spec.node_name or (pod_info and pod_info.node):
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
            miss = Unschedulable(told.verdict.shortages, bool(told.verdict.more_nodes_help))
            report = miss.report(*pod.key, self._local.outlook(pod.key))
        else:
            report = PodReport(*pod.key, "pending", reason=written_reason(pod))
        return replace(told, pod=report)

    def _look(self, resolved: ResolvedPod | Unschedulable | Invalid) -> m.Diagnosed:
        state, name = self._cluster.state, self._cluster.state.name
        fixtures = {pod.uid for pod in self._cluster.informer.of(kinds.POD).values() if pod.comes_with_node}
        try:
            with state.budget.at_most(_MOST_SECONDS):
                found = (
                    diagnose(state, resolved, fixtures, self._growth) if isinstance(resolved, ResolvedPod) else resolved
                )
        except OverBudget:
            found = OVER_BUDGET
        if isinstance(found, Feasible):
            return m.Diagnosed(
                m.ClusterVerdict(name, "fits", nodes=tuple(fit.node for fit in found.fits)), fixed=found.fixed
            )
        if isinstance(found, Invalid):
            return m.Diagnosed(m.ClusterVerdict(name, "invalid", found.reason))
        if isinstance(found, Unschedulable):
            found = Diagnosis(found, tuple(map(Obstacle, found.shortages)), found.shortages, {})
        verdict = replace(m.ClusterVerdict.of(name, found.verdict), obstacles=found.obstacles, lasting=found.lasting)
        wanted = {what: m.FindHolders(*addresses) for what, addresses in found.addresses.items()}
        return m.Diagnosed(replace(verdict, groups=found.groups), wanted)
