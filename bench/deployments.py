"""Moorline's own CPU time for each pod, when Deployments fill a large simulated fleet."""

import asyncio
import time

from bench import rig
from bench.results import Figure, progress
from bench.rig import Rig
from tests.support.applications import deployment

_AT_ONCE = 20
_AHEAD = 10_000
_PATIENCE_SECONDS = 900


async def _bound(fleet: Rig) -> int:
    return int((await fleet.metrics("agent"))["moorline_agent_commits_total", "done"])


async def measure(*, quick: bool) -> list[Figure]:
    clusters, nodes, count, replicas = (1, 100, 5, 10) if quick else (10, 20_000, 500, 100)
    requests = {"requests": {"cpu": "100m", "memory": "128Mi"}}
    bodies = [
        deployment(f"d{number}", f"vlan-{rig.VLANS[number % len(rig.VLANS)]}", replicas=replicas, pod=requests)
        for number in range(count)
    ]
    pods = count * replicas
    async with Rig.running(clusters, nodes, metered=True) as fleet, asyncio.timeout(_PATIENCE_SECONDS):
        fleet.stop_drivers()
        ticks_before, before, started = await fleet.metrics("agent"), fleet.cpu(), time.perf_counter()
        sent = 0
        while (placed := sum(report.pods for report in await fleet.hub.clusters())) < pods:
            if sent < count and sent * replicas < placed + _AHEAD:
                await fleet.submit(bodies[sent : sent + _AT_ONCE])
                sent += _AT_ONCE
                progress(f"{placed} of {pods}")
            else:
                await asyncio.sleep(0.2)
        while await _bound(fleet) < pods:
            await asyncio.sleep(0.1)
        seconds = time.perf_counter() - started
        await fleet.until_quiet()  # what is put off, such as the pods' events, counts too
        ticks, after = await fleet.metrics("agent") - ticks_before, fleet.cpu()
        await fleet.check(pods, are_bare=False)
    costs = {kind: 1000 * (after[kind] - before[kind]) / pods for kind in ("agent", "scheduler", "ipam", "nats")}
    agents, simulators = (ticks["moorline_bench_ticks", part] for part in ("agent", "simulator"))
    simulator = costs["agent"] * simulators / (agents + simulators)
    costs["agent"] -= simulator
    split = ", ".join(f"{kind} {cost:.3f}" for kind, cost in costs.items())
    return [
        Figure(f"Moorline's CPU for each of {pods:,} pods", sum(costs.values()), "ms", "under", 0.5, split),
        Figure("the simulator's CPU for each pod", simulator, "ms"),
        Figure("pods bound, with the simulator on the same cores", pods / seconds, "pods/s"),
    ]
