"""Placements across a simulated fleet: every service a process, real NATS, and every record stored."""

import asyncio
import statistics
import time
from collections.abc import Callable

from bench import rig
from bench.results import Figure, progress
from bench.rig import Mark, Rig
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.kv.store import KvStore
from moorline_common.runtime.tasks import task_scope
from moorline_model.codec import Json
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import BUCKET
from tests.support import objects as o


def _rate(marks: list[Mark]) -> float:
    return (marks[-1].placed - marks[0].placed) / (marks[-1].seconds - marks[0].seconds)


def _costs(marks: list[Mark]) -> dict[str, float]:
    """Milliseconds of CPU for each pod, by kind of process. The node drivers only use what is left over."""
    first, last = marks[0], marks[-1]
    kinds = (kind for kind in last.cpu if kind != "node-driver")
    return {kind: 1000 * (last.cpu[kind] - first.cpu[kind]) / (last.placed - first.placed) for kind in kinds}


def _tenth(marks: list[Mark], number: int) -> list[Mark]:
    low, high = (marks[-1].placed * edge / 10 for edge in (number, number + 1))
    start = max(index for index, mark in enumerate(marks) if mark.placed <= low)
    return marks[start : next(index for index, mark in enumerate(marks) if mark.placed >= high) + 1]


def _told(name: str, total: int) -> Callable[[int], None]:
    due = [0]

    def tell(placed: int) -> None:
        if placed >= due[0]:
            progress(f"{name}: {placed} of {total}")
            due[0] += max(total // 5, 1)

    return tell


async def _loaded(fleet: Rig, name: str, pods: list[Json], earlier: int = 0) -> list[Mark]:
    marks = await fleet.load(pods, _told(name, len(pods)))
    await fleet.check(earlier + marks[-1].placed)
    if marks[-1].placed < len(pods) and name != "exact fill":
        raise SystemExit(f"{name}: only {marks[-1].placed} of {len(pods)} pods were placed")
    return marks


async def _latencies(fleet: Rig, pods: list[Json]) -> list[float]:
    """Milliseconds from before a pod is sent until the client sees its record say that it is placed.

    The first tenth of the pods only warms the agents' caches.
    """
    sent, seconds = dict[str, float](), list[float]()
    store: KvStore[Stored] = await KvStore.open(fleet.hub.bus, BUCKET, Stored, 1)

    async def submit() -> None:
        started = time.perf_counter()
        for number, pod in enumerate(pods):
            await asyncio.sleep(max(0, started + number / 100 - time.perf_counter()))
            sent[pod["metadata"]["name"]] = time.perf_counter()
            tasks.create_task(fleet.hub.call(subjects.SUBMIT, m.Submit((pod,))))

    async with task_scope() as tasks, asyncio.timeout(len(pods) / 100 + 60):
        tasks.create_task(submit())
        async for _, record, _ in store.follow():
            if isinstance(record, Workload) and record.stage == "placed" and record.key[1] in sent:
                seconds.append(time.perf_counter() - sent.pop(record.key[1]))
                if len(seconds) == len(pods):
                    break
    await fleet.check(len(pods))
    return sorted(1000 * each for each in seconds[len(pods) // 10 :])


async def _bus_limit(fleet: Rig, count: int) -> float:
    """Pods a second for a client that only stores a pod's record three times, and follows those writes."""
    source: KvStore[Stored] = await KvStore.open(fleet.hub.bus, BUCKET, Stored, 1)
    record = (await source.get("Pod.default.p0")).value
    store: KvStore[Stored] = await KvStore.open(fleet.hub.bus, "bench", Stored, 1)

    async def follow() -> None:
        async for entry in store.follow():
            if entry.revision == 3 * count:
                return

    started = time.perf_counter()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow())
        for start in range(0, count, 250):
            writes = [(f"p{number}", record, 0) for number in range(start, min(start + 250, count))]
            for _ in range(3):
                writes = [tuple(entry) for entry in await store.put_all(writes)]
    return count / (time.perf_counter() - started)


async def measure(*, quick: bool) -> list[Figure]:
    clusters, nodes, many, some = (1, 100, 200, 100) if quick else (10, 20_000, 50_000, 10_000)
    filling, shapes = (16, 20) if quick else (11_200, 1000)
    async with Rig.running(clusters, nodes) as fleet:
        long = await _loaded(fleet, "sustained", rig.pods(many))
        fleet.stop_drivers()
        limit = await _bus_limit(fleet, some)
    start = long[: sum(mark.placed < some for mark in long) + 1]
    async with Rig.running(clusters, nodes) as fleet:
        progress("submit to commit")
        waits = await _latencies(fleet, rig.pods(some // 4))
        varied = await _loaded(fleet, "different shapes", rig.pods(some, "v", shapes), some // 4)
    async with Rig.running(clusters, nodes) as fleet:
        await fleet.submit(rig.pods(some, "huge", cpu="64"))
        while (await fleet.metrics())["moorline_scheduler_waiting_pods", "parked"] < some:
            await asyncio.sleep(0.2)
        crowded = await _loaded(fleet, "beside parked pods", rig.pods(some))
    async with Rig.running(clusters, nodes // (2 if quick else 10)) as fleet:
        small = await _loaded(fleet, "few nodes", rig.pods(some))
    async with Rig.running(clusters, nodes, schedulers=3) as fleet:
        await _loaded(fleet, "three schedulers", rig.pods(some))
        counts = await fleet.metrics()
        retries = sum(counts["moorline_scheduler_commits_total", outcome] for outcome in ("refused", "unknown"))
    # Any VLAN id will do for these, so that room alone decides.
    asked = {"cpu": "4", "memory": "4Gi"}
    fillers = [o.pod(f"p{number}", "vlan-any", namespace="default", requests=asked) for number in range(filling)]
    # Of every five nodes, four take one, one, two and four of these pods, and the fifth is too small.
    async with Rig.running(clusters, filling * 5 // 8) as fleet:
        synced = await _loaded(fleet, "exact fill", fillers)
    async with Rig.running(clusters, nodes // (2 if quick else 10)) as fleet:
        started = time.perf_counter()
        await _loaded(fleet, "until running", pods := rig.pods(some // 5))
        keys = [("default", pod["metadata"]["name"]) for pod in pods]
        entries = await fleet.hub.wait(keys, lambda entry: entry.report.phase == "Running", 300)
        running = sum(entry.report.phase == "Running" for entry in entries) / (time.perf_counter() - started)

    def cost(marks: list[Mark]) -> float:
        return sum(_costs(marks).values())

    split = ", ".join(f"{kind} {each:.2f}" for kind, each in _costs(long).items())
    return [
        Figure(f"sustained placements over {long[-1].placed:,} pods", _rate(long), "pods/s", "at least", 1000),
        Figure("as a share of the bus's own limit", 100 * _rate(long) / limit, "%", note=f"{limit:,.0f} pods/s"),
        Figure("CPU for each pod", cost(long), "ms", note=split),
        Figure(
            "submit to commit at 100 pods/s, p99",
            waits[len(waits) * 99 // 100],
            "ms",
            "under",
            100,
            f"median {statistics.median(waits):.0f} ms",
        ),
        Figure("CPU for each pod, many nodes against few", cost(start) / cost(small), "times", "under", 1.5),
        Figure(
            "CPU for each pod, last tenth against first",
            cost(_tenth(long, 9)) / cost(_tenth(long, 0)),
            "times",
            "under",
            1.5,
        ),
        Figure(f"rate with {shapes:,} shapes", 100 * _rate(varied) / _rate(start), "%", "at least", 50),
        Figure(f"rate beside {some:,} parked pods", 100 * _rate(crowded) / _rate(start), "%", "at least", 50),
        Figure("exact fill", synced[-1].placed, "placed", "at least", filling),
        Figure("retries with three schedulers", 100 * retries / some, "%", "under", 1),
        Figure("until the simulated kubelets have started the pods", running, "pods/s"),
    ]
