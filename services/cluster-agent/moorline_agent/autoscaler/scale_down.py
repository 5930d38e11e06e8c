"""Removes nodes that nobody needs, and takes back those that never arrived.

Cordon, look again, mark the Machines, and lower the replicas in one write. What an interrupted removal left is undone.
"""

import asyncio
import logging
import time

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_agent.autoscaler.state_registry import NodeGroupRegistry
from moorline_agent.cluster import Cluster, Index
from moorline_agent.config import AutoscalerConfig
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError, timestamp
from moorline_model import kinds, names
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.node_groups.members import GroupMember
from moorline_model.node_groups.templates import NodeTemplate

KEEP_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_LOOK_SECONDS = 0.5
_SETTLE_SECONDS = 1.0
"""After the cordon, for another scheduler's bind that was already on its way."""
_MOST_AT_ONCE = 10
_REFUSED_SECONDS = 180
log = logging.getLogger(__name__)


def _keeps_its_node(pod: Pod) -> bool:
    return not pod.finished and (not pod.comes_with_node or pod.metadata.annotations.get(SAFE_TO_EVICT) == "false")


def _is_pool(standing: NodeGroupStatus) -> bool:
    """A MachinePool's provider chooses which instances go, whatever its Machines say, so all must be free to."""
    return standing.group.kind == "MachinePool"


class ScaleDownController:
    def __init__(
        self, cluster: Cluster, management: ClusterApiWatcher, surveying: NodeGroupRegistry, config: AutoscalerConfig
    ) -> None:
        self._cluster, self._management, self._surveying, self._config = cluster, management, surveying, config
        self._idle_since: dict[str, float] = {}
        self._resting_until: dict[str, float] = {}
        self._leases = Index(lambda claim: [("", lease.node)] if (lease := lease_of(claim)) else [])
        cluster.informer.listen(kinds.CLAIM, self._leases.update)
        cluster.informer.listen(kinds.POD, self._pod_changed)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now, standings = time.monotonic(), list(self._surveying.latest.values())
            settled = (member for each in standings for member in each.members if member not in each.arriving)
            nodes = (node for _, node in settled if node and self._is_idle(node))
            self._idle_since = {node.name: self._idle_since.get(node.name, now) for node in nodes}
            for standing in standings:
                name = standing.group.id
                try:
                    if now >= self._resting_until.get(name, 0) and (standing.overdue or self._spare(standing)):
                        await self._shrink(name)
                    elif standing.removing:
                        async with self._surveying.turn:
                            await self._undo((await self._surveying.survey()).get(name))
                except API_ERRORS as error:
                    if not (isinstance(error, ApiError) and error.status == CONFLICT):
                        log.warning("cannot shrink %s: %s", name, error)
                        self._resting_until[name] = now + (_REFUSED_SECONDS if isinstance(error, ApiError) else 5)

    def _pod_changed(self, _old: Pod | None, new: Pod | None) -> None:
        if new and new.spec.node_name in self._idle_since and _keeps_its_node(new):
            del self._idle_since[new.spec.node_name]

    def _is_idle(self, node: Node) -> bool:
        """A node that someone else cordoned is theirs to deal with."""
        annotations, pods = node.metadata.annotations, self._cluster.informer.of(kinds.POD)
        if annotations.get(KEEP_NODE) == "true" or (node.spec.unschedulable and names.REMOVING not in annotations):
            return False
        return not self._leases[node.key] and not any(
            each.assumed or (pod := pods.get((each.namespace, each.name))) is None or _keeps_its_node(pod)
            for each in self._cluster.state.pods.on_node(node.name)
        )

    def _spare(self, standing: NodeGroupStatus) -> list[GroupMember]:
        """The members to remove now, if any."""
        template, now = standing.template, time.monotonic()
        if not isinstance(template, NodeTemplate) or standing.rolling_out or len(standing.members) > template.replicas:
            return []
        wait = self._config.unneeded_seconds if template.unneeded_seconds is None else template.unneeded_seconds
        spare = [
            member
            for member in standing.overdue
            # A Machine whose node is not in this cluster may be serving another.
            if (
                self._is_idle(member.node)
                if member.node
                else not (member.machine and member.machine.status.node_ref.name)
            )
        ]
        if not spare and not standing.arriving:
            idle = [m for m in standing.members if m.node and m.node.name in self._idle_since and self._is_idle(m.node)]
            spare = [m for m in idle if m.node and now - self._idle_since[m.node.name] >= wait]
            spare = [m for m in spare if m in removing] if (removing := standing.removing) else spare
            # Replicas that never came go first, or Cluster API would see no Machine too many.
            missing = [GroupMember(None, None)] * (template.replicas - len(standing.members))
            spare = missing + spare[: None if _is_pool(standing) else _MOST_AT_ONCE] if spare else []
        room = max(0, template.replicas - template.minimum)
        if _is_pool(standing):
            return spare if room and all(member in spare for member in standing.members) else []
        return spare[:room]

    async def _shrink(self, name: str) -> None:
        cluster, surveying = self._cluster, self._surveying
        async with surveying.turn:
            standing = (await surveying.survey()).get(name)
            await self._undo(standing)
            standing = (await surveying.survey()).get(name)
            spare = self._spare(standing) if standing and not standing.removing else []
            for node in (node for _, node in spare if node):
                mark = {"metadata": {"annotations": {names.REMOVING: timestamp()}}}
                await cluster.update(kinds.NODE, node, mark | {"spec": {"unschedulable": True}})
        if nodes := [node.name for _, node in spare if node]:
            await asyncio.sleep(_SETTLE_SECONDS)
        for each in nodes:
            for pod in (await cluster.client.list(kinds.POD, node=each)).objects:
                cluster.informer.put(kinds.POD, pod)
        async with surveying.turn:
            if (standing := (await surveying.survey()).get(name)) is None:
                return
            chosen, removable = set(map(standing.identity, spare)), self._spare(standing)
            spare = [member for member in removable if standing.identity(member) in chosen]
            if spare and (spare == removable or (all(member.machine for member in spare) and not _is_pool(standing))):
                await self._lower(standing, spare)
            if not (standing.rolling_out or len(standing.members) > (standing.group.spec.replicas or 0)):
                kept = {standing.identity(member) for member in standing.overdue if member not in removable}
                written_off = tuple(sorted(kept.union(standing.memory.written_off)))
                await surveying.remember(name, replace(standing.memory, written_off=written_off))
            await self._undo((await surveying.survey()).get(name))

    async def _lower(self, standing: NodeGroupStatus, spare: list[GroupMember]) -> None:
        group, template = standing.group, standing.template
        assert isinstance(template, NodeTemplate)
        for machine in (machine for machine, _ in spare if machine):
            self._cluster.check_lead()
            marks: dict[str, str | None] = dict.fromkeys((group.own_key("delete-machine"), names.REMOVING), timestamp())
            await self._management.annotate(machine, marks)
        replicas = max(template.replicas - len(spare), template.minimum)
        self._cluster.check_lead()
        await self._management.scale(group, replicas)
        log.info("shrinking %s from %d to %d", group.id, template.replicas, replicas)
        metrics.SCALINGS.labels("down").inc()

    async def _undo(self, standing: NodeGroupStatus | None) -> None:
        """While the group has more members than replicas, Cluster API is still to remove the marked ones."""
        if standing is None or len(standing.members) > (standing.group.spec.replicas or 0):
            return
        for machine, node in standing.removing:
            self._cluster.check_lead()
            if machine and names.REMOVING in machine.metadata.annotations:
                await self._management.annotate(
                    machine, dict.fromkeys((standing.group.own_key("delete-machine"), names.REMOVING))
                )
            if node and names.REMOVING in node.metadata.annotations:
                patch = {"metadata": {"annotations": {names.REMOVING: None}}, "spec": {"unschedulable": None}}
                await self._cluster.update(kinds.NODE, node, patch)
