"""HTTP to a real API server: credentials, TLS, proxies, and the server's requests to slow down.

kubernetes-asyncio supplies configuration, credentials and the connection pool.
"""

import contextlib
import itertools
import ssl
import urllib.parse
import urllib.request
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
import msgspec
import yaml

from moorline_common.errors import SettingsError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_kube.client import THROTTLED, api_error
from moorline_model.codec import decode

JSON = "application/json"
_UNAUTHORIZED = 401
_THROTTLED_BACKOFF = Backoff(first=0.5, longest=4)
_MOST_THROTTLED_SECONDS = 30
_RELOAD_SECONDS = 1
"""A credential plugin is run at most this often."""
_BUFFER_BYTES = 2 << 20


class Status(msgspec.Struct):
    code: int = 500
    message: str = ""


class Request(NamedTuple):
    method: str
    path: str
    query: dict[str, str] | None = None
    body: bytes | None = None
    content_type: str = JSON
    accept: str = JSON
    timeout: aiohttp.ClientTimeout = aiohttp.ClientTimeout(total=10)


class Connection:
    def __init__(self, api: Any, session: aiohttp.ClientSession, kubeconfig: Path | None, clock: Clock) -> None:
        self.server: str = api.configuration.host
        self._api = api
        self._session = session
        self._kubeconfig = kubeconfig
        self._clock = clock
        self._proxy = api.rest_client.proxy or _proxy_for(self.server)
        self._tls = _tls_context(api.configuration)
        self._next_reload = 0.0

    @staticmethod
    @contextlib.asynccontextmanager
    async def open(kubeconfig: Path | None, clock: Clock) -> AsyncIterator["Connection"]:
        """Connects to the cluster of a kubeconfig, or with none as its pod's ServiceAccount."""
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
            yield Connection(api, session, kubeconfig, clock)

    async def send(self, request: Request) -> bytes:
        """Returns the body of a successful response. Raises ApiError or Unavailable."""
        async with self.response(request) as response:
            return await response.read()

    @contextlib.asynccontextmanager
    async def response(self, request: Request) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yields the response if that is a success. A throttled request is repeated when the server says."""
        waited = 0.0
        try:
            for number in itertools.count(1):
                async with await self._request(request) as response:
                    if response.status < 300:
                        yield response
                        return
                    failure = await self._failure(response)
                    asked = response.headers.get("Retry-After", "")
                delay = max(int(asked) if asked.isdecimal() else 0, _THROTTLED_BACKOFF.delay(number))
                waited += delay
                if response.status != THROTTLED or waited > _MOST_THROTTLED_SECONDS:
                    raise failure
                await self._clock.sleep(delay)
        except (aiohttp.ClientError, TimeoutError) as error:
            if isinstance(error, aiohttp.ClientSSLError | aiohttp.ClientOSError | aiohttp.ServerDisconnectedError):
                await self._reload()  # the handshake fails in one of these ways for a certificate that is out of date
            raise Unavailable(f"API server {self.server}: {str(error) or 'no answer in time'}") from None

    async def _request(self, request: Request) -> aiohttp.ClientResponse:
        headers = {"Content-Type": request.content_type, "Accept": request.accept}
        headers |= {"User-Agent": "moorline", "Accept-Encoding": "identity"}
        credentials = (await self._api.configuration.auth_settings()).values()
        headers |= {entry["key"]: entry["value"] for entry in credentials if entry["value"]}
        return await self._session.request(
            request.method,
            self._api.configuration.host + request.path,
            params=request.query,
            data=request.body,
            headers=headers,
            timeout=request.timeout,
            proxy=self._proxy,
            ssl=self._tls,
            server_hostname=self._api.rest_client.server_hostname,
        )

    async def _failure(self, response: aiohttp.ClientResponse) -> Exception:
        data = await response.read()
        try:
            message = decode(data, Status).message
        except msgspec.DecodeError:
            message = data[:200].decode(errors="replace")
        if response.status == _UNAUTHORIZED:
            await self._reload()
        return Unavailable(f"API server: {message}") if response.status >= 500 else api_error(response.status, message)

    async def _reload(self) -> None:
        """Takes up a token or a certificate that has been replaced, or that a credential plugin now gives."""
        if self._clock.monotonic() < self._next_reload:
            return
        self._next_reload = self._clock.monotonic() + _RELOAD_SECONDS
        with contextlib.suppress(OSError, ValueError):
            await _load(self._kubeconfig, self._api.configuration)
            self._tls = _tls_context(self._api.configuration)  # connections made with the old one are not used again


def _tls_context(settings: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=settings.ssl_ca_cert)
    if settings.cert_file:
        context.load_cert_chain(settings.cert_file, settings.key_file)
    if not settings.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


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
