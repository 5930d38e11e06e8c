"""What placing and deleting one pod costs while many shapes of pod wait for something that it does not free."""

import asyncio
import time

from bench import rig
from bench.results import Figure, progress
from bench.rig import Rig
from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds
from moorline_model.codec import Json, convert
from moorline_model.network.subnets import Subnet
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.waiting import eventually

_FULL = o.subnet("full", "192.168.0.0/30")
_TEMPLATES = [
    o.template("full", o.network(o.macvlan("192.168.0.0/30")), "default"),
    o.template("elsewhere", o.network(o.vlan(300, *rig.SUBNETS, parent="eth9")), "default"),
]
_CLUSTERS, _NODES = 2, 200


def _hopeless(number: int) -> Json:
    """Returns a pod of its own shape. It is too large, or its Subnet is full, or no node has its parent."""
    templates, cpu = [([], 64_000 + number), (["full"], 100 + number), (["elsewhere"], 100 + number)][number % 3]
    asked = {"cpu": f"{cpu if not templates else 100}m", "memory": f"{1024 + number}Ki"}
    return o.pod(f"parked-{number}", *templates, namespace="default", requests=asked, schedulerName="moorline")


async def _park(fleet: Rig, numbers: range) -> None:
    """Half of the pods wait at the hub, and half in a cluster."""
    cluster = SimulatedClient.over(fleet.hub.bus, fleet.stack.clusters[0])
    await fleet.submit([_hopeless(number) for number in numbers[::2]])
    for number in numbers[1::2]:
        await cluster.create(kinds.POD, _hopeless(number))
    await fleet.until_quiet()
    at_hub = (await fleet.metrics())["moorline_scheduler_waiting_pods", "parked"]
    if at_hub + (await fleet.metrics("agent"))["moorline_agent_waiting_pods",] < numbers.stop * 0.95:
        raise SystemExit(f"only {at_hub} of {numbers.stop} pods wait at the hub")


async def _cost(fleet: Rig, seconds: float) -> tuple[float, float]:
    """Returns the milliseconds of the services' CPU time, and of the wait, for one pod that comes and goes."""
    before, started, count = fleet.cpu(), time.perf_counter(), 0
    waited = 0.0
    while time.perf_counter() - started < seconds:
        (pod,) = rig.pods(1, f"passing-{time.monotonic_ns()}-")
        key, began = ("default", pod["metadata"]["name"]), time.perf_counter()
        await fleet.submit([pod])
        await fleet.hub.wait([key], lambda entry: entry.report.phase == "Running", 60)
        await fleet.hub.delete([m.Reference(kinds.POD.name, *key)])

        async def is_gone(key: tuple[str, str] = key) -> bool:
            return not await fleet.hub.pods([key])

        await eventually(is_gone)
        waited += time.perf_counter() - began
        count += 1
        await asyncio.sleep(0.1)
    after = fleet.cpu()
    spent = sum(after[kind] - before[kind] for kind in ("scheduler", "agent", "ipam", "nats"))
    return 1000 * spent / count, 1000 * waited / count


async def measure(*, quick: bool) -> list[Figure]:
    few, many, seconds = (6, 12, 0.1) if quick else (200, 2000, 30)
    costs = {}
    async with Rig.running(_CLUSTERS, _NODES) as fleet:
        await fleet.hub.call(subjects.APPLY_SUBNETS, m.ApplySubnets((convert(_FULL, Subnet),)))
        holders = o.pods(2, "full", prefix="holder-", namespace="default")
        await fleet.submit([*_TEMPLATES, *holders])
        await fleet.hub.wait([("default", "holder-0"), ("default", "holder-1")], lambda one: bool(one.report.node), 60)
        for template in _TEMPLATES:
            await SimulatedClient.over(fleet.hub.bus, fleet.stack.clusters[0]).create(kinds.TEMPLATE, template)
        for numbers in (range(few), range(few, many)):
            await _park(fleet, numbers)
            progress(f"beside {numbers.stop} shapes")
            costs[numbers.stop] = await _cost(fleet, seconds)
    figures = [
        Figure(f"CPU to place and delete a pod beside {count:,} shapes", cpu, "ms", note=f"it takes {wait:.0f} ms")
        for count, (cpu, wait) in costs.items()
    ]
    return [
        *figures,
        Figure("with ten times the shapes", costs[many][0] / max(costs[few][0], 1), "times", "under", 1.25),
    ]
