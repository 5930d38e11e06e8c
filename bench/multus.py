"""Pods with the Multus annotation against pods with claims, and the time that their webhook takes."""

import asyncio
import base64
import contextlib
import itertools
import ssl
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import aiohttp

from bench.cluster import bound_a_second
from bench.planes import preload
from bench.results import Figure, progress
from bench.workloads import check_claims
from moorline_common.runtime.tasks import task_scope
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json, encode
from moorline_model.node_support import HostNic, NodeSupport
from tests.support import multus
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet

_RANGE = "10.64.0.0/16"
_CONFIG = o.macvlan(_RANGE)
_STEADY_PODS_A_SECOND, _REVIEWS_A_SECOND = 20, 50
CASES = ("claims", "annotation", "annotation, with Multus and whereabouts")


class Run(NamedTuple):
    rate: float
    steady: list[float]
    """The webhook's answers while pods come at a steady rate, in milliseconds."""
    burst: list[float]


def _world(nodes: int, *, has_multus: bool) -> list[Json]:
    support = NodeSupport((), (), "2-4094", {}, multus=has_multus, host_nics={"eth0": HostNic()} if has_multus else {})
    world = []
    for name in (f"node-{number}" for number in range(nodes)):
        nics = o.nics(name)
        nics["metadata"]["annotations"] = {names.NODE_SUPPORT: encode(support).decode()}
        world += [o.node(name, 32, "128Gi"), nics]
    return world


def _pod(case: str, name: str) -> Json:
    settings = {"namespace": "default", "requests": {"cpu": "100m", "memory": "128Mi"}}
    if case == "claims":
        return o.pod(name, "net", schedulerName=names.SCHEDULER, **settings)
    return multus.using("net", name, **settings)


@contextlib.asynccontextmanager
async def _timing_the_webhook(port: RestClient) -> AsyncIterator[list[float]]:
    """Calls the webhook as the API server does, over a connection that is kept, for the length of the block."""
    configuration = await port.get(kinds.MUTATING_WEBHOOKS, ("", names.OUTSIDE_WEBHOOKS))
    client = configuration.webhooks[0]["clientConfig"]
    trust = ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())
    pod = multus.using([{"name": "net", "interface": "n3"}, {"name": "net"}])
    times: list[float] = []

    async def call(session: aiohttp.ClientSession) -> None:
        for number in itertools.count():
            review = encode({"request": {"uid": str(number), "namespace": "default", "object": pod}})
            started = time.perf_counter()
            async with session.post(client["url"], data=review, ssl=trust) as response:
                if b'"patch"' not in await response.read():
                    raise SystemExit("the webhook does not take the pod")
            times.append(1000 * (time.perf_counter() - started))
            await asyncio.sleep(1 / _REVIEWS_A_SECOND)

    async with aiohttp.ClientSession() as session, task_scope() as tasks:
        tasks.create_task(call(session))
        yield times


async def run(case: str, nodes: int, count: int) -> Run:
    has_multus = "Multus" in case
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder)) as plane:
        multus.install_crds(plane, [kinds.DEFINITION, *([kinds.IP_POOL, kinds.IP_RESERVATION] if has_multus else [])])
        plane.apply(o.template("net", o.network(_CONFIG)), multus.definition("net", _CONFIG))
        await preload(plane, _world(nodes, has_multus=has_multus))
        settings = {"real": {"site": plane.kubeconfig}, "simulate_nodes": False, "webhook_host": ""}
        async with contextlib.AsyncExitStack() as stack:
            stack.enter_context(contextlib.redirect_stdout(None))
            await stack.enter_async_context(Fleet.running(plane.folder / "fleet", o.subnet("net", _RANGE), **settings))
            port = await stack.enter_async_context(RestClient.open(plane.kubeconfig))
            multus.manage(plane)
            if not await bound_a_second(port, [_pod(case, "first")], 180):
                raise SystemExit(f"no pod is bound in the case {case}")
            async with _timing_the_webhook(port) as burst:
                rate = await bound_a_second(port, [_pod(case, f"p{number}") for number in range(count)], 120)
            await check_claims(port, count)
            await _until_events_are_written(port, count)
            async with _timing_the_webhook(port) as steady, asyncio.TaskGroup() as creations:
                for number in range(count // 4):
                    creations.create_task(port.create(kinds.POD, _pod(case, f"steady{number}")))
                    await asyncio.sleep(1 / _STEADY_PODS_A_SECOND)
    return Run(rate, steady, burst)


async def _until_events_are_written(port: RestClient, count: int) -> None:
    """The agent puts off a burst's events until it is over."""
    while sum(event.reason == "Scheduled" for event in (await port.list(kinds.EVENT)).objects) < count:
        await asyncio.sleep(1)


def _p99(times: list[float]) -> float:
    return sorted(times)[int(0.99 * (len(times) - 1))]


async def measure(*, quick: bool) -> list[Figure]:
    nodes, count, turns, cases = (10, 20, 1, CASES[::2]) if quick else (500, 1000, 3, CASES)
    runs: dict[str, list[Run]] = {case: [] for case in cases}
    for turn, case in itertools.product(range(1, turns + 1), cases):
        runs[case].append(done := await run(case, nodes, count))
        progress(f"run {turn} of {turns}: {case}: {done.rate:.1f} pods/s, webhook p99 {_p99(done.steady):.1f} ms")
    medians = {case: statistics.median(one.rate for one in own) for case, own in runs.items()}
    figures = []
    for case, own in runs.items():
        span = f"{min(one.rate for one in own):.1f} to {max(one.rate for one in own):.1f}"
        figures.append(Figure(case, medians[case], "pods/s", note=span))
        if case != "claims":
            figures.append(Figure(f"{case}, of claims", 100 * medians[case] / medians["claims"], "%", "at least", 80))
    for case in cases[1:]:
        steady, burst = ([each for one in runs[case] for each in getattr(one, load)] for load in ("steady", "burst"))
        for label, times, bound in (
            (f"at {_STEADY_PODS_A_SECOND} pods/s", steady, "under"),
            ("in the burst", burst, ""),
        ):
            note = f"median {statistics.median(times):.1f} of {len(times):,}"
            figures.append(Figure(f"{case}: webhook p99 {label}", _p99(times), "ms", bound, 20 if bound else 0, note))
    return figures
