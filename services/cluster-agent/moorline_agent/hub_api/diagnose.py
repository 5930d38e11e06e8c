"""Answers `explain` for this cluster: about a fleet pod that waits at the hub, or about a pod of its own."""

from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.pod_status import PodStatusWriter, written_reason
from moorline_agent.scheduler.nominations import Nominations, Nominee
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings, PodReport, State, VictimReport, unplaced_report
from moorline_model.explain.findings import ClusterVerdict, Obstacle, Occupant
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Unschedulable, Verdict
from moorline_scheduling.budget import OverBudget
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.diagnosis.diagnose import Diagnosis, diagnose
from moorline_scheduling.engine import OVER_BUDGET
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.scale_up.estimator import Estimator

_ENDED: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed"}
_MOST_SECONDS = 4.0
"""Of CPU, for all the evaluations that one answer takes."""


def placed_report(cluster: Cluster, pod: Pod, node: str) -> PodReport:
    held = Holdings.of(cluster.claims_of(pod))
    return PodReport(
        *pod.key,
        state=_ENDED.get(pod.status.phase, "deleting" if pod.metadata.deletion_timestamp else "placed"),
        cluster=cluster.name,
        node=node,
        phase=pod.status.phase,
        devices=held.devices,
        attachments=held.attachments,
    )


class DiagnoseApi:
    """It reserves nothing and asks for no addresses."""

    def __init__(
        self,
        cluster: Cluster,
        nominations: Nominations,
        status: PodStatusWriter,
        estimator: Callable[[ClusterState], Estimator],
    ) -> None:
        self._cluster = cluster
        self._nominations = nominations
        self._status = status
        self._estimator = estimator

    async def answer(self, request: m.Diagnose) -> m.Diagnosed:
        if request.bundle:
            return self._reply(self._examine(resolve_bundle(self._cluster.state, request.bundle, "sample")))
        if (pod := self._cluster.pod(request.pod)) is None:
            return m.Diagnosed()
        if nominee := self._nominations.of(pod):
            return self._about_nominee(nominee)
        placed = self._cluster.state.pods.by_uid.get(pod.uid)
        if pod.spec.node_name and (verdict := self._status.verdict(pod.key)):  # it was created on that node
            found = verdict if isinstance(verdict, Invalid) else Diagnosis.unexamined(verdict)
            return replace(self._reply(found), pod=unplaced_report(pod.key, verdict))
        if node := pod.spec.node_name or (placed and placed.node):
            return m.Diagnosed(pod=placed_report(self._cluster, pod, node))
        return self._about_pending(pod)

    def _about_nominee(self, nominee: Nominee) -> m.Diagnosed:
        name, nomination = self._cluster.name, nominee.nomination
        verdict = self._nominations.verdict(nominee)
        victims = self._nominations.remaining_victims(nominee)
        occupants = tuple(
            Occupant(
                name, one.node, *one.pod, "what this pod needs", ended=one.uid not in self._cluster.state.pods.by_uid
            )
            for one in victims
        )
        obstacle = Obstacle(verdict.shortages[0], passing=True, occupants=occupants)
        held = Holdings.of(nomination.claims)
        report = replace(
            unplaced_report(nomination.pod, verdict),
            devices=held.devices,
            attachments=held.attachments,
            victims=tuple(VictimReport(*victim.pod, victim.node) for victim in victims),
        )
        return m.Diagnosed(verdict=replace(ClusterVerdict.of(name, verdict), obstacles=(obstacle,)), pod=report)

    def _with_rollout(self, pod: Pod, found: Feasible | Diagnosis | Invalid) -> Feasible | Diagnosis | Invalid:
        """Adds what the pod's last attempt has found out about its Deployment."""
        last = self._status.verdict(pod.key)
        if not (isinstance(found, Diagnosis) and isinstance(last, Unschedulable)):
            return found
        older = tuple(shortage for shortage in last.shortages if shortage.code == ReasonCode.OLDER_REVISION)
        return found._replace(verdict=replace(found.verdict, shortages=(*older, *found.verdict.shortages)))

    def _about_pending(self, pod: Pod) -> m.Diagnosed:
        if pod.spec.scheduler_name == names.SCHEDULER:
            found = self._with_rollout(pod, self._examine(self._cluster.state.resolve(pod)))
        else:
            found = Invalid(f"its schedulerName is not {names.SCHEDULER}")
        scale_up = self._status.scale_up(pod.key)
        if isinstance(found, Feasible):
            report = PodReport(*pod.key, state="pending", reason=written_reason(pod))
        else:
            report = unplaced_report(pod.key, found if isinstance(found, Invalid) else found.verdict, scale_up)
        return replace(self._reply(found), pod=report, growing_group=(scale_up and scale_up.group) or None)

    def _examine(self, resolved: ResolvedPod | Verdict) -> Feasible | Diagnosis | Invalid:
        if isinstance(resolved, Invalid):
            return resolved
        if isinstance(resolved, Unschedulable):
            return Diagnosis.unexamined(resolved)
        state = self._cluster.state
        daemon_pods = {pod.uid for pod in self._cluster.informer.of(kinds.POD).values() if pod.comes_with_node}
        try:
            with state.budget.at_most(_MOST_SECONDS):
                return diagnose(state, resolved, daemon_pods, self._estimator)
        except OverBudget:
            return Diagnosis.unexamined(OVER_BUDGET)

    def _reply(self, found: Feasible | Diagnosis | Invalid) -> m.Diagnosed:
        name = self._cluster.name
        if isinstance(found, Feasible):
            nodes = tuple(fit.node for fit in found.fits)
            return m.Diagnosed(verdict=ClusterVerdict(name, "fits", nodes=nodes), fixed=found.fixed)
        if isinstance(found, Invalid):
            return m.Diagnosed(verdict=ClusterVerdict.of(name, found))
        verdict = ClusterVerdict.of(name, found.verdict)
        return m.Diagnosed(
            verdict=replace(verdict, obstacles=found.obstacles, lasting=found.lasting, groups=found.groups),
            addresses={what: m.FindHolders(*addresses) for what, addresses in found.addresses.items()},
        )
