"""Lists the workloads that were made in the cluster. It knows them as the controllers of their pods."""

from collections import defaultdict
from typing import Literal

from moorline_agent.applications.bodies import workload_of
from moorline_agent.cluster import Cluster
from moorline_agent.records.orders import OrderRecord
from moorline_common import listings
from moorline_common import messages as m
from moorline_common.runtime.tasks import yield_to_others
from moorline_model import kinds, names
from moorline_model.api.reports import ObjectReport, ShareReport
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.k8s.deployments import Deployment, ReplicaSet
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.stateful_sets import StatefulSet

_PODS_AT_A_TIME = 1000
_REVISION_LABEL = "controller-revision-hash"


class WorkloadFinder:
    def __init__(self, cluster: Cluster, orders: OrderRecord) -> None:
        self._cluster = cluster
        self._orders = orders

    def owner_of(self, pod: Pod) -> tuple[Reference | None, bool]:
        """Returns the pod's workload, if it has one, and whether that was applied to the hub."""
        applied = workload_of(pod)
        if applied and applied in self._orders.live:
            return applied, True
        replica_set = self._replica_set_of(pod)
        owner = (replica_set and replica_set.controller) or pod.controller
        if owner is None or owner.kind == kinds.NODE.name:  # a node controls its static pods
            return None, False
        return Reference(owner.kind, pod.namespace, owner.name), False

    async def find(self, request: m.FindWorkloads) -> m.Listing[m.WorkloadRow]:
        """Lists those whose pods Moorline schedules. A request with a name or a text finds the others too."""
        if request.stuck:
            return m.Listing()
        is_search = bool(request.workload or request.text)
        members: dict[Reference, list[Pod]] = defaultdict(list)
        for number, pod in enumerate(list(self._cluster.informer.of(kinds.POD).values()), 1):
            if number % _PODS_AT_A_TIME == 0:
                await yield_to_others()
            if pod.metadata.owner_references and (is_search or pod.spec.scheduler_name == names.SCHEDULER):
                workload, is_applied = self.owner_of(pod)
                if workload and not is_applied:
                    members[workload].append(pod)
        if is_search:
            members = {workload: [] for workload in self._declared() if workload not in self._orders.live} | members
        newest = self._newest_replica_sets()
        rows = []
        for workload, pods in members.items():
            if listings.finds_workload(request, workload):
                declared = self._object(workload)
                report = self._report(workload, pods, declared, newest.get(workload))
                labels = declared.metadata.labels if declared and request.workload else {}
                row = m.WorkloadRow(report, self._cluster.name, labels)
                rows.append((listings.workload_position(request, report, row.home), row))
        return listings.window_of_rows(rows, request.window)

    def _report(
        self,
        workload: Reference,
        pods: list[Pod],
        declared: Deployment | StatefulSet | None,
        newest: ReplicaSet | None,
    ) -> ObjectReport:
        """Counts a workload's pods. Only a Deployment or a StatefulSet says how many it wants, and of what revision."""
        running = [pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp]
        replicas = declared.spec.replicas if declared else len(running)
        ready = sum(pod.is_ready for pod in running)
        updated = None
        if isinstance(declared, Deployment):
            updated = sum(newest is not None and self._replica_set_of(pod) is newest for pod in running)
        elif declared and (revision := declared.status.update_revision):
            updated = sum(pod.metadata.labels.get(_REVISION_LABEL) == revision for pod in running)
        unplaced = sum(not pod.spec.node_name for pod in running)
        reason = f"{unplaced} of its pods {'has' if unplaced == 1 else 'have'} no node" if unplaced else None
        to_update = declared.members_to_update if isinstance(declared, StatefulSet) else replicas
        is_rolled_out = ready == replicas == len(running) and (updated is None or updated >= to_update)
        state: Literal["ready", "progressing", "complete", "failed"] = "ready" if is_rolled_out else "progressing"
        if not declared and not running:
            phases = {pod.status.phase for pod in pods}
            state = "complete" if "Succeeded" in phases else "failed" if phases == {"Failed"} else "progressing"
        return ObjectReport(
            workload.kind,
            *workload.key,
            state=state,
            replicas=replicas,
            ready=ready,
            updated=updated,
            reason=reason,
            clusters=(ShareReport(self._cluster.name, state, replicas, ready, updated, reason),),
        )

    def _replica_set_of(self, pod: Pod) -> ReplicaSet | None:
        owner = pod.controller
        if owner is None or owner.kind != kinds.REPLICA_SET.name:
            return None
        return self._cluster.informer.of(kinds.REPLICA_SET).get((pod.namespace, owner.name))

    def _newest_replica_sets(self) -> dict[Reference, ReplicaSet]:
        oldest_first = sorted(self._cluster.informer.of(kinds.REPLICA_SET).values(), key=lambda one: one.revision)
        return {
            Reference(owner.kind, replica_set.namespace, owner.name): replica_set
            for replica_set in oldest_first
            if (owner := replica_set.controller)
        }

    def _declared(self) -> list[Reference]:
        """Returns the Deployments and StatefulSets, which may have no pod."""
        informer = self._cluster.informer
        return [
            Reference(kind.name, *key) for kind in (kinds.DEPLOYMENT, kinds.STATEFUL_SET) for key in informer.of(kind)
        ]

    def _object(self, workload: Reference) -> Deployment | StatefulSet | None:
        if workload.kind == objects.DEPLOYMENT:
            return self._cluster.informer.of(kinds.DEPLOYMENT).get(workload.key)
        if workload.kind == objects.STATEFUL_SET:
            return self._cluster.informer.of(kinds.STATEFUL_SET).get(workload.key)
        return None
