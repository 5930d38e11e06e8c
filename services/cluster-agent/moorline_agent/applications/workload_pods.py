"""Follows the pods of the workloads that the agent has applied."""

from collections.abc import Callable, Iterator

from moorline_agent.applications.bodies import pods_key, workload_of
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_model import kinds
from moorline_model.applications.objects import Reference
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import codes_of, is_nominated

_PASSING = {ReasonCode.GRANT_PENDING, ReasonCode.STILL_ATTACHED, ReasonCode.WORK_BUDGET}


class WorkloadPods:
    def __init__(self, cluster: Cluster, status: PodStatusWriter) -> None:
        self._cluster = cluster
        self._status = status
        self._listeners: list[Callable[[Reference], None]] = []
        self._pods = cluster.informer.index(kinds.POD, _keys_of)
        self._leases: dict[Key, Reference] = {}
        """The claims whose pods are gone, and whose nodes have yet to confirm that."""
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.CLAIM, self._on_claim, existing=False)
        cluster.informer.listen(kinds.NODE, self._on_node, existing=False)

    def on_change(self, listener: Callable[[Reference], None]) -> None:
        self._listeners.append(listener)

    def of(self, workload: Reference) -> Iterator[Pod]:
        return filter(None, map(self._cluster.pod, self._pods[pods_key(workload)]))

    def counts(self, workload: Reference) -> tuple[int, int]:
        """Returns how many pods have a node or are about to, and how many have none in sight."""
        scheduled = unschedulable = 0
        for pod in self.of(workload):
            if pod.finished or pod.metadata.deletion_timestamp:
                continue
            verdict, scale_up = self._status.verdict(pod.key), self._status.scale_up(pod.key)
            if pod.spec.node_name or self._cluster.is_placed(pod):
                scheduled += 1
            elif verdict and not (
                is_nominated(verdict) or codes_of(verdict) & _PASSING or (scale_up and scale_up.group)
            ):
                unschedulable += 1
        return scheduled, unschedulable

    def is_on_cordoned_node(self, workload: Reference) -> bool:
        nodes = self._cluster.informer.of(kinds.NODE)
        staying = (pod for pod in self.of(workload) if not (pod.finished or pod.metadata.deletion_timestamp))
        return any((node := nodes.get(("", pod.spec.node_name or ""))) and node.spec.unschedulable for pod in staying)

    def remain(self, workload: Reference) -> bool:
        """Returns whether a pod of the workload may still run, or have its interfaces."""
        return workload in self._leases.values() or any(not pod.finished for pod in self.of(workload))

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old) or not (workload := workload_of(pod)):
            return
        if new is None:
            self._leases |= {claim.key: workload for claim in self._cluster.claims_of(pod) if _is_leased_to(claim, pod)}
        self._tell(workload)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.spec.unschedulable != new.spec.unschedulable:
            pods = (pod for pod in self._cluster.informer.of(kinds.POD).values() if pod.spec.node_name == new.name)
            for workload in filter(None, map(workload_of, pods)):
                self._tell(workload)

    def _tell(self, workload: Reference) -> None:
        for listener in self._listeners:
            listener(workload)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and old.key in self._leases and not (new and lease_of(new) == lease_of(old)):
            del self._leases[old.key]


def _keys_of(pod: Pod) -> list[Key]:
    return [pods_key(workload)] if (workload := workload_of(pod)) else []


def _is_leased_to(claim: ResourceClaim, pod: Pod) -> bool:
    lease = lease_of(claim)
    return lease is not None and lease.pod_uid == pod.uid
