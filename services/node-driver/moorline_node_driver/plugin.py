"""The kubelet's DRA plugin service, over gRPC on a Unix socket."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from pathlib import Path
from typing import Any

import grpc

from moorline_node_driver.checks import NotPrepared
from moorline_node_driver.driver import Driver
from moorline_node_driver.links import LinkError
from moorline_node_driver.protos import dra_pb2 as dra

SERVICE = "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"


@contextlib.asynccontextmanager
async def serving(socket: Path, driver_for: Callable[[Mapping[str, Any]], Driver]) -> AsyncIterator[None]:
    """`driver_for` gets a call's metadata, by which simulated nodes share one socket."""

    async def prepare(request: dra.NodePrepareResourcesRequest, context: Any) -> dra.NodePrepareResourcesResponse:
        driver, response = driver_for(dict(context.invocation_metadata())), dra.NodePrepareResourcesResponse()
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
            except (NotPrepared, OSError) as error:
                answer.error = f"ResourceClaim {claim.name}: {error}"
        return response

    async def unprepare(request: dra.NodeUnprepareResourcesRequest, context: Any) -> dra.NodeUnprepareResourcesResponse:
        driver, response = driver_for(dict(context.invocation_metadata())), dra.NodeUnprepareResourcesResponse()
        for claim in request.claims:
            answer = response.claims[claim.uid]
            try:
                await driver.unprepare(claim.uid)
            except (LinkError, OSError) as error:
                answer.error = f"ResourceClaim {claim.name}: {error}"
        return response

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
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler(SERVICE, methods)])
    socket.unlink(missing_ok=True)
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    try:
        yield
    finally:
        await server.stop(grace=1)
