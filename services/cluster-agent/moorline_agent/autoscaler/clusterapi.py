"""Watches the Cluster API objects that are about this cluster, wherever they are kept and in whichever version."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from moorline_agent.config import AutoscalerConfig
from moorline_common.runtime.tasks import nudged, task_scope
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError, KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.k8s.clusterapi import InfrastructureTemplate, Machine, NodeGroup
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, declared

T = TypeVar("T", bound=Object)

_REFRESH_SECONDS = 30
_RETRY_SECONDS = 2
_MOVED = "clusterctl.cluster.x-k8s.io/delete-for-move"
log = logging.getLogger(__name__)


def _reference(group: NodeGroup) -> tuple[str, str, str, str]:
    reference = group.spec.template.spec.infrastructure_ref
    return reference.group, reference.kind, group.namespace, reference.name


class ClusterApiWatcher:
    def __init__(self, client: KubeClient, config: AutoscalerConfig, cluster: str) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.on_destroyed: Callable[[Machine], None] = lambda _: None
        self._client, self._config, self._cluster = client, config, cluster
        self._informer = Informer(client, ())
        self._served: dict[str, Kind[Any]] = {}
        self._infrastructure: dict[tuple[str, str, str, str], InfrastructureTemplate | None] = {}
        self._stale, self._eager_until = asyncio.Event(), 0.0

    async def run(self) -> None:
        """Starts afresh whenever one of the kinds is installed, removed or upgraded."""
        while True:
            served = await self._discover()
            informer = Informer(self._client, served.values())
            for kind in served.values():
                informer.listen(kind, self._changed)
            async with task_scope() as tasks:
                tasks.create_task(informer.run())
                await informer.filled()
                self._informer, self._served = informer, served
                while _versions(await self._discover()) == _versions(served):
                    await self._read_infrastructure(_REFRESH_SECONDS if len(served) > 1 else _RETRY_SECONDS)

    def sets(self) -> list[NodeGroup]:
        """This cluster's groups, and their MachineSets."""
        every = [each for kind in kinds.GROUPS for each in self._objects(kind)]
        namespace, name = self._config.capi_cluster
        if not name and any(each.cluster_name == self._cluster for each in every):
            name = self._cluster
        return [
            each
            for each in every
            if namespace in ("", each.namespace)
            and name in ("", each.cluster_name)
            and (each.is_owned or self._config.selector.matches(each.metadata.labels))
        ]

    def machines(self) -> list[Machine]:
        return self._objects(kinds.MACHINE)

    def declarations(self, sets: list[NodeGroup]) -> Iterator[tuple[NodeGroup, NodeTemplate | UnusableGroup]]:
        """A group whose infrastructure template has not been looked for yet is left out."""
        groups = [each for each in sets if not each.is_owned and not each.metadata.deletion_timestamp]
        clusters = sorted({f"{each.namespace}/{each.cluster_name}" for each in groups if each.cluster_name})
        devices = {each.key: each for each in self._objects(kinds.DEVICE_TEMPLATE)}
        for group in groups:
            if len(clusters) > 1:
                problem = (
                    f"the groups are of several clusters ({', '.join(clusters[:5])}): give the agent --capi-cluster"
                )
                yield group, UnusableGroup(group.id, problem)
            elif _reference(group) in self._infrastructure:
                yield group, declared(group, self._infrastructure[_reference(group)], devices.get(group.key))

    async def scale(self, group: NodeGroup, replicas: int) -> None:
        """Fails with CONFLICT unless `group` is the current version, and then knows the current one."""
        kind, informer = self._served[group.kind], self._informer
        try:
            version = await self._client.scale(kind, group, replicas)
        except ApiError as error:
            if error.status == CONFLICT and (current := await self._client.get(kind, group.key)):
                informer.put(kind, current)
            raise
        metadata, spec = replace(group.metadata, resource_version=version), replace(group.spec, replicas=replicas)
        informer.put(kind, replace(group, metadata=metadata, spec=spec))

    async def annotate(self, machine: Machine, annotations: dict[str, str | None]) -> None:
        kind, informer = self._served[kinds.MACHINE.name], self._informer
        patch = guarded(machine, {"metadata": {"annotations": annotations}})
        informer.put(kind, await self._client.update(kind, machine.key, patch))

    def _objects(self, kind: Kind[T]) -> list[T]:
        return list(self._informer.of(self._served[kind.name]).values()) if kind.name in self._served else []

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(new, NodeGroup) and _reference(new) not in self._infrastructure:
            self._eager_until = time.monotonic() + _REFRESH_SECONDS  # its template may be just behind it
            self._stale.set()
        if isinstance(old, Machine) and new is None and _MOVED not in old.metadata.annotations:
            clusters = {(each.namespace, each.cluster_name) for each in self.sets()}
            if clusters == {(old.namespace, old.spec.cluster_name)}:
                self.on_destroyed(old)
        self.on_change()

    async def _discover(self) -> dict[str, Kind[Any]]:
        version = f"{self._config.api_group}/v1beta2"
        wanted: list[Kind[Any]] = [dataclasses.replace(k, api_version=version) for k in (*kinds.GROUPS, kinds.MACHINE)]
        while True:
            try:
                found = [await self._client.served(kind) for kind in (*wanted, kinds.DEVICE_TEMPLATE)]
                return {kind.name: kind for kind in found if kind}
            except API_ERRORS as error:
                log.warning("cannot look for Cluster API: %s", error)
                await asyncio.sleep(_RETRY_SECONDS)

    async def _read_infrastructure(self, seconds: float) -> None:
        """Reads every group's template, and for `seconds` those of new groups. They are of too many kinds to watch."""
        until, read = time.monotonic() + seconds, set[tuple[str, str, str, str]]()
        while (left := until - time.monotonic()) > 0:
            for reference in {_reference(each) for each in self.sets()} - read:
                read.add(reference)
                self._infrastructure[reference] = await self._template(reference)
                self.on_change()
            lacking = (
                {key for key in read if self._infrastructure[key] is None}
                if time.monotonic() < self._eager_until
                else set()
            )
            await nudged(self._stale, min(left, _RETRY_SECONDS) if lacking else left)
            read -= lacking if time.monotonic() < until else set()
        self._infrastructure = {key: value for key, value in self._infrastructure.items() if key in read}

    async def _template(self, reference: tuple[str, str, str, str]) -> InfrastructureTemplate | None:
        group, name, *key = reference
        try:
            wanted = Kind(name, f"{group}/v1", "", True, InfrastructureTemplate)
            kind = await self._client.served(wanted) if name and key[1] else None
            return await self._client.get(kind, (key[0], key[1])) if kind else None
        except (*API_ERRORS, ValueError) as error:
            if reference not in self._infrastructure:
                log.warning("cannot read %s %s, so only annotations count: %s", name, "/".join(key), error)
            return self._infrastructure.get(reference)


def _versions(served: dict[str, Kind[Any]]) -> dict[str, str]:
    return {name: kind.api_version for name, kind in served.items()}
