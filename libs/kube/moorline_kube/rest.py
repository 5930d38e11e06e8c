"""The client for a real API server.

Bodies go through msgspec, which is far faster than kubernetes-asyncio's models and can write the exact bytes that the
server demands of a claim's opaque config.
"""

import builtins
import contextlib
import dataclasses
import urllib.parse
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec

from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope, yield_to_others
from moorline_kube import claim_edits
from moorline_kube.client import (
    CONFLICT,
    FIELD_MANAGER,
    INVALID,
    NOT_FOUND,
    ApiError,
    Change,
    Listing,
    api_error,
    applied,
    binding,
    delete_options,
    guarded,
)
from moorline_kube.connection import Connection, Request, Status
from moorline_kube.salvage import UNDECODABLE, decode_object, parsable
from moorline_model import kinds
from moorline_model.codec import Json, canonical, decode
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
W = TypeVar("W", "_Page", "_Event")
_MANAGED = {"fieldManager": FIELD_MANAGER}
_SLOW = aiohttp.ClientTimeout(total=60)
"""For lists, evictions and large writes. An idle API server takes several seconds to store a full IPPool."""
_LARGE_BYTES = 64 << 10
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_WATCH_SECONDS = 240
_SHORTEST_WATCH_SECONDS = 1
_WATCH = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10)


class _ListMeta(msgspec.Struct):
    version: str = msgspec.field(name="resourceVersion", default="")
    resume: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Version(msgspec.Struct):
    name: str = msgspec.field(name="groupVersion")


class _Group(msgspec.Struct):
    versions: tuple[_Version, ...] = ()


class _Groups(msgspec.Struct):
    groups: tuple[_Group, ...] = ()


class _Resource(msgspec.Struct):
    name: str
    kind: str
    namespaced: bool = False
    verbs: tuple[str, ...] = ()


class _Resources(msgspec.Struct):
    resources: tuple[_Resource, ...] = ()


class RestClient:
    def __init__(self, connection: Connection, slices_of: str | None, namespace: str) -> None:
        self.server = connection.server
        self._connection = connection
        self._slices_of = slices_of
        self._namespace = namespace

    @staticmethod
    @contextlib.asynccontextmanager
    async def open(
        kubeconfig: Path | None, slices_of: str | None = None, namespace: str = ""
    ) -> AsyncIterator["RestClient"]:
        """Connects to the cluster of a kubeconfig, or with none as its pod's ServiceAccount.

        `slices_of` hides other nodes' slices, and `namespace` keeps lists and watches to that one.
        """
        # A server's throttling passes in real time, whichever clock the client's user runs on.
        async with Connection.open(kubeconfig, Clock()) as connection:
            yield RestClient(connection, slices_of, namespace)

    async def served(self, kind: Kind[T]) -> Kind[T] | None:
        try:
            versions: Sequence[_Version] = [_Version("v1")]
            if group := urllib.parse.quote(kind.api_version.rpartition("/")[0], safe=""):
                versions = decode(await self.read(f"/apis/{group}"), _Group).versions
            for version in versions:  # the preferred one is first
                for each in decode(await self.read(_root(version.name)), _Resources).resources:
                    if each.kind == kind.name and "/" not in each.name:
                        return dataclasses.replace(
                            kind, api_version=version.name, plural=each.name, namespaced=each.namespaced
                        )
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        return None

    async def list(self, kind: Kind[T], *, node: str = "") -> Listing[T]:
        """Lists page by page. The server makes the next page while this one is being read."""

        async def fetch(resume: str) -> _Page:
            query = {"limit": "1000"} | self._scope(kind, node) | ({"continue": resume} if resume else {})
            return _wrapper(await self._connection.send(Request("GET", self._all(kind), query, timeout=_SLOW)), _Page)

        objects, page = [], await fetch("")
        async with task_scope() as tasks:
            while True:
                following = tasks.create_task(fetch(page.metadata.resume)) if page.metadata.resume else None
                for number, item in enumerate(page.items or ()):
                    if value := decode_object(kind, item):
                        objects.append(value)
                    if following and number % 50 == 0:
                        await yield_to_others()
                if following is None:
                    return Listing(objects, page.metadata.version)
                page = await following
        raise AssertionError

    def watch(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        return self._watch(kind, version, _WATCH_SECONDS)

    async def missed(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        """Watches up to the version of a consistent read. A kind that is at rest never gets there.

        So it also ends after a short watch without a change, since the server begins a watch with all that it has.
        """
        request = Request("GET", self._all(kind), {"limit": "1"}, accept=_ONLY_METADATA)
        present = int(_wrapper(await self._connection.send(request), _Page).metadata.version)
        while int(before := version) < present:
            async with contextlib.aclosing(self._watch(kind, version, _SHORTEST_WATCH_SECONDS)) as changes:
                async for change in changes:
                    yield change
                    if int(version := change.version) >= present:
                        return
            if version == before:
                return

    async def _watch(self, kind: Kind[T], version: str, seconds: int) -> AsyncGenerator[Change[T], None]:
        query = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds)}
        request = Request("GET", self._all(kind), query | self._scope(kind), timeout=_WATCH)
        async with self._connection.response(request) as response:
            async for line in _lines(response.content):
                event = _wrapper(line, _Event)
                if event.type == "ERROR":
                    status = decode(event.object, Status)
                    raise api_error(status.code, status.message)
                value = None if event.type == "BOOKMARK" else decode_object(kind, event.object)
                version = (value or decode(event.object, Object)).metadata.resource_version
                yield Change(value, event.type == "DELETED", version)

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        try:
            return _object(kind, await self.read(_path(kind, *key)))
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
            return None

    async def create(self, kind: Kind[T], body: Json) -> T:
        path = _path(kind, body["metadata"].get("namespace", ""))
        return _object(kind, await self._send("POST", path, kind.body(body), {"fieldValidation": "Strict"}))

    async def update(self, kind: Kind[T], key: Key, patch: Json, *, status: bool = False) -> T:
        path = _path(kind, *key) + ("/status" if status else "")
        try:
            return _object(kind, await self._send("PATCH", path, patch, _MANAGED))
        except ApiError as error:
            if not (kind is kinds.CLAIM and error.status == INVALID and claim_edits.can_apply(patch)):
                raise
        protobuf = claim_edits.MEDIA_TYPE
        stored = await self._connection.send(Request("GET", _path(kind, *key), accept=protobuf))
        edited = claim_edits.applied(stored, patch)
        return _object(kind, await self._connection.send(Request("PUT", path, _MANAGED, edited, protobuf)))

    async def apply(self, kind: Kind[T], body: Json, current: T | None) -> T:
        path = _path(kind, body["metadata"].get("namespace", ""), body["metadata"]["name"])
        query = _MANAGED | {"force": "true", "fieldValidation": "Strict"}
        request = Request("PATCH", path, query, canonical(applied(body, current)), "application/apply-patch+yaml")
        return _object(kind, await self._connection.send(request._replace(timeout=_SLOW)))

    async def contents(self, namespace: str) -> builtins.list[tuple[str, Object]]:
        groups = decode(await self.read("/apis"), _Groups).groups
        found = []
        for version in ("v1", *(group.versions[0].name for group in groups)):
            for resource in decode(await self.read(_root(version)), _Resources).resources:
                if resource.namespaced and {"list", "delete"} <= set(resource.verbs):
                    kind = Kind(resource.kind, version, resource.name, True, Object)
                    request = Request("GET", _path(kind, namespace), {"limit": "5"}, accept=_ONLY_METADATA)
                    items = _wrapper(await self._connection.send(request), _Page).items or ()
                    found += [(kind.name, _object(kind, bytes(item))) for item in items]
        return found

    async def set_device_statuses(self, claim: ResourceClaim, statuses: Sequence[DeviceStatus]) -> ResourceClaim:
        """Sends a JSON patch. A merge patch would rewrite other drivers' entries, for which Moorline has no right."""
        old = claim.status.devices
        operations: list[Json] = [
            {"op": "replace", "path": "/metadata/resourceVersion", "value": claim.metadata.resource_version}
        ]
        for index, status in enumerate(statuses):
            if index >= len(old) or status != old[index]:
                verb = "replace" if index < len(old) else "add"
                operations.append({"op": verb, "path": f"/status/devices/{index}", "value": status})
        path = f"{_path(kinds.CLAIM, *claim.key)}/status"
        request = Request("PATCH", path, _MANAGED, canonical(operations), "application/json-patch+json")
        return _object(kinds.CLAIM, await self._connection.send(request))

    async def scale(self, kind: Kind[T], target: T, replicas: int) -> str:
        patch = guarded(target, {"spec": {"replicas": replicas}})
        return decode(
            await self._send("PATCH", f"{_path(kind, *target.key)}/scale", patch), Object
        ).metadata.resource_version

    async def bind(self, pod: Pod, node: str, annotations: dict[str, str] | None = None) -> None:
        await self._send("POST", f"{_path(kinds.POD, *pod.key)}/binding", binding(pod, node, annotations), _MANAGED)

    async def evict(self, pod: Pod) -> None:
        """Reads the pod first, because the API server retries for ten seconds before it refuses to evict a namesake."""
        current = await self.get(kinds.POD, pod.key)
        if current and current.uid != pod.uid:
            raise api_error(CONFLICT, f"pod {pod.name} has been replaced by another of its name")
        options = delete_options(pod, unchanged=False, force=False)
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options}
        path = f"{_path(kinds.POD, *pod.key)}/eviction"
        await self._connection.send(Request("POST", path, body=canonical(body), timeout=_SLOW))

    async def delete(
        self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False, foreground: bool = False
    ) -> None:
        options = delete_options(target, unchanged=unchanged, force=force, foreground=foreground)
        try:
            await self._send("DELETE", _path(kind, *target.key), options)
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise

    async def read(self, path: str) -> bytes:
        """Returns what the server says of itself, as at `/version`. This is no part of KubeClient."""
        return await self._connection.send(Request("GET", path))

    async def dry_run(self, kind: Kind[T], key: Key, body: Json, subresource: str = "") -> bytes:
        """Has the server admit a new object, or a write to its subresource, and store nothing."""
        path = f"{_path(kind, *key)}/{subresource}" if subresource else _path(kind, key[0])
        return await self._send("POST", path, body, {"dryRun": "All"})

    def _all(self, kind: Kind[Any]) -> str:
        return _path(kind, self._namespace if kind.namespaced else "")

    def _scope(self, kind: Kind[Any], node: str = "") -> dict[str, str]:
        node = node or (self._slices_of or "" if kind is kinds.SLICE else "")
        labels = {"labelSelector": kind.selector} if kind.selector else {}
        return labels | ({"fieldSelector": f"spec.nodeName={node}"} if node else {})

    async def _send(self, method: str, path: str, body: Json, query: dict[str, str] | None = None) -> bytes:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        encoded = canonical(body)
        request = Request(method, path, query, encoded, content_type)
        return await self._connection.send(request._replace(timeout=_SLOW) if len(encoded) > _LARGE_BYTES else request)


def _root(api_version: str) -> str:
    return "/api/v1" if api_version == "v1" else f"/apis/{api_version}"


def _path(kind: Kind[Any], namespace: str = "", name: str = "") -> str:
    parts = [*(("namespaces", namespace) if namespace else ()), kind.plural, *((name,) if name else ())]
    return "/".join([_root(kind.api_version), *(urllib.parse.quote(part, safe="") for part in parts)])


async def _lines(stream: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """Yields whole lines, however long: the API server writes some characters as six bytes."""
    begun: list[bytes] = []
    async for chunk in stream.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)


def _wrapper(data: bytes, kind: type[W]) -> W:
    """Decodes a page or an event, whatever is in its objects."""
    try:
        return decode(data, kind)
    except UNDECODABLE:
        return decode(parsable(data), kind)


def _object(kind: Kind[T], data: bytes) -> T:
    if (value := decode_object(kind, data)) is None:
        raise Unavailable(f"the API server's {kind.name} cannot be read")
    return value
