"""Removes nodes that nobody needs, and takes back those that never arrived.

It cordons, looks again, marks the Machines, and lowers the replicas in one write. What an interrupted removal left is
undone.
"""

import logging
import math

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.node_group import NodeGroupStatus
from moorline_agent.autoscaler.registry import NodeGroupRegistry
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_common.errors import Conflict, RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import ApiError
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_model.node_groups.members import GroupMember
from moorline_model.node_groups.templates import NodeTemplate

KEEP_NODE = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
_SCAN_SECONDS = 0.5
_SETTLE_SECONDS = 1.0
"""After the cordon, for another scheduler's bind that was already on its way."""
_MOST_AT_ONCE = 10
_REFUSED_SECONDS = 180
_OUTAGE_SECONDS = 5
log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class ScaleDownController:
    def __init__(
        self,
        cluster: Cluster,
        capi: ClusterApiWatcher,
        registry: NodeGroupRegistry,
        config: AutoscalerConfig,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._capi = capi
        self._registry = registry
        self._config = config
        self._clock = clock
        self._idle_since: dict[str, float] = {}
        self._paused_until: dict[str, float] = {}
        """After a failure, a group is not cordoned again at once. What that failure left is still undone."""
        self._leases_on = cluster.informer.index(kinds.CLAIM, _node_of_lease)
        self._controller = Controller("the scale-down of", self._reconcile, clock)
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)

    async def run(self) -> None:
        scanner = PeriodicController("the search for idle nodes", self._scan, self._clock, period=_SCAN_SECONDS)
        await run_until_first(scanner.run(), self._controller.run())

    def _on_pod(self, _old: Pod | None, new: Pod | None) -> None:
        if new and new.spec.node_name in self._idle_since and _keeps_its_node(new):
            del self._idle_since[new.spec.node_name]

    async def _scan(self) -> None:
        now = self._clock.monotonic()
        statuses = self._registry.latest
        arrived = (member for status in statuses.values() for member in status.members if member not in status.arriving)
        idle = (node for _, node in arrived if node and self._is_idle(node))
        self._idle_since = {node.name: self._idle_since.get(node.name, now) for node in idle}
        for name, status in statuses.items():
            if status.removing or self._should_shrink(status):
                self._controller.add(name)

    async def _reconcile(self, name: str) -> None:
        status = self._registry.latest.get(name)
        try:
            if status and self._should_shrink(status):
                await self._shrink(name)
            elif status and status.removing:
                async with self._registry.lock:
                    await self._undo(await self._status(name))
        except Conflict:
            return  # the next scan sees the newer version
        except RemoteError as error:
            log.warning("cannot shrink %s: %s", name, error)
            pause = _REFUSED_SECONDS if isinstance(error, ApiError) else _OUTAGE_SECONDS
            self._paused_until[name] = self._clock.monotonic() + pause

    async def _status(self, name: str) -> NodeGroupStatus | None:
        return (await self._registry.refresh()).get(name)

    def _should_shrink(self, status: NodeGroupStatus) -> bool:
        is_paused = self._clock.monotonic() < self._paused_until.get(status.group.id, 0)
        return not is_paused and bool(status.overdue or self._removable(status))

    def _is_idle(self, node: Node) -> bool:
        """Returns whether nothing keeps the node. One that someone else cordoned is theirs to deal with."""
        annotations = node.metadata.annotations
        if annotations.get(KEEP_NODE) == "true" or (node.spec.unschedulable and names.REMOVING not in annotations):
            return False
        if self._leases_on[node.key]:
            return False
        for placed in self._cluster.state.pods.on_node(node.name):
            pod = self._cluster.pod((placed.namespace, placed.name))
            if placed.assumed or pod is None or _keeps_its_node(pod):
                return False
        return True

    def _removable(self, status: NodeGroupStatus) -> list[GroupMember]:
        """Returns the members to remove now, if any."""
        template = status.template
        if not isinstance(template, NodeTemplate) or status.rolling_out or len(status.members) > template.replicas:
            return []
        members = list(filter(self._can_take_back, status.overdue))
        if not members and not status.arriving:
            members = self._unneeded(status, template)
        room = max(0, template.replicas - template.minimum)
        if _is_pool(status):
            return members if room and all(member in members for member in status.members) else []
        return members[:room]

    def _can_take_back(self, member: GroupMember) -> bool:
        if member.node:
            return self._is_idle(member.node)
        return not (member.machine and member.machine.status.node_ref.name)  # its node may be serving another cluster

    def _unneeded(self, status: NodeGroupStatus, template: NodeTemplate) -> list[GroupMember]:
        seconds = self._config.unneeded_seconds if template.unneeded_seconds is None else template.unneeded_seconds
        latest = self._clock.monotonic() - seconds
        unneeded = [
            member
            for member in status.removing or status.members
            if member.node and self._idle_since.get(member.node.name, math.inf) <= latest and self._is_idle(member.node)
        ]
        if not unneeded:
            return []
        # Replicas that never came go first, or Cluster API would see no Machine too many.
        missing = [GroupMember(None, None)] * (template.replicas - len(status.members))
        return missing + (unneeded if _is_pool(status) else unneeded[:_MOST_AT_ONCE])

    async def _shrink(self, name: str) -> None:
        # 1. Cordon.
        async with self._registry.lock:
            await self._undo(await self._status(name))
            status = await self._status(name)
            chosen = self._removable(status) if status and not status.removing else []
            nodes = [node for _, node in chosen if node]
            for node in nodes:
                mark = {"annotations": {names.REMOVING: self._clock.timestamp()}}
                await self._cluster.update(kinds.NODE, node, {"metadata": mark, "spec": {"unschedulable": True}})

        # 2. Look again, past the cache.
        if nodes:
            await self._clock.sleep(_SETTLE_SECONDS)
        for node in nodes:
            for pod in (await self._cluster.client.list(kinds.POD, node=node.name)).objects:
                self._cluster.informer.put(kinds.POD, pod)

        # 3. Remove those that are still unneeded, and uncordon the others.
        async with self._registry.lock:
            if (status := await self._status(name)) is None:
                return
            identities = set(map(status.identity, chosen))
            removable = self._removable(status)
            members = [member for member in removable if status.identity(member) in identities]
            can_pick = all(member.machine for member in members) and not _is_pool(status)
            if members and (members == removable or can_pick):
                await self._lower_replicas(status, members)
            if not status.rolling_out and not status.has_surplus:
                kept = {status.identity(member) for member in status.overdue if member not in removable}
                written_off = tuple(sorted(kept.union(status.checkpoint.written_off)))
                await self._registry.store(name, replace(status.checkpoint, written_off=written_off))
            await self._undo(await self._status(name))

    async def _lower_replicas(self, status: NodeGroupStatus, members: list[GroupMember]) -> None:
        template = status.template
        assert isinstance(template, NodeTemplate)
        for machine, _ in members:
            if machine:
                await self._capi.annotate(machine, dict.fromkeys(_marks(status), self._clock.timestamp()))
        replicas = max(template.replicas - len(members), template.minimum)
        await self._capi.scale(status.group, replicas)
        nodes = [node.name for _, node in members if node]
        _decisions.info("scaled-down", group=status.group.id, before=template.replicas, after=replicas, nodes=nodes)
        metrics.SCALINGS.labels("down").inc()

    async def _undo(self, status: NodeGroupStatus | None) -> None:
        """Unmarks and uncordons the group's members, unless Cluster API is still to remove them."""
        if status is None or status.has_surplus:
            return
        for machine, node in status.removing:
            if machine and names.REMOVING in machine.metadata.annotations:
                await self._capi.annotate(machine, dict.fromkeys(_marks(status)))
            if node and names.REMOVING in node.metadata.annotations:
                patch = {"metadata": {"annotations": {names.REMOVING: None}}, "spec": {"unschedulable": None}}
                await self._cluster.update(kinds.NODE, node, patch)


def _marks(status: NodeGroupStatus) -> tuple[str, str]:
    return status.group.own_key("delete-machine"), names.REMOVING


def _node_of_lease(claim: ResourceClaim) -> list[Key]:
    return [("", lease.node)] if (lease := lease_of(claim)) else []


def _keeps_its_node(pod: Pod) -> bool:
    return not pod.finished and (not pod.comes_with_node or pod.metadata.annotations.get(SAFE_TO_EVICT) == "false")


def _is_pool(status: NodeGroupStatus) -> bool:
    """Returns whether the provider chooses which instances go, whatever the Machines say. Then all must be free to."""
    return status.group.kind == "MachinePool"
