"""Lists the cluster's pods that the hub has no record of, and all those whose deletion is stuck."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorline_agent.cluster import Cluster, is_fleet_pod
from moorline_agent.hub_api.diagnose import placed_report
from moorline_agent.hub_api.inventory.workloads import WorkloadFinder
from moorline_agent.hub_api.overview import OverviewApi, is_waiting, waiting_reason
from moorline_agent.hub_api.pods import awaiting_release, awaiting_stop
from moorline_common import listings
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock, format_time
from moorline_common.summaries import pod_row, pods_with_reason, reasons_in
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings, PodReport
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import NetworkLease

_STUCK_AFTER_SECONDS = 5
"""Counted from the end of the pod's grace period."""


class _Candidate(NamedTuple):
    key: Key
    uid: str
    make_row: Callable[[], m.PodRow]


class PodFinder:
    def __init__(
        self,
        cluster: Cluster,
        workloads: WorkloadFinder,
        overview: OverviewApi,
        unconfirmed: Mapping[Key, NetworkLease],
        clock: Clock,
    ) -> None:
        """`unconfirmed` has, by claim, the leases of ended pods whose nodes do not answer."""
        self._cluster = cluster
        self._workloads = workloads
        self._overview = overview
        self._unconfirmed = unconfirmed
        self._clock = clock

    async def reasons(self, window: m.Window) -> m.Listing[m.Waiting]:
        return reasons_in(self._overview.waiting(), window, self._cluster.name)

    async def find(self, request: m.FindPods) -> m.Listing[m.PodRow]:
        candidates = [
            ((*position, candidate.uid), candidate)
            for candidate in (*self._present(request), *self._gone(request))
            if (position := listings.pod_position(request, candidate.key, self._cluster.name))
        ]
        return listings.window_of(candidates, request.window, lambda candidate: candidate.make_row())

    def _present(self, request: m.FindPods) -> Iterator[_Candidate]:
        pods = self._cluster.informer.of(kinds.POD)
        keys = [request.pod] if request.pod else pods.keys()
        if request.reason is not None:
            keys = [*pods_with_reason(self._overview.waiting(), request.reason, self._cluster.name)]
        overdue = format_time(self._clock.time() - _STUCK_AFTER_SECONDS)
        for pod in filter(None, map(pods.get, keys)):
            if request.state == "stuck":
                is_listed = (pod.metadata.deletion_timestamp or overdue) < overdue
            else:
                is_listed = is_waiting(pod) if request.state == "pending" else not is_fleet_pod(pod)
            if is_listed and request.node in (None, pod.spec.node_name) and self._has_origin(request, pod):
                yield _Candidate(pod.key, pod.uid, functools.partial(self._row, request, pod))

    def _has_origin(self, request: m.FindPods, pod: Pod) -> bool:
        if request.workload is None and request.from_hub is None:
            return True
        workload, is_applied = self._workloads.owner_of(pod)
        return request.workload in (None, workload) and request.from_hub in (None, is_applied or is_fleet_pod(pod))

    def _row(self, request: m.FindPods, pod: Pod) -> m.PodRow:
        workload, is_applied = self._workloads.owner_of(pod)
        entry = m.PodEntry(self._report(pod), pod.metadata.labels, workload=workload)
        return pod_row(request, entry, home=self._cluster.name, from_hub=is_applied or is_fleet_pod(pod))

    def _report(self, pod: Pod) -> PodReport:
        if pod.spec.node_name:
            report = placed_report(self._cluster, pod, pod.spec.node_name)
        else:
            is_ours = pod.spec.scheduler_name == names.SCHEDULER
            reason = waiting_reason(pod) if is_ours else f"its schedulerName is not {names.SCHEDULER}"
            report = PodReport(*pod.key, state="pending", cluster=self._cluster.name, reason=reason)
        if not pod.metadata.deletion_timestamp:
            return report
        if pod.metadata.finalizers and pod.metadata.deletion_grace_period_seconds in (None, 0):
            reason = f"waiting for the removal of its finalizers: {', '.join(pod.metadata.finalizers)}"
        else:
            reason = awaiting_stop(pod)
        return replace(report, state="deleting", reason=reason)

    def _gone(self, request: m.FindPods) -> Iterator[_Candidate]:
        """Yields the pods that are gone from the API, and whose leases wait for a node that does not answer."""
        if request.state == "pending" or request.reason is not None or request.workload:
            return
        held: dict[Key, tuple[NetworkLease, list[ResourceClaim]]] = {}
        for key, lease in self._unconfirmed.items():
            if claim := self._cluster.claim(key):
                held.setdefault((claim.namespace, lease.pod), (lease, []))[1].append(claim)
        for key, (lease, claims) in held.items():
            from_hub = any(names.MADE_FOR in claim.metadata.annotations for claim in claims)
            pod = self._cluster.pod(key)
            if pod and pod.uid == lease.pod_uid:  # it has only ended
                continue
            if request.state != "stuck" and (from_hub or pod):  # the name has a row already
                continue
            if request.node in (None, lease.node) and request.from_hub in (None, from_hub):
                make_row = functools.partial(self._row_of_gone, key, lease.node, claims, from_hub=from_hub)
                yield _Candidate(key, lease.pod_uid, make_row)

    def _row_of_gone(self, key: Key, node: str, claims: list[ResourceClaim], *, from_hub: bool) -> m.PodRow:
        held = Holdings.of(claims)
        report = PodReport(
            *key,
            state="deleting",
            cluster=self._cluster.name,
            node=node,
            reason=awaiting_release(node),
            devices=held.devices,
            attachments=held.attachments,
        )
        return m.PodRow(report, home=self._cluster.name, from_hub=from_hub)
