"""Sums up the cluster for the ui and the doctor: its own waiting pods, VLANs in use, commit times and nodes."""

import heapq

from moorline_agent import metrics
from moorline_agent.cluster import Cluster, is_fleet_pod
from moorline_agent.controllers.pod_status import written_reason
from moorline_common import messages as m
from moorline_common.runtime.tasks import yield_to_others
from moorline_common.summaries import PodsByReason, backlog, node_entries
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of

_MOST_NODES = 24
_MOST_VLANS = 12
_NODES_IN_A_PAGE = 2500
_LEASES_AT_A_TIME = 200

_Uses = tuple[tuple[str, m.VlanUse], ...]
"""Each with its node."""


class OverviewApi:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read: dict[str, tuple[str, _Uses]] = {}
        """By claim UID, with the version that was read: a page that is kept open costs only what has changed."""

    async def overview(self, _: m.Empty) -> m.ClusterOverview:
        vlans = await self.vlans()
        busiest = tuple(
            m.NodeVlans(node, len(vlans[node]), lowest_vlans(vlans[node]))
            for node in heapq.nsmallest(_MOST_NODES, vlans, key=lambda node: (-len(vlans[node]), node))
        )
        waiting = backlog(self.waiting(), self._cluster.name)
        return m.ClusterOverview(
            backlog=waiting,
            vlans=sum(map(len, vlans.values())),
            vlan_nodes=len(vlans),
            busiest=busiest,
            phases=_phases(),
            own_addresses=self._cluster.state.address_cache.count_outside_subnets(),
        )

    async def nodes(self, request: m.ListNodes) -> m.NodePage:
        informer = self._cluster.informer
        later = (node for node in informer.of(kinds.NODE).values() if node.name > request.after)
        entries = node_entries(later, informer.of(kinds.SLICE).values())
        return m.NodePage(tuple(entries[:_NODES_IN_A_PAGE]), more=len(entries) > _NODES_IN_A_PAGE)

    def waiting(self) -> PodsByReason:
        """Returns the cluster's own pods that wait for a node."""
        waiting = PodsByReason()
        for key, pod in self._cluster.informer.of(kinds.POD).items():
            if is_waiting(pod):
                waiting.setdefault(("pending", waiting_reason(pod)), {})[key] = pod.metadata.labels
        return waiting

    async def vlans(self) -> dict[str, list[m.VlanUse]]:
        """Returns the VLANs in use by node. Commits go on while new leases are read."""
        earlier = self._read
        read: dict[str, tuple[str, _Uses]] = {}
        by_node: dict[str, list[m.VlanUse]] = {}
        decoded = 0
        for claim in list(self._cluster.informer.of(kinds.CLAIM).values()):
            version, uses = earlier.get(claim.uid, (None, ()))
            if version != claim.metadata.resource_version:
                uses = _uses(claim)
                decoded += 1
                if decoded % _LEASES_AT_A_TIME == 0:
                    await yield_to_others()
            read[claim.uid] = claim.metadata.resource_version, uses
            for node, use in uses:
                by_node.setdefault(node, []).append(use)
        self._read = read
        return by_node


def is_waiting(pod: Pod) -> bool:
    """Returns whether this is a pod of the cluster's own that Moorline has yet to give a node."""
    if pod.spec.node_name or pod.spec.scheduler_name != names.SCHEDULER or pod.finished:
        return False
    return not is_fleet_pod(pod) and not pod.metadata.deletion_timestamp


def waiting_reason(pod: Pod) -> str:
    return written_reason(pod) or "waiting for the agent"


def lowest_vlans(uses: list[m.VlanUse]) -> tuple[m.VlanUse, ...]:
    return tuple(heapq.nsmallest(_MOST_VLANS, uses))


def _uses(claim: ResourceClaim) -> _Uses:
    if (lease := lease_of(claim)) is None:
        return ()
    return tuple((lease.node, m.VlanUse(parent, vlan, (claim.namespace, lease.pod))) for parent, vlan in lease.vlans)


def _phases() -> dict[str, m.PhaseTimes]:
    seconds: dict[str, float] = {}
    buckets: dict[str, list[tuple[float, int]]] = {}
    for sample in (sample for family in metrics.COMMIT_PHASES.collect() for sample in family.samples):
        if sample.name.endswith("_sum"):
            seconds[sample.labels["phase"]] = sample.value
        elif sample.name.endswith("_bucket"):
            buckets.setdefault(sample.labels["phase"], []).append((float(sample.labels["le"]), int(sample.value)))
    # The last bucket has no bound, and so holds the count.
    return {phase: m.PhaseTimes(seconds[phase], own[-1][1], tuple(own[:-1])) for phase, own in buckets.items()}
