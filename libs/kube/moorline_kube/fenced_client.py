"""A client that writes only while its process leads."""

import builtins
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from typing import TypeVar

from moorline_kube.client import Change, KubeClient, Listing
from moorline_model import names
from moorline_model.codec import Json
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)


def fence() -> Json:
    """Returns a patch that only changes an object's `resourceVersion`, so that a delayed write to it is rejected."""
    return {"metadata": {"annotations": {names.FENCE: uuid.uuid4().hex}}}


class FencedClient:
    """A KubeClient that calls `check_lead` before each write. That raises Unavailable once the lead is lost."""

    def __init__(self, client: KubeClient, check_lead: Callable[[], None]) -> None:
        self._client = client
        self._check_lead = check_lead

    async def served(self, kind: Kind[T]) -> Kind[T] | None:
        return await self._client.served(kind)

    async def list(self, kind: Kind[T], *, node: str = "") -> Listing[T]:
        return await self._client.list(kind, node=node)

    def watch(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        return self._client.watch(kind, version)

    def missed(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        return self._client.missed(kind, version)

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        return await self._client.get(kind, key)

    async def create(self, kind: Kind[T], body: Json) -> T:
        self._check_lead()
        return await self._client.create(kind, body)

    async def update(self, kind: Kind[T], key: Key, patch: Json, *, status: bool = False) -> T:
        self._check_lead()
        return await self._client.update(kind, key, patch, status=status)

    async def apply(self, kind: Kind[T], body: Json, current: T | None) -> T:
        self._check_lead()
        return await self._client.apply(kind, body, current)

    async def contents(self, namespace: str) -> builtins.list[tuple[str, Object]]:
        return await self._client.contents(namespace)

    async def set_device_statuses(self, claim: ResourceClaim, statuses: Sequence[DeviceStatus]) -> ResourceClaim:
        self._check_lead()
        return await self._client.set_device_statuses(claim, statuses)

    async def scale(self, kind: Kind[T], target: T, replicas: int) -> str:
        self._check_lead()
        return await self._client.scale(kind, target, replicas)

    async def bind(self, pod: Pod, node: str, annotations: dict[str, str] | None = None) -> None:
        self._check_lead()
        await self._client.bind(pod, node, annotations)

    async def evict(self, pod: Pod) -> None:
        self._check_lead()
        await self._client.evict(pod)

    async def delete(
        self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False, foreground: bool = False
    ) -> None:
        self._check_lead()
        await self._client.delete(kind, target, unchanged=unchanged, force=force, foreground=foreground)
