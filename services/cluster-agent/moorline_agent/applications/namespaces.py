"""Makes the namespace that an applied object needs, and deletes a namespace of Moorline's once it holds nothing."""

import contextlib

from moorline_agent.cluster import Cluster
from moorline_agent.records.orders import OrderRecord
from moorline_common.errors import Conflict
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import FORBIDDEN, ApiError
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

_RBAC = "rbac.authorization.k8s.io"
_ROLE_BINDING = Kind("RoleBinding", f"{_RBAC}/v1", "rolebindings", True, Object)
_READER = "moorline-namespace-reader"
"""A ClusterRole that lists every kind. The agent may bind it to itself, but in no system namespace."""
_ALWAYS_THERE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt"), (_ROLE_BINDING.name, _READER)}
_BACKOFF = Backoff(first=1, longest=600)
_log = DecisionLog(__name__)


class Namespaces:
    def __init__(self, cluster: Cluster, record: OrderRecord, clock: Clock) -> None:
        self._cluster = cluster
        self._record = record
        self._locks: KeyedLock[str] = KeyedLock()
        self._looks: dict[str, int] = {}
        self._controller = Controller("the removal of namespace", self._reconcile, clock)

    async def run(self) -> None:
        for _, name in self._cluster.informer.of(kinds.NAMESPACE):
            self.check(name)
        await self._controller.run()

    async def ensure(self, name: str) -> None:
        async with self._locks.hold(name):
            if ("", name) not in self._cluster.informer.of(kinds.NAMESPACE):
                with contextlib.suppress(Conflict):
                    body = {"metadata": {"name": name, "labels": {names.APPLIED: "true"}}}
                    self._cluster.informer.put(
                        kinds.NAMESPACE,
                        await self._cluster.client.apply(kinds.NAMESPACE, kinds.NAMESPACE.body(body), None),
                    )

    def check(self, name: str) -> None:
        """Has the namespace deleted if it is Moorline's, and as soon as it is empty."""
        if self._ours(name):
            self._looks.pop(name, None)
            self._controller.add(name)

    def stays(self, name: str) -> bool:
        """Returns whether the cluster has the namespace, and is sure to keep it."""
        has_volumes = any(namespace == name for namespace, _ in self._cluster.informer.of(kinds.VOLUME_CLAIM))
        return ("", name) in self._cluster.informer.of(kinds.NAMESPACE) and (has_volumes or not self._ours(name))

    def _ours(self, name: str) -> kinds.Namespace | None:
        namespace = self._cluster.informer.of(kinds.NAMESPACE).get(("", name))
        is_ours = namespace and names.APPLIED in namespace.metadata.labels and not namespace.metadata.deletion_timestamp
        return namespace if is_ours else None

    def _is_needed(self, name: str) -> bool:
        live = self._record.live
        return Reference(objects.NAMESPACE, "", name) in live or any(reference.namespace == name for reference in live)

    async def _reconcile(self, name: str) -> Requeue | None:
        if not self._ours(name) or self._is_needed(name):
            self._looks.pop(name, None)
            return None
        if self.stays(name) or not await self._is_empty(name):
            self._looks[name] = self._looks.get(name, 0) + 1
            return Requeue(_BACKOFF.delay(self._looks[name]))
        async with self._locks.hold(name):
            if (namespace := self._ours(name)) and not self._is_needed(name):
                await self._cluster.client.delete(kinds.NAMESPACE, namespace)
                await self._cluster.refresh(kinds.NAMESPACE, namespace.key)
                _log.info("removed", object=f"Namespace/{name}", cluster=self._cluster.name)
        return None

    async def _is_empty(self, name: str) -> bool:
        try:
            contents = await self._cluster.client.contents(name)
        except ApiError as error:
            if error.status == FORBIDDEN:
                await self._bind_reader(name)
            raise
        return all(kind == kinds.EVENT.name or (kind, value.name) in _ALWAYS_THERE for kind, value in contents)

    async def _bind_reader(self, name: str) -> None:
        body = {
            "metadata": {"name": _READER, "namespace": name},
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": _READER},
            "subjects": [{"kind": "ServiceAccount", "name": names.AGENT, "namespace": self._cluster.config.namespace}],
        }
        with contextlib.suppress(Conflict):
            await self._cluster.client.create(_ROLE_BINDING, body)
