"""Answers the API server's AdmissionReviews over HTTPS. Every replica does, and a standby asks the leader to rule."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import msgspec
from aiohttp import web
from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.webhooks import configurations
from moorline_agent.webhooks.arbiter import Arbiter
from moorline_agent.webhooks.networks import NetworksAdopter
from moorline_agent.webhooks.references import ReferenceAdder
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.listening import listen
from moorline_kube.salvage import UNDECODABLE
from moorline_model.codec import Json, Record, decode, encode
from moorline_model.k8s.claims import ClaimState
from moorline_model.k8s.meta import Object
from moorline_model.k8s.pods import Pod

_MOST_BYTES = 16 << 20


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    object: msgspec.Raw
    namespace: str = ""
    dry_run: bool = False


class _Review(msgspec.Struct):
    request: _Request


class _Target(Record, frozen=True):
    name: str


class _Binding(Object, frozen=True, kw_only=True):
    target: _Target


class _NamePrefix(Record, frozen=True):
    generate_name: str = ""


class _Unnamed(Record, frozen=True):
    metadata: _NamePrefix


class _Claim(Object, frozen=True):
    status: ClaimState = ClaimState()


class WebhookServer:
    def __init__(self, cluster: str, bus: Bus, references: ReferenceAdder, networks: NetworksAdopter) -> None:
        self.called = asyncio.Event()
        """Set once the API server has reached this process."""
        self._cluster = cluster
        self._bus = bus
        self._references = references
        self._networks = networks
        self._arbiter: Arbiter | None = None

    @contextlib.contextmanager
    def ruling_with(self, arbiter: Arbiter) -> Iterator[None]:
        """Rules in this process for the length of the block, which is its term as leader."""
        self._arbiter = arbiter
        try:
            yield
        finally:
            self._arbiter = None

    @contextlib.asynccontextmanager
    async def listening(self, host: str, port: int, tls: ssl.SSLContext) -> AsyncIterator[int]:
        """Serves for the length of the block, and yields the port."""

        async def healthz(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        application = web.Application(client_max_size=_MOST_BYTES)
        application.add_routes(
            [
                web.get("/healthz", healthz),
                web.post(f"/{configurations.NETWORKS}", self._handler(self._adopt)),
                web.post(f"/{configurations.REFERENCES}", self._handler(self._add_references)),
                web.post(f"/{configurations.BINDINGS}", self._handler(self._rule_on_binding)),
                web.post(f"/{configurations.ALLOCATIONS}", self._handler(self._rule_on_allocation)),
            ]
        )
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            yield await listen(runner, "--webhook-listen", host, port, tls)
        finally:
            await runner.cleanup()

    def _handler(
        self, decide: Callable[[_Request], Awaitable[Json]]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(call: web.Request) -> web.Response:
            try:
                request = msgspec.json.decode(await call.read(), type=_Review).request
            except UNDECODABLE as error:
                return web.Response(status=400, text=f"expected an AdmissionReview: {error}\n")
            self.called.set()
            response: Json = {"uid": request.uid, "allowed": True}
            with contextlib.suppress(*UNDECODABLE):  # the API server names what is wrong with the object
                response |= await decide(request)
            review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
            return web.Response(body=encode(review), content_type="application/json")

        return handle

    async def _add_references(self, request: _Request) -> Json:
        return _patching(await self._references.patch(request.namespace, decode(request.object, Pod).spec))

    async def _adopt(self, request: _Request) -> Json:
        pod = decode(request.object, Pod)
        pod = replace(pod, metadata=replace(pod.metadata, namespace=request.namespace))
        generate_name = decode(request.object, _Unnamed).metadata.generate_name
        return _patching(await self._networks.patch(pod, generate_name, request.uid))

    async def _rule_on_binding(self, request: _Request) -> Json:
        binding = decode(request.object, _Binding)
        return await self._rule(
            request, m.ProposedBinding((request.namespace, binding.name), binding.uid, binding.target.name)
        )

    async def _rule_on_allocation(self, request: _Request) -> Json:
        claim = decode(request.object, _Claim)
        key = request.namespace, claim.name
        return await self._rule(request, m.ProposedAllocation(key, claim.metadata.resource_version, claim.status))

    async def _rule(self, request: _Request, proposal: m.ProposedBinding | m.ProposedAllocation) -> Json:
        if request.dry_run:
            return {}
        try:
            if self._arbiter:
                ruling = await self._arbiter.rule(m.Arbitrate(proposal))
            else:
                ruling = await self._bus.call(subjects.ARBITRATE, m.Arbitrate(proposal), self._cluster)
        except RemoteError:  # with no leader, Moorline gives nothing away either
            metrics.RULINGS.labels("unchecked").inc()
            return {}
        metrics.RULINGS.labels("denied" if ruling.denial else "allowed").inc()
        return {"allowed": False, "status": {"code": 403, "message": ruling.denial}} if ruling.denial else {}


def _patching(patch: list[Json]) -> Json:
    return {"patchType": "JSONPatch", "patch": base64.b64encode(encode(patch)).decode()} if patch else {}
