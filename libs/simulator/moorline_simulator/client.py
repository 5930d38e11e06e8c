"""The KubeClient of a simulated cluster, whose API is in this process or, through the bus, in its agent's."""

import builtins
import dataclasses
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.messages import ApiCall, ApiResult
from moorline_kube.client import NOT_FOUND, Change, Listing, api_error, applied, binding, delete_options, guarded
from moorline_model import kinds
from moorline_model.codec import Json, convert, plain
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind
from moorline_simulator.apiserver import SimulatedApi

T = TypeVar("T", bound=Object)

_MOST_KEPT = 1000


class SimulatedClient:
    def __init__(self, api: Callable[[ApiCall], Awaitable[ApiResult]]) -> None:
        self._api = functools.partial(api, paged=False) if isinstance(api, SimulatedApi) else api
        self._written: dict[tuple[type[Object], str], Any] = {}
        """By type and version, what our own writes returned, so that a watch need not read it again."""

    @staticmethod
    def over(bus: Bus, cluster: str) -> "SimulatedClient":
        return SimulatedClient(lambda call: bus.call(subjects.SIMULATED_API, call, cluster))

    async def served(self, kind: Kind[T]) -> Kind[T] | None:
        """Every kind is served. Those named like Kubernetes' own cluster-scoped kinds have no namespace."""
        is_wide = kind.name.startswith("Cluster") or kind.name.endswith("Class")
        return dataclasses.replace(kind, namespaced=False) if is_wide and not kind.plural else kind

    async def list(self, kind: Kind[T], *, node: str = "") -> Listing[T]:
        """Lists page by page. Later pages may be newer, which a watch from the first page's version makes up for."""
        page = await self._call(ApiCall("list", kind.name, body={"node": node}))
        listing = Listing([convert(body, kind.type) for body in page.objects], page.version)
        while page.more:
            page = await self._call(ApiCall("list", kind.name, listing.objects[-1].key, {"node": node}))
            listing.objects.extend(convert(body, kind.type) for body in page.objects)
        return listing

    def watch(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        return self._changes(kind, version, wait=True)

    def missed(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        return self._changes(kind, version, wait=False)

    async def _changes(self, kind: Kind[T], version: str, *, wait: bool) -> AsyncIterator[Change[T]]:
        while True:
            page = await self._call(ApiCall("watch", kind.name, body={"after": version, "wait": wait}))
            if not (wait or page.objects):
                return
            for body, deleted in zip(page.objects, page.deleted, strict=True):
                version = body["metadata"]["resourceVersion"]
                value = self._written.pop((kind.type, version), None) or convert(body, kind.type)
                yield Change(value, deleted, version)

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        found = await self._call(ApiCall("get", kind.name, key), allow=NOT_FOUND)
        return convert(found.objects[0], kind.type) if found.objects else None

    async def create(self, kind: Kind[T], body: Json) -> T:
        return self._kept(kind, await self._call(ApiCall("create", kind.name, body=kind.body(body))))

    async def update(self, kind: Kind[T], key: Key, patch: Json, *, status: bool = False) -> T:
        result = await self._call(ApiCall("update-status" if status else "update", kind.name, key, patch))
        return self._kept(kind, result)

    async def apply(self, kind: Kind[T], body: Json, current: T | None) -> T:
        key = body["metadata"].get("namespace", ""), body["metadata"]["name"]
        return self._kept(kind, await self._call(ApiCall("apply", kind.name, key, applied(body, current))))

    async def contents(self, namespace: str) -> builtins.list[tuple[str, Object]]:
        found = await self._call(ApiCall("contents", "", (namespace, "")))
        return [(body["kind"], convert(body, Object)) for body in found.objects]

    async def set_device_statuses(self, claim: ResourceClaim, statuses: Sequence[DeviceStatus]) -> ResourceClaim:
        patch = guarded(claim, {"status": {"devices": plain(statuses)}})
        return await self.update(kinds.CLAIM, claim.key, patch, status=True)

    async def scale(self, kind: Kind[T], target: T, replicas: int) -> str:
        scaled = await self.update(kind, target.key, guarded(target, {"spec": {"replicas": replicas}}))
        return scaled.metadata.resource_version

    async def bind(self, pod: Pod, node: str, annotations: dict[str, str] | None = None) -> None:
        await self._call(ApiCall("bind", kinds.POD.name, pod.key, binding(pod, node, annotations)))

    async def evict(self, pod: Pod) -> None:
        """No controller keeps a simulated cluster's PodDisruptionBudgets, so none is asked."""
        await self.delete(kinds.POD, pod)

    async def delete(
        self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False, foreground: bool = False
    ) -> None:
        """What the object owns is always collected in the background."""
        options = delete_options(target, unchanged=unchanged, force=force)
        await self._call(ApiCall("delete", kind.name, target.key, options), allow=NOT_FOUND)

    def _kept(self, kind: Kind[T], result: ApiResult) -> T:
        if len(self._written) > _MOST_KEPT:
            self._written.clear()
        value = convert(result.objects[0], kind.type)
        self._written[kind.type, value.metadata.resource_version] = value
        return value

    async def _call(self, call: ApiCall, allow: int = 200) -> ApiResult:
        result = await self._api(call)
        if result.status not in (200, allow):
            raise api_error(result.status, result.message)
        return result
