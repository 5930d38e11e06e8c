"""Tells the API server how to reach and trust this process's webhooks."""

import contextlib
import logging
import urllib.parse

from moorline_agent.webhooks import configurations
from moorline_agent.webhooks.certificate import ServingCertificate
from moorline_agent.webhooks.server import WebhookServer
from moorline_common.errors import RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_kube.client import ApiError, guarded
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.kinds import Kind, WebhookConfiguration

_KINDS = (kinds.VALIDATING_WEBHOOKS, kinds.MUTATING_WEBHOOKS)
_REACH_SECONDS = 4
log = logging.getLogger(__name__)


async def keep_trusted(client: RestClient, certificate: ServingCertificate) -> None:
    """Puts this process's authority into the configurations of `deploy/`, and serves under the names that they use."""
    hosts: set[str] = set()

    async def attempt(kind: Kind[WebhookConfiguration]) -> None:
        if (current := await client.get(kind, ("", names.WEBHOOKS))) is None:
            raise Unavailable(f"{kind.name} {names.WEBHOOKS} does not exist")
        hosts.update(_host(webhook["clientConfig"]) for webhook in current.webhooks)
        trusting = [_trusting(webhook, certificate) for webhook in current.webhooks]
        if trusting != list(current.webhooks):
            await client.update(kind, current.key, guarded(current, {"webhooks": trusting}))

    try:
        for kind in reversed(_KINDS):
            await retry_on_conflict(lambda _, kind=kind: attempt(kind))  # type: ignore[misc]
    finally:
        if hosts:
            certificate.serve(hosts)


def _trusting(webhook: Json, certificate: ServingCertificate) -> Json:
    client_config = webhook["clientConfig"]
    return webhook | {
        "clientConfig": client_config | {"caBundle": certificate.added_to(client_config.get("caBundle", ""))}
    }


def _host(client_config: Json) -> str:
    if service := client_config.get("service"):
        return f"{service['name']}.{service['namespace']}.svc"
    return urllib.parse.urlsplit(client_config["url"]).hostname or ""


class OutsideRegistration:
    """The configurations of an agent that runs outside its cluster. They name its URL, and last as long as it leads."""

    def __init__(
        self, client: RestClient, server: WebhookServer, certificate: ServingCertificate, host: str, port: int
    ) -> None:
        self._client = client
        self._server = server
        self._certificate = certificate
        self._host = host
        self._url = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
        self._is_reachable = False

    async def begin(self, namespace: str, clock: Clock) -> None:
        """Registers the webhooks if the API server can reach them. It finds that out with those that fail open."""
        self._certificate.serve([self._host])
        try:
            await self._apply(kinds.VALIDATING_WEBHOOKS)
            self._is_reachable = await self._is_called(namespace, clock)
            problem = f"the API server cannot reach {self._url}"
            await self.keep()
        except ApiError as error:
            self._is_reachable = False
            problem = str(error)
        if not self._is_reachable:
            log.warning("running without admission webhooks: %s", problem)
            await self._delete(only_own=False)

    async def keep(self) -> None:
        """Renews the certificate when that is due, and puts back a configuration that has been changed."""
        if self._is_reachable:
            self._certificate.serve([self._host])
            for kind in _KINDS:
                await self._apply(kind)

    async def end(self) -> None:
        if self._is_reachable:
            await self._delete(only_own=True)

    def _client_config(self, path: str) -> Json:
        return {"url": self._url + path, "caBundle": self._certificate.added_to("")}

    def _is_own(self, configuration: WebhookConfiguration) -> bool:
        own = self._certificate.added_to("")
        return any(webhook["clientConfig"].get("caBundle") == own for webhook in configuration.webhooks)

    async def _apply(self, kind: Kind[WebhookConfiguration]) -> None:
        body = {
            "metadata": {"name": names.OUTSIDE_WEBHOOKS},
            "webhooks": configurations.webhooks(kind, self._client_config),
        }
        current = await self._client.get(kind, ("", names.OUTSIDE_WEBHOOKS))
        if current is None:
            await self._client.create(kind, body)
        elif not self._is_own(current):
            await self._client.update(kind, current.key, body)

    async def _is_called(self, namespace: str, clock: Clock) -> bool:
        """Makes dry runs of a binding until the API server, which takes a moment to read the configuration, calls."""
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "probe"}, "target": {"name": "none"}}
        deadline = clock.monotonic() + _REACH_SECONDS
        while not self._server.called.is_set() and clock.monotonic() < deadline:
            with contextlib.suppress(RemoteError):  # there is no such pod
                await self._client.dry_run(kinds.POD, (namespace, "probe"), binding, "binding")
            await clock.sleep(0.05)
        return self._server.called.is_set()

    async def _delete(self, *, only_own: bool) -> None:
        for kind in reversed(_KINDS):
            with contextlib.suppress(RemoteError):
                current = await self._client.get(kind, ("", names.OUTSIDE_WEBHOOKS))
                if current and (self._is_own(current) or not only_own):
                    await self._client.delete(kind, current, unchanged=True)
