"""Puts the webhooks together. They serve for as long as the process runs, whether it leads or stands by."""

import asyncio
import contextlib
import functools
import socket
import urllib.parse
from collections.abc import AsyncIterator

from moorline_agent.config import AgentConfig, WebhookConfig
from moorline_agent.webhooks.arbiter import Arbiter
from moorline_agent.webhooks.certificate import ServingCertificate
from moorline_agent.webhooks.networks import NetworksAdopter
from moorline_agent.webhooks.references import ReferenceAdder
from moorline_agent.webhooks.registration import OutsideRegistration, keep_trusted
from moorline_agent.webhooks.server import WebhookServer
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.tasks import task_scope
from moorline_kube.rest import RestClient
from moorline_model import names

_CHECK_SECONDS = 5.0
_FAREWELL_SECONDS = 3.0


class Webhooks:
    def __init__(
        self, server: WebhookServer, outside: OutsideRegistration | None, namespace: str, clock: Clock
    ) -> None:
        self._server = server
        self._outside = outside
        self._namespace = namespace
        self._clock = clock
        self.configuration = names.OUTSIDE_WEBHOOKS if outside else names.WEBHOOKS
        """The name of the configurations that lead to this agent."""

    @staticmethod
    @contextlib.asynccontextmanager
    async def serving(
        client: RestClient, bus: Bus, config: AgentConfig, settings: WebhookConfig, clock: Clock
    ) -> AsyncIterator["Webhooks"]:
        certificate = ServingCertificate(clock)
        references = ReferenceAdder(client, clock)
        networks = NetworksAdopter(client, clock)
        server = WebhookServer(config.cluster, bus, references, networks)
        host = settings.host or (_address_towards(client.server) if settings.register else "")
        async with task_scope() as tasks, contextlib.AsyncExitStack() as stack:
            tasks.create_task(references.run())
            tasks.create_task(networks.run())
            if not settings.register:
                trust = functools.partial(keep_trusted, client, certificate)
                with contextlib.suppress(RemoteError):  # first, since the pod is ready once it listens
                    await trust()
                tasks.create_task(
                    PeriodicController("the webhooks' caBundle", trust, clock, period=_CHECK_SECONDS).run()
                )
            port = await stack.enter_async_context(server.listening(host, settings.port, certificate.context))
            outside = OutsideRegistration(client, server, certificate, host, port) if settings.register else None
            try:
                yield Webhooks(server, outside, config.namespace, clock)
            finally:
                if outside:
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_FAREWELL_SECONDS):
                            await outside.end()

    @contextlib.asynccontextmanager
    async def leading(self, arbiter: Arbiter) -> AsyncIterator[None]:
        """Rules with this arbiter for the length of the block."""
        with self._server.ruling_with(arbiter):
            async with task_scope() as tasks:
                if outside := self._outside:
                    await outside.begin(self._namespace, self._clock)
                    keeper = PeriodicController(
                        "the webhook configurations", outside.keep, self._clock, period=_CHECK_SECONDS
                    )
                    tasks.create_task(keeper.run())
                yield


def _address_towards(server: str) -> str:
    """Returns this machine's address on its route to the API server. Connecting a UDP socket sends nothing."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(
            urllib.parse.urlsplit(server).hostname, 443, type=socket.SOCK_DGRAM
        )[0]
        with socket.socket(family, kind) as route:
            route.connect(address)
            return str(route.getsockname()[0])
    except OSError:  # only a proxy knows the way
        return "127.0.0.1"
