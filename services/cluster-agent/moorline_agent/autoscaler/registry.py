"""Works out every node group's status, and keeps what must outlive the agent in a ConfigMap for each group."""

import asyncio
import contextlib
import logging

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.node_group import NodeGroupCheckpoint, NodeGroupStatus, assess
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_agent.records.config_maps import put_config_map
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.codec import decode, digest, encode
from moorline_model.k8s.clusterapi import NodeGroup
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.kinds import ConfigMap
from moorline_model.node_groups.members import members_of, rolling_out
from moorline_model.node_groups.observed_template import ObservedNode

_FILE = "group.json"
log = logging.getLogger(__name__)


class NodeGroupRegistry:
    """Its methods can fail as a call to the cluster does. Hold `lock` from a `refresh` until its writes are done."""

    def __init__(self, cluster: Cluster, capi: ClusterApiWatcher, config: AutoscalerConfig, clock: Clock) -> None:
        self.lock = asyncio.Lock()
        self.latest: dict[str, NodeGroupStatus] = {}
        self._cluster = cluster
        self._capi = capi
        self._config = config
        self._clock = clock
        self._stored: dict[str, tuple[ConfigMap | None, NodeGroupCheckpoint]] = {}

    async def refresh(self) -> dict[str, NodeGroupStatus]:
        """Returns each group's status as it is now, and stores the checkpoints that have changed."""
        sets = self._capi.sets()
        declarations = list(self._capi.declarations(sets))
        checkpoints = {group.id: await self._load(group) for group, _ in declarations}
        members = members_of(sets, self._capi.machines(), self._cluster.informer.of(kinds.NODE).values())
        statuses = {}
        for group, declared in declarations:
            status = NodeGroupStatus(
                group=group,
                template=declared,
                members=members[group.id],
                checkpoint=checkpoints[group.id],
                now=self._clock.time(),
                rolling_out=rolling_out(group, sets),
            )
            statuses[group.id] = assess(status, self._observe, self._config)
        for name, status in statuses.items():
            await self.store(name, status.checkpoint)
            _measure(checkpoints[name], status)
        for name in self._stored.keys() - {group.id for group in sets}:
            record, _ = self._stored.pop(name)
            if record:
                with contextlib.suppress(RemoteError):
                    await self._cluster.client.delete(kinds.CONFIG_MAP, record)
        self.latest = statuses
        return statuses

    async def store(self, group: str, checkpoint: NodeGroupCheckpoint) -> None:
        record, before = self._stored[group]
        if checkpoint == before:
            return
        data = {"group": group, _FILE: encode(checkpoint).decode()}
        del self._stored[group]  # so that it is read again if the write fails
        record = await put_config_map(self._cluster.client, self._key(group), data, record)
        self._stored[group] = record, checkpoint

    async def _load(self, group: NodeGroup) -> NodeGroupCheckpoint:
        fresh = NodeGroupCheckpoint(group.uid)
        if group.id not in self._stored:
            record = await self._cluster.client.get(kinds.CONFIG_MAP, self._key(group.id))
            try:
                checkpoint = decode(record.data[_FILE], NodeGroupCheckpoint) if record else fresh
            except (KeyError, ValueError) as error:
                log.warning("starting afresh with %s, whose record cannot be read: %s", group.id, error)
                checkpoint = fresh
            self._stored[group.id] = record, checkpoint
        _, checkpoint = self._stored[group.id]
        return checkpoint if checkpoint.uid == group.uid else fresh

    def _key(self, group: str) -> Key:
        return self._cluster.config.namespace, f"moorline-group-{digest(group)[:16]}"

    def _observe(self, node: Node) -> ObservedNode:
        return ObservedNode.of(node, self._cluster.state.inventory.slices_on(node.name))


def _measure(before: NodeGroupCheckpoint, status: NodeGroupStatus) -> None:
    after = status.checkpoint
    if after.failures > before.failures:
        log.warning("backing off from %s: %s", status.group.id, after.failure)
        metrics.SCALINGS.labels("timeout").inc()
    elif before.overdue_from is not None and after.overdue_from is None and not after.failures:
        requested_at = before.overdue_from + status.provision_seconds
        metrics.SCALE_UP.labels("provision").observe(max(0, status.now - requested_at))
