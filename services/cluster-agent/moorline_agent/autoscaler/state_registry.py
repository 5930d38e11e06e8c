"""Finds every group's standing, and keeps what must outlive the agent in a ConfigMap for each group."""

import asyncio
import contextlib
import logging
import time

from moorline_agent import metrics
from moorline_agent.autoscaler.clusterapi import ClusterApiWatcher
from moorline_agent.autoscaler.node_group import NodeGroupCheckpoint, NodeGroupStatus, assess
from moorline_agent.cluster import Cluster
from moorline_agent.config import AutoscalerConfig
from moorline_kube.client import API_ERRORS, guarded
from moorline_model import kinds
from moorline_model.codec import decode, digest, encode
from moorline_model.k8s.clusterapi import NodeGroup
from moorline_model.k8s.nodes import Node
from moorline_model.kinds import ConfigMap
from moorline_model.node_groups.members import members_of, rolling_out
from moorline_model.node_groups.observed_template import ObservedNode

_FILE = "group.json"
log = logging.getLogger(__name__)


class NodeGroupRegistry:
    """Its methods can fail as a call to the cluster does. Hold `turn` from a survey until its writes are done."""

    def __init__(self, cluster: Cluster, management: ClusterApiWatcher, config: AutoscalerConfig) -> None:
        self.turn = asyncio.Lock()
        self.latest: dict[str, NodeGroupStatus] = {}
        self._cluster, self._management, self._config = cluster, management, config
        self._stored: dict[str, tuple[ConfigMap | None, NodeGroupCheckpoint]] = {}

    async def survey(self) -> dict[str, NodeGroupStatus]:
        sets = self._management.sets()
        declarations = list(self._management.declarations(sets))
        memories = {group.id: await self._recall(group) for group, _ in declarations}
        members = members_of(sets, self._management.machines(), self._cluster.informer.of(kinds.NODE).values())
        now, standings = time.time(), {}
        for group, declared in declarations:
            first = NodeGroupStatus(
                group, declared, members[group.id], memories[group.id], now, rolling_out(group, sets)
            )
            standings[group.id] = assess(first, self._host, self._config)
        for name, standing in standings.items():
            await self.remember(name, standing.memory)
            _note(memories[name], standing)
        for name in self._stored.keys() - {each.id for each in sets}:
            if record := self._stored.pop(name)[0]:
                with contextlib.suppress(*API_ERRORS):
                    await self._cluster.delete(kinds.CONFIG_MAP, record)
        self.latest = standings
        return standings

    async def remember(self, group: str, memory: NodeGroupCheckpoint) -> None:
        record, before = self._stored[group]
        if memory == before:
            return
        client, (namespace, name) = self._cluster.client, self._key(group)
        body = {
            "metadata": {"namespace": namespace, "name": name},
            "data": {"group": group, _FILE: encode(memory).decode()},
        }
        del self._stored[group]  # so that it is read again if the write fails
        self._cluster.check_lead()
        if record:
            record = await client.update(kinds.CONFIG_MAP, record.key, guarded(record, body))
        else:
            record = await client.create(kinds.CONFIG_MAP, body)
        self._stored[group] = record, memory

    async def _recall(self, group: NodeGroup) -> NodeGroupCheckpoint:
        if group.id not in self._stored:
            record = await self._cluster.client.get(kinds.CONFIG_MAP, self._key(group.id))
            self._stored[group.id] = record, NodeGroupCheckpoint(group.uid)
            try:
                self._stored[group.id] = (
                    record,
                    decode(record.data[_FILE], NodeGroupCheckpoint) if record else NodeGroupCheckpoint(group.uid),
                )
            except (KeyError, ValueError) as error:
                log.warning("starting afresh with %s, whose record cannot be read: %s", group.id, error)
        memory = self._stored[group.id][1]
        return memory if memory.uid == group.uid else NodeGroupCheckpoint(group.uid)

    def _key(self, group: str) -> tuple[str, str]:
        return self._cluster.config.namespace, f"moorline-group-{digest(group)[:16]}"

    def _host(self, node: Node) -> ObservedNode:
        return ObservedNode.of(node, self._cluster.state.inventory.slices_on(node.name))


def _note(before: NodeGroupCheckpoint, standing: NodeGroupStatus) -> None:
    after = standing.memory
    if after.failures > before.failures:
        log.warning("backing off from %s: %s", standing.group.id, after.failure)
        metrics.SCALINGS.labels("timeout").inc()
    elif before.judged is not None and after.judged is None and not after.failures:
        metrics.SCALE_UP.labels("provision").observe(max(0, standing.now - before.judged - standing.patience))
