"""Pods bound a second on a real API server: by Moorline, by kube-scheduler, and by a client that decides nothing."""

import asyncio
import contextlib
import functools
import json
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from bench.planes import create_all, preload, until_at_rest
from bench.results import Figure, progress
from bench.workloads import SUBNET, WORKLOADS, Workload, check
from moorline_agent.controllers.events import EventRecorder
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import Change
from moorline_kube.reflector import list_and_watch
from moorline_kube.rest import RestClient
from moorline_manifests.fleets import fleet_of
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.planning import read

_CLIENTS = 16
_LONGEST_SECONDS = 25
"""For kube-scheduler. If it has not bound all pods by then, its events are not waited for."""
_PATIENCE_SECONDS = 180
_NO_WEBHOOKS = "Moorline without webhooks"
_CLAIMS = ("vlan", "shared", "moorline")
_RULES = ("anti-affinity", "spread", "bound volumes", "local volumes")


@contextlib.asynccontextmanager
async def _moorline(plane: ControlPlane, *_: object, has_webhooks: bool = True) -> AsyncIterator[None]:
    real, host = {"site": plane.kubeconfig}, plane.host if has_webhooks else None
    with contextlib.redirect_stdout(None):
        async with Fleet.running(plane.folder / "fleet", SUBNET, real=real, simulate_nodes=False, webhook_host=host):
            yield


@contextlib.asynccontextmanager
async def _kube_scheduler(plane: ControlPlane, *_: object) -> AsyncIterator[None]:
    settings = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "leaderElection": {"leaderElect": False},
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "profiles": [{"schedulerName": names.SCHEDULER}],
    }
    (file := plane.folder / "scheduler.json").write_text(json.dumps(settings))
    plane.spawn("kube-scheduler", config=file, secure_port=0, feature_gates=plane.gates)
    yield


@contextlib.asynccontextmanager
async def _writes_only(plane: ControlPlane, workload: Workload, nodes: int) -> AsyncIterator[None]:
    """A finalizer, the claim's status, the binding and its event. Every claim gets the same allocation."""
    fleet = fleet_of(read(list(workload.world(1, [])), workload.definitions(), SUBNET, workload.pod(0)))
    state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
    for _, each in fleet.clusters["default"].objects:
        state.put(each)
    ask = state.resolve(fleet.pods[0])
    statuses = [plain(each.status) for each in reserve(state, ask, evaluate(state, ask).fits[0], 0).claims]
    turns, seen = asyncio.Semaphore(32), set[str]()

    async def bind(port: RestClient, pod: Pod, node: str, is_retry: bool) -> None:
        """Kubernetes' claim controller sometimes writes to the pod a second time."""
        await port.bind(await port.get(kinds.POD, pod.key) if is_retry else pod, node)

    async def write(port: RestClient, pod: Pod, node: str) -> None:
        async with turns:
            for name, status in zip(pod.claim_names, statuses, strict=True):
                key, consumer = (pod.namespace, name), {"resource": "pods", "name": pod.name, "uid": pod.uid}
                await port.update(kinds.CLAIM, key, {"metadata": {"finalizers": [names.KUBERNETES_FINALIZER]}})
                await port.update(kinds.CLAIM, key, {"status": status | {"reservedFor": [consumer]}}, status=True)
            await retry_on_conflict(lambda is_retry: bind(port, pod, node, is_retry))
            events.normal(pod, "Scheduled", f"Successfully assigned {'/'.join(pod.key)} to {node}")

    async def watch(port: RestClient) -> None:
        async for news in list_and_watch(port, kinds.POD, Clock()):
            for pod in filter(None, [news.object] if isinstance(news, Change) else news.objects):
                if pod.name not in seen and len(pod.claim_names) == len(statuses):
                    seen.add(pod.name)
                    tasks.create_task(write(port, pod, f"node-{len(seen) % nodes}"))

    async with RestClient.open(plane.kubeconfig) as port, task_scope() as tasks:
        events = EventRecorder(port, Clock())
        tasks.create_task(events.run())
        tasks.create_task(watch(port))
        yield


CONTENDERS = {
    "Moorline": _moorline,
    _NO_WEBHOOKS: functools.partial(_moorline, has_webhooks=False),
    "kube-scheduler": _kube_scheduler,
    "limit": _writes_only,
}


async def bind_all(port: RestClient, pods: list[Json], seconds: float) -> int:
    """Makes the pods, and returns how many are bound within the time. It returns sooner if all are."""
    waiting, version = {pod["metadata"]["name"] for pod in pods}, (await port.list(kinds.POD)).version
    async with task_scope() as tasks:
        tasks.create_task(create_all(port, pods, _CLIENTS))
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while waiting:
                    async for pod, _, seen in port.watch(kinds.POD, version):
                        version = seen
                        waiting.discard(pod.name if pod and pod.spec.node_name else "")
                        if not waiting:
                            break
    return len(pods) - len(waiting)


async def bound_a_second(port: RestClient, pods: list[Json], seconds: float) -> float:
    started = time.perf_counter()
    return await bind_all(port, pods, seconds) / (time.perf_counter() - started)


async def _until_events(port: RestClient, count: int) -> None:
    while True:
        page = json.loads(await port.read("/api/v1/namespaces/default/events?limit=1"))
        if len(page["items"]) + page["metadata"].get("remainingItemCount", 0) >= count:
            return
        await asyncio.sleep(0.05)


async def run(contender: str, name: str, nodes: int, count: int) -> float:
    """Returns the pods bound a second, on a control plane of its own.

    The clock starts once a first pod has shown that the contender is ready. It stops at the last `Scheduled` event.
    """
    workload = WORKLOADS[name]
    first, *pods = map(workload.pod, range(-1, count))
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder)) as plane:
        plane.apply(*workload.definitions())
        await preload(plane, workload.world(nodes, [first, *pods]))
        async with CONTENDERS[contender](plane, workload, nodes), RestClient.open(plane.kubeconfig) as port:
            if not await bound_a_second(port, [first], 180):
                raise SystemExit(f"{contender} binds no pod of workload {name}")
            await until_at_rest(plane)
            progress(f"{contender} begins")
            started = time.perf_counter()
            bound = await bind_all(port, pods, _PATIENCE_SECONDS if contender != "kube-scheduler" else _LONGEST_SECONDS)
            if bound == count:
                await _until_events(port, count + 1)
            rate = bound / (time.perf_counter() - started)
            if contender in ("Moorline", _NO_WEBHOOKS):
                await check(port, workload, count + 1)
    return rate


def _contenders(name: str, turn: int) -> list[str]:
    """kube-scheduler cannot allocate Moorline's own networks. Where it is far behind, one run of it will do."""
    is_close = name in ("plain", "anti-affinity", "spread")
    has_rival = is_close or (name != "moorline" and turn == 1)
    takes_part = {
        "Moorline": True,
        _NO_WEBHOOKS: name == "vlan",
        "limit": name not in _RULES,
        "kube-scheduler": has_rival,
    }
    return [contender for contender, does in takes_part.items() if does]


async def measure(*, quick: bool) -> list[Figure]:
    cases = [("plain", 500), *((name, nodes) for nodes in (500, 5000) for name in _CLAIMS)]
    cases += [(name, 5000) for name in _RULES]
    cases, count, runs = ([("vlan", 10)], 20, 1) if quick else (cases, 1000, 3)
    rates: dict[tuple[str, int], dict[str, list[float]]] = {case: {} for case in cases}
    for turn in range(1, runs + 1):
        for name, nodes in cases:
            for contender in _contenders(name, turn):
                rate = await run(contender, name, nodes, count * (3 if name == "plain" else 1))
                rates[name, nodes].setdefault(contender, []).append(rate)
                progress(f"run {turn} of {runs}: {name}, {nodes} nodes, {contender}: {rate:.1f} pods/s")
    return [figure for (name, nodes), own in rates.items() for figure in _figures(f"{name}, {nodes:,} nodes", own)]


def _figures(label: str, rates: dict[str, list[float]]) -> Iterator[Figure]:
    medians = {who: statistics.median(own) for who, own in rates.items()}
    spans = {who: f"{medians[who]:.1f} ({min(own):.1f} to {max(own):.1f})" for who, own in rates.items()}
    yield Figure(label, medians["Moorline"], "pods/s", note=spans["Moorline"])
    if (rival := "kube-scheduler") in rates:
        times = medians["Moorline"] / max(medians[rival], 0.01)
        yield Figure(f"{label}, against {rival}", times, "times", "at least", 1, spans[rival])
    if "limit" in rates:
        share = 100 * medians["Moorline"] / medians["limit"]
        yield Figure(f"{label}, of the limit", share, "%", "at least", 90, spans["limit"])
    if _NO_WEBHOOKS in rates:
        share = 100 * medians[_NO_WEBHOOKS] / medians["limit"]
        yield Figure(f"{label}, of the limit without webhooks", share, "%", note=spans[_NO_WEBHOOKS])
