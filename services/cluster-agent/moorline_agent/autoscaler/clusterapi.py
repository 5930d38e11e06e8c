"""Watches the Cluster API objects that are about this cluster, wherever they are kept and in whichever version."""

import asyncio
import dataclasses
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from moorline_agent.config import AutoscalerConfig
from moorline_common.errors import Conflict, RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import ApiError, KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.clusterapi import DeviceTemplate, InfrastructureTemplate, Machine, NodeGroup
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, declared

T = TypeVar("T", bound=Object)

_REFRESH_SECONDS = 30
_RETRY_SECONDS = 2
_MOVED = "clusterctl.cluster.x-k8s.io/delete-for-move"
log = logging.getLogger(__name__)


class _TemplateRef(NamedTuple):
    api_group: str
    kind: str
    namespace: str
    name: str

    @staticmethod
    def of(group: NodeGroup) -> "_TemplateRef":
        reference = group.spec.template.spec.infrastructure_ref
        return _TemplateRef(reference.group, reference.kind, group.namespace, reference.name)


class ClusterApiWatcher:
    def __init__(
        self,
        client: KubeClient,
        config: AutoscalerConfig,
        cluster: str,
        on_node_destroyed: Callable[[str], None],
        clock: Clock,
    ) -> None:
        self._client = client
        self._config = config
        self._cluster = cluster
        self._on_node_destroyed = on_node_destroyed
        self._clock = clock
        self._informer = Informer(client, (), clock)
        self._served: dict[str, Kind[Any]] = {}
        self._templates: dict[_TemplateRef, InfrastructureTemplate | None] = {}
        self._new_group = asyncio.Event()
        self._eager_until = 0.0
        """Until then a missing template is looked for often, since it may be just behind its group."""
        self._listeners: list[Callable[[], None]] = []
        self._has_listed = False

    @property
    def is_loaded(self) -> bool:
        """Returns whether `declarations` has all the groups that there are."""
        groups = (group for group in self.sets() if not group.is_owned)
        return self._has_listed and all(_TemplateRef.of(group) in self._templates for group in groups)

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    async def run(self) -> None:
        """Watches, and starts afresh whenever one of the kinds is installed, removed or upgraded."""
        while True:
            served = await self._discover()
            informer = Informer(self._client, served.values(), self._clock)
            for kind in served.values():
                informer.listen(kind, self._on_object)
            async with task_scope() as tasks:
                tasks.create_task(informer.run())
                await informer.synced()
                self._informer = informer
                self._served = served
                self._has_listed = True
                self._announce_change()
                while _versions(await self._discover()) == _versions(served):
                    await self._read_templates(_REFRESH_SECONDS if len(served) > 1 else _RETRY_SECONDS)

    def all_groups(self) -> list[NodeGroup]:
        """Returns the groups of every cluster that the management cluster has, and their MachineSets."""
        return [group for kind in kinds.GROUPS for group in self._objects(kind)]

    def sets(self) -> list[NodeGroup]:
        """Returns this cluster's groups, and their MachineSets."""
        groups = self.all_groups()
        namespace, name = self._config.capi_cluster
        if not name and any(group.cluster_name == self._cluster for group in groups):
            name = self._cluster
        return [
            group
            for group in groups
            if namespace in ("", group.namespace)
            and name in ("", group.cluster_name)
            and (group.is_owned or self._config.selector.matches(group.metadata.labels))
        ]

    def machines(self) -> list[Machine]:
        return self._objects(kinds.MACHINE)

    def device_templates(self) -> list[DeviceTemplate]:
        return self._objects(kinds.DEVICE_TEMPLATE)

    def declarations(self, sets: list[NodeGroup]) -> Iterator[tuple[NodeGroup, NodeTemplate | UnusableGroup]]:
        """Yields each group with what it declares of its nodes, once its machine template has been looked for."""
        groups = [group for group in sets if not group.is_owned and not group.metadata.deletion_timestamp]
        clusters = sorted({f"{group.namespace}/{group.cluster_name}" for group in groups if group.cluster_name})
        devices = {template.key: template for template in self.device_templates()}
        owners = {cluster.key: cluster for cluster in self._objects(kinds.WORKLOAD_CLUSTER)}
        for group in groups:
            if len(clusters) > 1:
                problem = f"the groups are of several clusters ({', '.join(clusters[:5])})"
                yield group, UnusableGroup(group.id, f"{problem}: give the agent --capi-cluster")
            elif (reference := _TemplateRef.of(group)) in self._templates:
                owner = owners.get((group.namespace, group.cluster_name))
                yield group, declared(group, self._templates[reference], devices.get(group.key), owner)

    async def scale(self, group: NodeGroup, replicas: int) -> None:
        """Sets the replicas. Unless `group` is the current version, it reads that and raises Conflict."""
        kind = self._served[group.kind]
        informer = self._informer
        try:
            version = await self._client.scale(kind, group, replicas)
        except Conflict:
            if current := await self._client.get(kind, group.key):
                informer.put(kind, current)
            raise
        metadata = replace(group.metadata, resource_version=version)
        informer.put(kind, replace(group, metadata=metadata, spec=replace(group.spec, replicas=replicas)))

    async def annotate(self, machine: Machine, annotations: dict[str, str | None]) -> None:
        kind = self._served[kinds.MACHINE.name]
        patch = guarded(machine, {"metadata": {"annotations": annotations}})
        self._informer.put(kind, await self._client.update(kind, machine.key, patch))

    async def set_status(self, template: DeviceTemplate, status: Json) -> None:
        kind = self._served[kinds.DEVICE_TEMPLATE.name]
        patch = guarded(template, {"status": status})
        self._informer.put(kind, await self._client.update(kind, template.key, patch, status=True))

    def _objects(self, kind: Kind[T]) -> list[T]:
        return list(self._informer.of(self._served[kind.name]).values()) if kind.name in self._served else []

    def _on_object(self, old: Object | None, new: Object | None) -> None:
        if isinstance(new, NodeGroup) and _TemplateRef.of(new) not in self._templates:
            self._eager_until = self._clock.monotonic() + _REFRESH_SECONDS
            self._new_group.set()
        if isinstance(old, Machine) and new is None and _MOVED not in old.metadata.annotations:
            clusters = {(group.namespace, group.cluster_name) for group in self.sets()}
            if clusters == {(old.namespace, old.spec.cluster_name)}:
                self._on_node_destroyed(old.status.node_ref.name)
        self._announce_change()

    def _announce_change(self) -> None:
        for listener in self._listeners:
            listener()

    async def _discover(self) -> dict[str, Kind[Any]]:
        """Returns by name those of the kinds that the management cluster serves."""
        version = f"{self._config.api_group}/v1beta2"
        own = (*kinds.GROUPS, kinds.MACHINE, kinds.WORKLOAD_CLUSTER)
        wanted: list[Kind[Any]] = [dataclasses.replace(kind, api_version=version) for kind in own]

        async def attempt() -> dict[str, Kind[Any]]:
            found = [await self._client.served(kind) for kind in (*wanted, kinds.DEVICE_TEMPLATE)]
            return {kind.name: kind for kind in found if kind and await self._may_watch(kind)}

        def warn(error: RemoteError, _failures: int) -> bool:
            log.warning("cannot look for Cluster API: %s", error)
            return True

        return await retry_with_backoff(attempt, self._clock, Backoff(_RETRY_SECONDS, _RETRY_SECONDS), warn)

    async def _may_watch(self, kind: Kind[Any]) -> bool:
        """Groups are scaled even without the right to read Clusters, which only say when not to."""
        if kind.name != kinds.WORKLOAD_CLUSTER.name or kind.name in self._served:
            return True
        try:
            await self._client.list(kind)
        except ApiError as error:
            log.warning("cannot read Cluster API's Clusters, so a paused one is scaled too: %s", error)
            return False
        return True

    async def _read_templates(self, seconds: float) -> None:
        """Reads every group's template, and for `seconds` those of new groups. They are of too many kinds to watch."""
        until = self._clock.monotonic() + seconds
        read: set[_TemplateRef] = set()
        while (left := until - self._clock.monotonic()) > 0:
            for reference in set(map(_TemplateRef.of, self.sets())) - read:
                read.add(reference)
                self._templates[reference] = await self._read_template(reference)
                self._announce_change()
            is_eager = self._clock.monotonic() < self._eager_until
            missing = {reference for reference in read if is_eager and self._templates[reference] is None}
            await self._clock.wait_for(self._new_group, min(left, _RETRY_SECONDS) if missing else left)
            if self._clock.monotonic() < until:
                read -= missing
        self._templates = {reference: value for reference, value in self._templates.items() if reference in read}

    async def _read_template(self, reference: _TemplateRef) -> InfrastructureTemplate | None:
        key = reference.namespace, reference.name
        try:
            wanted = Kind(reference.kind, f"{reference.api_group}/v1", "", True, InfrastructureTemplate)
            kind = await self._client.served(wanted) if reference.kind and reference.name else None
            return await self._client.get(kind, key) if kind else None
        except (RemoteError, ValueError) as error:
            if reference not in self._templates:
                log.warning("cannot read %s %s, so only annotations count: %s", reference.kind, "/".join(key), error)
            return self._templates.get(reference)


def _versions(served: dict[str, Kind[Any]]) -> dict[str, str]:
    return {name: kind.api_version for name, kind in served.items()}
