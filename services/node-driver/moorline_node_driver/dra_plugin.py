"""Serves the kubelet's DRA plugin API and its plugin registration, over gRPC on Unix sockets."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from pathlib import Path
from typing import Any, TypeVar

import grpc

from moorline_common.errors import SettingsError
from moorline_model import names
from moorline_node_driver.claim_checks import NotPrepared
from moorline_node_driver.cni.runtime import CniError
from moorline_node_driver.driver import Driver
from moorline_node_driver.hook.installer import cdi_device
from moorline_node_driver.protos import dra_pb2 as dra
from moorline_node_driver.protos import registration_pb2 as registration

T = TypeVar("T")
SERVICE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def serving(socket: Path, driver_for: Callable[[Mapping[str, Any]], Driver]) -> AsyncIterator[None]:
    """Serves NodePrepareResources and NodeUnprepareResources for the length of the block.

    `driver_for` gets a call's metadata, by which simulated nodes share one socket.

    Work goes on if its caller gives up, so that the records on disk and in memory stay the same. It ends with the
    block, since the driver's client is closed after that.
    """
    working: set[asyncio.Task[Any]] = set()

    def shielded(work: Coroutine[Any, Any, T]) -> asyncio.Future[T]:
        working.add(task := asyncio.create_task(work))
        task.add_done_callback(working.discard)
        return asyncio.shield(task)

    async def prepare(request: dra.NodePrepareResourcesRequest, context: Any) -> dra.NodePrepareResourcesResponse:
        return await shielded(_prepare(driver_for(dict(context.invocation_metadata())), request))

    async def unprepare(request: dra.NodeUnprepareResourcesRequest, context: Any) -> dra.NodeUnprepareResourcesResponse:
        return await shielded(_unprepare(driver_for(dict(context.invocation_metadata())), request))

    methods: dict[str, Any] = {
        "NodePrepareResources": grpc.unary_unary_rpc_method_handler(
            prepare, dra.NodePrepareResourcesRequest.FromString, dra.NodePrepareResourcesResponse.SerializeToString
        ),
        "NodeUnprepareResources": grpc.unary_unary_rpc_method_handler(
            unprepare,
            dra.NodeUnprepareResourcesRequest.FromString,
            dra.NodeUnprepareResourcesResponse.SerializeToString,
        ),
    }
    try:
        async with _server(socket, SERVICE, methods):
            yield
    finally:
        for task in working:
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)


async def _prepare(driver: Driver, request: dra.NodePrepareResourcesRequest) -> dra.NodePrepareResourcesResponse:
    response = dra.NodePrepareResourcesResponse()
    for claim in request.claims:
        answer = response.claims[claim.uid]
        try:
            for result in await driver.prepare((claim.namespace, claim.name), claim.uid):
                answer.devices.add(
                    request_names=[result.request.partition("/")[0]],
                    pool_name=result.pool,
                    device_name=result.device,
                    share_id=result.share_id,
                )
            # A device of no request goes to every container that lists the claim, whichever request it names.
            answer.devices[0].ClearField("request_names")
            answer.devices[0].cdi_device_ids.append(cdi_device(claim.uid))
        except (NotPrepared, OSError) as error:
            answer.error = f"ResourceClaim {claim.name}: {error}"
    return response


async def _unprepare(driver: Driver, request: dra.NodeUnprepareResourcesRequest) -> dra.NodeUnprepareResourcesResponse:
    response = dra.NodeUnprepareResourcesResponse()
    for claim in request.claims:
        answer = response.claims[claim.uid]
        try:
            await driver.unprepare(claim.uid)
        except (CniError, OSError) as error:
            answer.error = f"ResourceClaim {claim.name}: {error}"
    return response


@contextlib.asynccontextmanager
async def registered(socket: Path, endpoint: Path, on_verdict: Callable[[str], None]) -> AsyncIterator[None]:
    """Serves the kubelet's plugin registration for the length of the block.

    The kubelet calls a socket when it appears in its registry folder, and again whenever the kubelet starts.

    `on_verdict` gets the kubelet's objection each time, which is empty if it took the plugin.
    """

    async def info(_request: registration.InfoRequest, _context: Any) -> registration.PluginInfo:
        versions = ["v1.DRAPlugin"]
        return registration.PluginInfo(
            type="DRAPlugin", name=names.DRIVER, endpoint=str(endpoint), supported_versions=versions
        )

    async def status(
        request: registration.RegistrationStatus, _context: Any
    ) -> registration.RegistrationStatusResponse:
        on_verdict("" if request.plugin_registered else f"the kubelet refused the plugin: {request.error}")
        if request.plugin_registered:
            log.info("registered with the kubelet")
        else:
            log.error("the kubelet refused the plugin: %s", request.error)
        return registration.RegistrationStatusResponse()

    handler = grpc.unary_unary_rpc_method_handler
    methods: dict[str, Any] = {
        "GetInfo": handler(info, registration.InfoRequest.FromString, registration.PluginInfo.SerializeToString),
        "NotifyRegistrationStatus": handler(
            status,
            registration.RegistrationStatus.FromString,
            registration.RegistrationStatusResponse.SerializeToString,
        ),
    }
    async with _server(socket, "pluginregistration.Registration", methods):
        yield


@contextlib.asynccontextmanager
async def _server(socket: Path, service: str, methods: dict[str, Any]) -> AsyncIterator[None]:
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(service, methods)])
    socket.parent.mkdir(parents=True, exist_ok=True)
    socket.unlink(missing_ok=True)
    try:
        server.add_insecure_port(f"unix:{socket}")
    except RuntimeError:
        raise SettingsError(f"cannot listen on {socket}; a socket's path can have 107 bytes") from None
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=1)
