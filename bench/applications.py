"""Deployments over many simulated clusters: the time from `apply` to the object in its cluster, and the idle hub."""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import aiohttp

from bench import rig
from bench.results import Figure, progress
from bench.rig import Rig
from moorline_cli.client import HubClient
from moorline_cli.local.processes import Child, stop
from moorline_cli.local.stack import Stack
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import Listing
from moorline_kube.reflector import list_and_watch
from moorline_model.applications.objects import DEPLOYMENT, WORKLOAD_KINDS
from moorline_model.codec import Json
from moorline_simulator.client import SimulatedClient
from tests.support.applications import deployment
from tests.support.programs import require

_REPLICAS = 2
_NODES = 10
_PER_SECOND = 20
_SITE_PROCESSES = 2
_PATIENCE_SECONDS = 600
_QUIET_PERCENT = 10


@contextlib.asynccontextmanager
async def many_sites(clusters: int) -> AsyncIterator[Rig]:
    """Yields a fleet whose sites have all taken their grants."""
    require("nats-server", install="make nats")
    names = [f"c{number}" for number in range(clusters)]
    with tempfile.TemporaryDirectory() as folder, Stack.inside(Path(folder)) as stack:
        await stack.start_nats(0)
        stack.start_hub(1, None)
        await stack.ready()
        command = [sys.executable, "-m", "bench.sites", stack.url, folder, str(_NODES)]
        sites = [
            Child("sites", [*command, *names[first::_SITE_PROCESSES]], Path(folder, f"sites-{first}.log"))
            for first in range(_SITE_PROCESSES)
        ]
        try:
            async with HubClient.at(stack.url) as hub, aiohttp.ClientSession() as session:

                async def have_joined() -> bool:
                    return sum(report.state == "ready" for report in await hub.clusters()) == clusters

                await sites[0].until(have_joined)
                stack.clusters += names
                fleet = Rig(stack, hub, session)
                await fleet.declare()
                await sites[0].until(lambda: _is_quiet(fleet))
                yield fleet
        finally:
            stop(sites)


async def _is_quiet(fleet: Rig) -> bool:
    return (await _idle_shares(fleet, 0.5))["ipam"] < _QUIET_PERCENT


async def _latencies(fleet: Rig, bodies: Sequence[Json], per_second: float) -> list[float]:
    """Seconds from before a Deployment is sent until a watch has shown all its replicas' objects in their clusters."""
    sent, arrived, replicas = dict[str, float](), dict[str, float](), dict[str, Counter[str]]()
    watching, is_done = set[str](), asyncio.Event()

    async def watch(cluster: str) -> None:
        client = SimulatedClient.over(fleet.hub.bus, cluster)
        async for news in list_and_watch(client, WORKLOAD_KINDS[DEPLOYMENT], Clock()):
            watching.add(cluster)
            for found in news.objects if isinstance(news, Listing) else filter(None, [news.object]):
                counts = replicas.setdefault(found.name, Counter())
                counts[cluster] = found.spec["replicas"]
                if found.name in sent and counts.total() >= _REPLICAS:
                    arrived.setdefault(found.name, time.perf_counter())
            if len(arrived) == len(bodies):
                is_done.set()

    async with task_scope() as tasks, asyncio.timeout(_PATIENCE_SECONDS):
        for cluster in fleet.stack.clusters:
            tasks.create_task(watch(cluster))
        while len(watching) < len(fleet.stack.clusters):
            await asyncio.sleep(0.1)
        started = time.perf_counter()
        for number, body in enumerate(bodies):
            await asyncio.sleep(max(0, started + number / per_second - time.perf_counter()))
            sent[body["metadata"]["name"]] = time.perf_counter()
            tasks.create_task(fleet.hub.call(subjects.SUBMIT, m.Submit((body,))))
        await is_done.wait()
    return sorted(arrived[name] - at for name, at in sent.items())


async def _until_ready(fleet: Rig, count: int) -> None:
    async with asyncio.timeout(_PATIENCE_SECONDS):
        while sum(one.report.state == "ready" for one in await fleet.hub.objects(kinds=[DEPLOYMENT])) < count:
            await asyncio.sleep(1)
    await fleet.check(count * _REPLICAS, are_bare=False)


async def _idle_shares(fleet: Rig, seconds: float) -> dict[str, float]:
    """Percent of a core, by kind of process."""
    before, started = fleet.cpu(), time.perf_counter()
    await asyncio.sleep(seconds)
    after, elapsed = fleet.cpu(), time.perf_counter() - started
    return {kind: 100 * (after[kind] - before[kind]) / elapsed for kind in ("scheduler", "ipam", "nats")}


async def measure(*, quick: bool) -> list[Figure]:
    clusters, count, rest = (2, 10, 0.5) if quick else (100, 1000, 40)
    requests = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    bodies = [
        deployment(f"d{number}", f"vlan-{rig.VLANS[number % len(rig.VLANS)]}", replicas=_REPLICAS, pod=requests)
        for number in range(count)
    ]
    async with many_sites(clusters) as fleet:
        progress("apply to the object in its cluster")
        waits = await _latencies(fleet, bodies, _PER_SECOND)
        await _until_ready(fleet, count)
        progress("at rest")
        await asyncio.sleep(rest)
        idle = await _idle_shares(fleet, rest)
    return [
        Figure(
            f"apply to object, {count:,} Deployments over {clusters} clusters, p99",
            1000 * waits[len(waits) * 99 // 100],
            "ms",
            "under",
            1000,
            f"median {1000 * statistics.median(waits):.0f} ms, at {_PER_SECOND} a second",
        ),
        Figure(
            "the hub at rest with those, of a core",
            sum(idle.values()),
            "%",
            "under",
            5,
            ", ".join(f"{kind} {share:.1f}" for kind, share in idle.items()),
        ),
    ]
