"""Bare pods across a simulated fleet: every service a process, real NATS, and every record stored."""

import asyncio
import contextlib
import statistics
import time
from collections.abc import AsyncIterator, Callable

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


def _cost(marks: list[Mark]) -> float:
    return sum(_costs(marks).values())


def _split(marks: list[Mark]) -> str:
    return "CPU ms for each: " + ", ".join(f"{kind} {cost:.2f}" for kind, cost in _costs(marks).items())


async def _on_disk(clusters: int, nodes: int, count: int) -> list[Figure]:
    async with Rig.running(clusters, nodes) as fleet:
        progress("submit to commit")
        waits = await _latencies(fleet, rig.pods(count // 8, "steady"))
        await fleet.until_quiet()
        started = time.perf_counter()
        await _loaded(fleet, "until running", pods := rig.pods(count // 10, "started"), count // 8)
        keys = [("default", pod["metadata"]["name"]) for pod in pods]
        entries = await fleet.hub.wait(keys, lambda entry: entry.report.phase == "Running", 300)
        running = sum(entry.report.phase == "Running" for entry in entries) / (time.perf_counter() - started)
    async with Rig.running(clusters, nodes) as fleet:
        fleet.stop_drivers()
        marks = await _loaded(fleet, "synced to disk", rig.pods(count))
    p99, median = waits[len(waits) * 99 // 100], f"median {statistics.median(waits):.0f} ms"
    return [
        Figure(f"placing {count:,} pods, synced to disk", _rate(marks), "pods/s", "at least", 1000, _split(marks)),
        Figure("submit to commit at 100 pods/s, p99", p99, "ms", "under", 100, median),
        Figure("until the simulated kubelets have started the pods", running, "pods/s"),
    ]


@contextlib.asynccontextmanager
async def _placing_only(clusters: int, nodes: int, schedulers: int = 1) -> AsyncIterator[Rig]:
    async with Rig.running(clusters, nodes, schedulers, in_memory=True) as fleet:
        fleet.stop_drivers()
        yield fleet


async def _in_memory(clusters: int, nodes: int, many: int, some: int) -> list[Figure]:
    """The comparisons leave the disk out, since it would hide what they are about."""
    shapes = some // 10
    async with _placing_only(clusters, nodes) as fleet:
        long = await _loaded(fleet, "sustained", rig.pods(many))
    start = long[: sum(mark.placed < some for mark in long) + 1]
    async with _placing_only(clusters, nodes) as fleet:
        varied = await _loaded(fleet, "different shapes", rig.pods(some, "v", shapes))
    async with _placing_only(clusters, max(nodes // 10, 50)) as fleet:
        small = await _loaded(fleet, "few nodes", rig.pods(some))
    async with _placing_only(clusters, nodes, schedulers=3) as fleet:
        await _loaded(fleet, "three schedulers", rig.pods(some))
        counts = await fleet.metrics()
        retries = sum(counts["moorline_scheduler_commits_total", outcome] for outcome in ("refused", "unknown"))
    aging = _cost(_tenth(long, 9)) / _cost(_tenth(long, 0))
    return [
        Figure(f"placing {many:,} pods, stored in memory", _rate(long), "pods/s", note=_split(long)),
        Figure("CPU for each pod, many nodes against few", _cost(start) / _cost(small), "times", "under", 1.5),
        Figure("CPU for each pod, last tenth against first", aging, "times", "under", 1.5),
        Figure(f"rate with {shapes:,} shapes", 100 * _rate(varied) / _rate(start), "%", "at least", 50),
        Figure("retries with three schedulers", 100 * retries / some, "%", "under", 1),
    ]


async def _exact_fill(clusters: int, count: int) -> Figure:
    """Any VLAN id will do for these pods, so that room alone decides."""
    asked = {"cpu": "4", "memory": "4Gi"}
    pods = [o.pod(f"p{number}", "vlan-any", namespace="default", requests=asked) for number in range(count)]
    # Of every five nodes, four take one, one, two and four of these pods, and the fifth is too small.
    async with _placing_only(clusters, count * 5 // 8) as fleet:
        marks = await _loaded(fleet, "exact fill", pods)
    return Figure("exact fill", marks[-1].placed, "placed", "at least", count)


async def measure(*, quick: bool) -> list[Figure]:
    clusters, nodes, many, some, filling = (1, 100, 200, 100, 16) if quick else (10, 20_000, 50_000, 10_000, 11_200)
    return [
        *await _on_disk(clusters, nodes, 2 * some),
        *await _in_memory(clusters, nodes, many, some),
        await _exact_fill(clusters, filling),
    ]
