"""Sums up the cluster for the ui and the doctor: its own waiting pods, VLANs in use, commit times and nodes."""

import asyncio
import contextlib
import heapq
from collections.abc import AsyncIterator

from moorline_agent import metrics
from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.summaries import PodsByReason, backlog, node_entries
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.network.leases import lease_of

_MOST_NODES, _MOST_VLANS = 24, 12
_NODES_IN_A_PAGE = 2500
_LEASES_AT_A_TIME = 200

_Uses = tuple[tuple[str, m.VlanUse], ...]
"""Each with its node."""


class OverviewApi:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._read: dict[str, tuple[str, _Uses]] = {}
        """By claim UID, with the version that was read: a page that is kept open costs only what has changed."""

    @contextlib.asynccontextmanager
    async def serving(self, bus: Bus) -> AsyncIterator[None]:
        name = self._cluster.config.cluster
        async with (
            bus.serving(subjects.CLUSTER_OVERVIEW, self._overview, name),
            bus.serving(subjects.LIST_NODES, self._nodes, name),
        ):
            yield

    async def _overview(self, _: m.Empty) -> m.ClusterOverview:
        vlans = await self._vlans()
        busiest = tuple(
            m.NodeVlans(node, len(vlans[node]), tuple(heapq.nsmallest(_MOST_VLANS, vlans[node])))
            for node in heapq.nsmallest(_MOST_NODES, vlans, key=lambda node: (-len(vlans[node]), node))
        )
        return m.ClusterOverview(self._backlog(), sum(map(len, vlans.values())), len(vlans), busiest, _phases())

    async def _nodes(self, request: m.ListNodes) -> m.NodePage:
        informer = self._cluster.informer
        later = (node for node in informer.of(kinds.NODE).values() if node.name > request.after)
        entries = node_entries(later, informer.of(kinds.SLICE).values())
        return m.NodePage(tuple(entries[:_NODES_IN_A_PAGE]), more=len(entries) > _NODES_IN_A_PAGE)

    def _backlog(self) -> m.Backlog:
        crowds = PodsByReason()
        for key, pod in self._cluster.informer.of(kinds.POD).items():
            if pod.spec.node_name or pod.spec.scheduler_name != names.SCHEDULER or pod.finished:
                continue
            if names.WORKLOAD not in pod.metadata.annotations and not pod.metadata.deletion_timestamp:
                reason = next((each.message for each in pod.status.conditions if each.type == "PodScheduled"), "")
                crowds.setdefault(("pending", reason or "waiting for the agent"), {})[key] = pod.metadata.labels
        return backlog(crowds)

    async def _vlans(self) -> dict[str, list[m.VlanUse]]:
        """Commits go on while new leases are read."""
        earlier, read, fresh = self._read, dict[str, tuple[str, _Uses]](), 0
        by_node: dict[str, list[m.VlanUse]] = {}
        for claim in list(self._cluster.informer.of(kinds.CLAIM).values()):
            known = earlier.get(claim.uid)
            if known is None or known[0] != claim.metadata.resource_version:
                known, fresh = (claim.metadata.resource_version, _uses(claim)), fresh + 1
                if fresh % _LEASES_AT_A_TIME == 0:
                    await asyncio.sleep(0)
            read[claim.uid] = known
            for node, use in known[1]:
                by_node.setdefault(node, []).append(use)
        self._read = read
        return by_node


def _uses(claim: ResourceClaim) -> _Uses:
    if (lease := lease_of(claim)) is None:
        return ()
    return tuple((lease.node, m.VlanUse(parent, vlan, (claim.namespace, lease.pod))) for parent, vlan in lease.vlans)


def _phases() -> dict[str, m.PhaseTimes]:
    seconds, buckets = dict[str, float](), dict[str, list[tuple[float, int]]]()
    for sample in (sample for family in metrics.COMMIT_PHASES.collect() for sample in family.samples):
        if sample.name.endswith("_sum"):
            seconds[sample.labels["phase"]] = sample.value
        elif sample.name.endswith("_bucket"):
            buckets.setdefault(sample.labels["phase"], []).append((float(sample.labels["le"]), int(sample.value)))
    # The last bucket has no bound, and so holds the count.
    return {phase: m.PhaseTimes(seconds[phase], own[-1][1], tuple(own[:-1])) for phase, own in buckets.items()}
