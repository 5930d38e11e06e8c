"""The client for a real API server.

kubernetes-asyncio supplies configuration, credentials and the TLS session. Bodies go through msgspec, which is far
faster than its models and can write the exact bytes that the server demands of a claim's opaque config.
"""

import contextlib
import dataclasses
import logging
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import msgspec
import yaml

from moorline_common.errors import RemoteError, SettingsError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_common.runtime.tasks import task_scope, yield_to_others
from moorline_kube import claim_edits
from moorline_kube.client import (
    INVALID,
    NOT_FOUND,
    ApiError,
    Change,
    Listing,
    api_error,
    binding,
    delete_options,
    guarded,
)
from moorline_kube.salvage import UNDECODABLE, decode_object, parsable
from moorline_model import kinds
from moorline_model.codec import Json, canonical, decode
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
W = TypeVar("W", "_Page", "_Event")
_JSON = "application/json"
_REQUEST = aiohttp.ClientTimeout(total=10)
_LIST = aiohttp.ClientTimeout(total=60)
_WATCH_SECONDS = 240
_WATCH = aiohttp.ClientTimeout(total=_WATCH_SECONDS + 30, sock_connect=10)
_THROTTLED, _THROTTLED_TRIES = 429, 3
_THROTTLED_BACKOFF = Backoff(first=0.5, longest=1)
_BUFFER_BYTES = 2 << 20
log = logging.getLogger(__name__)


class _ListMeta(msgspec.Struct):
    version: str = msgspec.field(name="resourceVersion", default="")
    resume: str = msgspec.field(name="continue", default="")


class _Page(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class _Version(msgspec.Struct):
    name: str = msgspec.field(name="groupVersion")


class _Group(msgspec.Struct):
    versions: tuple[_Version, ...] = ()


class _Resource(msgspec.Struct):
    name: str
    kind: str


class _Resources(msgspec.Struct):
    resources: tuple[_Resource, ...] = ()


class RestClient:
    def __init__(
        self, api: Any, session: aiohttp.ClientSession, kubeconfig: Path | None, slices_of: str | None, namespace: str
    ) -> None:
        self._api = api
        self._session = session
        self._kubeconfig = kubeconfig
        self._slices_of = slices_of
        self._namespace = namespace
        self._proxy = api.rest_client.proxy or _proxy_for(api.configuration.host)
        self._clock = Clock()
        """A server's throttling passes in real time, whichever clock the client's user runs on."""

    @staticmethod
    @contextlib.asynccontextmanager
    async def open(
        kubeconfig: Path | None, slices_of: str | None = None, namespace: str = ""
    ) -> AsyncIterator["RestClient"]:
        """Connects to the cluster of a kubeconfig, or with none as its pod's ServiceAccount.

        `slices_of` hides other nodes' slices, and `namespace` keeps lists and watches to that one.
        """
        from kubernetes_asyncio import client  # it takes a second to import, which a simulated cluster is spared

        settings = client.Configuration()
        try:
            await _load(kubeconfig, settings)
            api = client.ApiClient(settings)
        except (OSError, ValueError) as error:
            source = kubeconfig or "the pod's ServiceAccount (give --kubeconfig outside a cluster)"
            raise SettingsError(f"cannot use {source}: {error}") from None
        # Its own session looks for proxies and a .netrc on every request, which doubles what a request costs.
        connector = api.rest_client.pool_manager.connector
        async with (
            api,
            aiohttp.ClientSession(connector=connector, connector_owner=False, read_bufsize=_BUFFER_BYTES) as session,
        ):
            yield RestClient(api, session, kubeconfig, slices_of, namespace)

    async def served(self, kind: Kind[T]) -> Kind[T] | None:
        try:
            path = f"/apis/{urllib.parse.quote(kind.api_version.partition('/')[0], safe='')}"
            for version in decode(await self._send("GET", path), _Group).versions:  # the preferred one is first
                for each in decode(await self._send("GET", f"/apis/{version.name}"), _Resources).resources:
                    if each.kind == kind.name and "/" not in each.name:
                        return dataclasses.replace(kind, api_version=version.name, plural=each.name)
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
        return None

    async def list(self, kind: Kind[T], *, node: str = "") -> Listing[T]:
        """Lists page by page. The server makes the next page while this one is being read."""

        async def fetch(resume: str) -> _Page:
            query = {"limit": "1000"} | self._scope(kind, node) | ({"continue": resume} if resume else {})
            return _wrapper(await self._send("GET", self._all(kind), query=query, timeout=_LIST), _Page)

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

    async def watch(self, kind: Kind[T], version: str) -> AsyncIterator[Change[T]]:
        query = {
            "watch": "1",
            "resourceVersion": version,
            "allowWatchBookmarks": "1",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with self._response("GET", self._all(kind), None, query | self._scope(kind), _WATCH) as response:
            async for line in _lines(response.content):
                event = _wrapper(line, _Event)
                if event.type == "ERROR":
                    status = decode(event.object, _Status)
                    raise api_error(status.code, status.message)
                value = None if event.type == "BOOKMARK" else decode_object(kind, event.object)
                version = (value or decode(event.object, Object)).metadata.resource_version
                yield Change(value, event.type == "DELETED", version)

    async def get(self, kind: Kind[T], key: Key) -> T | None:
        try:
            return _object(kind, await self._send("GET", _path(kind, *key)))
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
            return _object(kind, await self._send("PATCH", path, patch))
        except ApiError as error:
            if not (kind is kinds.CLAIM and error.status == INVALID and claim_edits.can_apply(patch)):
                raise
        stored = await self._send("GET", _path(kind, *key), accept=claim_edits.MEDIA_TYPE)
        return _object(kind, await self._send("PUT", path, claim_edits.applied(stored, patch)))

    async def scale(self, kind: Kind[T], target: T, replicas: int) -> str:
        patch = guarded(target, {"spec": {"replicas": replicas}})
        return decode(
            await self._send("PATCH", f"{_path(kind, *target.key)}/scale", patch), Object
        ).metadata.resource_version

    async def bind(self, pod: Pod, node: str, annotations: dict[str, str] | None = None) -> None:
        await self._send("POST", f"{_path(kinds.POD, *pod.key)}/binding", binding(pod, node, annotations))

    async def delete(self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False) -> None:
        try:
            await self._send(
                "DELETE", _path(kind, *target.key), delete_options(target, unchanged=unchanged, force=force)
            )
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise

    async def read(self, path: str) -> bytes:
        """Returns what the server says of itself, as at `/version`. This is no part of KubeClient."""
        return await self._send("GET", path)

    def _all(self, kind: Kind[Any]) -> str:
        return _path(kind, self._namespace if kind.namespaced else "")

    def _scope(self, kind: Kind[Any], node: str = "") -> dict[str, str]:
        node = node or (self._slices_of or "" if kind is kinds.SLICE else "")
        return {"fieldSelector": f"spec.nodeName={node}"} if node else {}

    async def _send(
        self,
        method: str,
        path: str,
        body: Json | bytes | None = None,
        query: dict[str, str] | None = None,
        timeout: aiohttp.ClientTimeout = _REQUEST,
        accept: str = _JSON,
    ) -> bytes:
        async def attempt() -> bytes:
            async with self._response(method, path, body, query, timeout, accept) as response:
                return await response.read()

        return await retry_with_backoff(attempt, self._clock, _THROTTLED_BACKOFF, _is_throttled)

    @contextlib.asynccontextmanager
    async def _response(
        self,
        method: str,
        path: str,
        body: Json | bytes | None,
        query: dict[str, str] | None,
        timeout: aiohttp.ClientTimeout,
        accept: str = _JSON,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request, and yields its response if that is a success. A body of bytes is protobuf."""
        settings, transport = self._api.configuration, self._api.rest_client
        content = "application/merge-patch+json" if method == "PATCH" else _JSON
        headers = {"Content-Type": claim_edits.MEDIA_TYPE if isinstance(body, bytes) else content}
        headers |= {"User-Agent": "moorline", "Accept": accept, "Accept-Encoding": "identity"}
        headers |= {each["key"]: each["value"] for each in (await settings.auth_settings()).values() if each["value"]}
        try:
            async with self._session.request(
                method,
                settings.host + path,
                params=query,
                data=canonical(body) if isinstance(body, dict) else body,
                headers=headers,
                timeout=timeout,
                proxy=self._proxy,
                server_hostname=transport.server_hostname,
            ) as response:
                if response.status >= 300:
                    raise await self._failure(response)
                yield response
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Unavailable(f"API server {settings.host}: {error or 'no answer in time'}") from None

    async def _failure(self, response: aiohttp.ClientResponse) -> Exception:
        data = await response.read()
        try:
            message = decode(data, _Status).message
        except msgspec.DecodeError:
            message = data[:200].decode(errors="replace")
        if response.status == 401:  # the token may have been replaced, or a credential plugin may have a new one
            with contextlib.suppress(OSError, ValueError):
                await _load(self._kubeconfig, self._api.configuration)
        return Unavailable(f"API server: {message}") if response.status >= 500 else api_error(response.status, message)


def _is_throttled(error: RemoteError, failures: int) -> bool:
    return isinstance(error, ApiError) and error.status == _THROTTLED and failures < _THROTTLED_TRIES


async def _load(kubeconfig: Path | None, settings: Any) -> None:
    from kubernetes_asyncio import config

    try:
        if kubeconfig:
            await config.load_kube_config(str(kubeconfig), client_configuration=settings, persist_config=False)
        else:
            config.load_incluster_config(client_configuration=settings)
    except (config.ConfigException, yaml.YAMLError, TypeError) as error:
        raise ValueError(error) from None


def _proxy_for(server: str) -> str | None:
    url = urllib.parse.urlsplit(server)
    return None if urllib.request.proxy_bypass(url.hostname or "") else urllib.request.getproxies().get(url.scheme)


def _path(kind: Kind[Any], namespace: str = "", name: str = "") -> str:
    parts = [*(("namespaces", namespace) if namespace else ()), kind.plural, *((name,) if name else ())]
    root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
    return "/".join([root, *(urllib.parse.quote(part, safe="") for part in parts)])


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
