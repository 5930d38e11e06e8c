"""Tells the hub about its workloads here: their pods, and the orders from which a hub recovers its records."""

import heapq

from msgspec.structs import replace

from moorline_agent.applications.bodies import workload_of
from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.ownership import is_ours
from moorline_agent.applications.workload_pods import WorkloadPods
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.pod_status import PodStatusWriter, written_reason
from moorline_agent.hub_api.diagnose import placed_report
from moorline_agent.records.orders import HeldOrder, OrderRecord, lacks_version
from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_model.api.reports import PodReport, unplaced_report
from moorline_model.applications import objects
from moorline_model.k8s.pods import Pod

PAGE = 1000


class ApplicationsApi:
    def __init__(
        self, cluster: Cluster, record: OrderRecord, live: LiveObjects, pods: WorkloadPods, status: PodStatusWriter
    ) -> None:
        self._cluster = cluster
        self._record = record
        self._live = live
        self._pods = pods
        self._status = status

    async def pods(self, request: m.ListPods) -> m.PodPage:
        if request.only is not None:
            pods = filter(None, map(self._cluster.pod, request.only))
            found = [pod for pod in pods if workload_of(pod) in self._record.live]
        else:
            workloads = self._record.live if request.workloads is None else request.workloads
            found = [pod for workload in workloads for pod in self._pods.of(workload)]
        later = (pod for pod in found if request.after is None or pod.key > request.after)
        first = heapq.nsmallest(PAGE + 1, later, key=lambda pod: pod.key)
        return m.PodPage(tuple(map(self._entry, first[:PAGE])), more=len(first) > PAGE)

    async def orders(self, request: m.ListOrders) -> m.HeldOrders:
        later = (held for held in self._record if request.after is None or held.order.object > request.after)
        first = heapq.nsmallest(PAGE + 1, later, key=lambda held: held.order.object)
        page = next(batches([await self._for_recovery(held) for held in first], PAGE), ())
        self._cluster.check_lead()
        return m.HeldOrders(page, more=len(page) < len(first))

    def _entry(self, pod: Pod) -> m.PodEntry:
        if pod.spec.node_name:
            report = placed_report(self._cluster, pod, pod.spec.node_name)
        elif verdict := self._status.verdict(pod.key):
            report = replace(
                unplaced_report(pod.key, verdict, self._status.scale_up(pod.key)), cluster=self._cluster.name
            )
        else:
            reason = written_reason(pod) or "waiting for the agent"
            report = PodReport(*pod.key, state="pending", cluster=self._cluster.name, reason=reason)
        considered = bool(pod.spec.node_name or self._status.verdict(pod.key))
        return m.PodEntry(report, pod.metadata.labels, considered=considered, workload=workload_of(pod))

    async def _for_recovery(self, held: HeldOrder) -> m.Order:
        """Returns the order with how its Job has ended, or with a Secret's data as the cluster has it."""
        order = held.order
        if held.result:
            return replace(order, share=replace(order.share, ended=held.result.ended))
        if order.version is None or not lacks_version(order):
            return order
        secret = await self._live.read(objects.BUILT_IN_KINDS[objects.SECRET], order.object)
        if not (secret and is_ours(secret)):
            return replace(order, version=None)
        return replace(order, version=replace(order.version, body=order.version.body | {"data": secret.data or {}}))
