"""Pods bound a second on a real API server: by Moorline, by kube-scheduler, and by a client that decides nothing."""

import asyncio
import contextlib
import json
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.planes import create_all, preload
from bench.results import Figure, progress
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
from moorline_model.network.leases import lease_of
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import Fleet
from tests.support.planning import read

_DRIVER = "net.example.com"
_CLIENTS, _LONGEST_SECONDS = 16, 25
_SUBNET = o.subnet("net", "10.64.0.0/16")
_CLASS = o.device_class("net", _DRIVER)


class Workload(NamedTuple):
    devices: Json | None
    slices: Callable[[str], list[Json]]
    shared: tuple[Json, ...] = ()


def _want(name: str, test: str, **exactly: object) -> Json:
    return o.want(name, f'device.attributes["{_DRIVER}"].{test}', of="net", **exactly)


def _sharable(name: str, capacity: str, amount: str) -> Json:
    return o.device(name, {"kind": name}, allowMultipleAllocations=True, capacity={capacity: {"value": amount}})


WORKLOADS = {
    "plain": Workload(None, lambda _: []),
    "vlan": Workload(
        {"requests": [_want("vlan", "vlanId >= 300")]},
        lambda node: [o.devices(node, *(o.device(f"v{n}", {"vlanId": n}) for n in range(284, 316)), driver=_DRIVER)],
    ),
    "shared": Workload(
        {
            "requests": [
                _want("nic", 'kind == "nic"', capacity={"requests": {"bandwidth": "1G"}}),
                _want("ip", 'kind == "pool"', capacity={"requests": {"ips": "1"}}),
            ]
        },
        lambda node: [o.devices(node, _sharable("nic", "bandwidth", "25G"), driver=_DRIVER)],
        (o.devices(None, _sharable("pool", "ips", "60000"), driver=_DRIVER),),
    ),
    "moorline": Workload(o.network(o.vlan(None, "10.64.0.0/16")), lambda node: [o.nics(node, vlans=range(300, 332))]),
}
"""`vlan` takes one of a node's 32 devices by CEL. `shared` takes NIC bandwidth and a unit of a cluster-wide pool."""


def _world(workload: Workload, nodes: int) -> Iterator[Json]:
    for name in (f"node-{number}" for number in range(nodes)):
        yield o.node(name, 32, "128Gi")
        yield from workload.slices(name)
    yield from workload.shared


def _pod(name: str, workload: Workload, scheduler: str) -> Json:
    claims, asked = ["net"] * bool(workload.devices), {"cpu": "100m", "memory": "128Mi"}
    return o.pod(name, *claims, namespace="default", requests=asked, schedulerName=scheduler)


def _definitions(workload: Workload) -> list[Json]:
    return [_CLASS, *([o.template("net", workload.devices)] if workload.devices else [])]


@contextlib.asynccontextmanager
async def _moorline(plane: ControlPlane, *_: object) -> AsyncIterator[None]:
    real = {"site": plane.kubeconfig}
    with contextlib.redirect_stdout(None):
        async with Fleet.running(plane.folder / "fleet", _SUBNET, real=real, simulate_nodes=False):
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
    """A finalizer, the claim's status and the binding. Every claim gets the same allocation."""
    fleet = fleet_of(read(list(_world(workload, 1)), _definitions(workload), _SUBNET, _pod("p", workload, "")))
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

    async def watch(port: RestClient) -> None:
        async for news in list_and_watch(port, kinds.POD, Clock()):
            for pod in filter(None, [news.object] if isinstance(news, Change) else news.objects):
                if pod.name not in seen and len(pod.claim_names) == len(statuses):
                    seen.add(pod.name)
                    tasks.create_task(write(port, pod, f"node-{len(seen) % nodes}"))

    async with RestClient.open(plane.kubeconfig) as port, task_scope() as tasks:
        tasks.create_task(watch(port))
        yield


CONTENDERS = {"Moorline": _moorline, "kube-scheduler": _kube_scheduler, "limit": _writes_only}


async def bound_a_second(port: RestClient, pods: list[Json], seconds: float) -> float:
    waiting, version = {pod["metadata"]["name"] for pod in pods}, (await port.list(kinds.POD)).version
    started = time.perf_counter()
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
        return (len(pods) - len(waiting)) / (time.perf_counter() - started)


async def check_claims(port: RestClient, count: int) -> None:
    given: Counter[object] = Counter()
    claims = [claim for claim in (await port.list(kinds.CLAIM)).objects if claim.status.allocation]
    for claim in claims:
        results, lease = claim.status.allocation.devices.results, lease_of(claim)
        given.update([(r.pool, r.device, r.share_id) for r in results] + (lease.addresses if lease else []))
    shares = Counter(key[0] for key in given if key[1] == "nic")
    if max(given.values(), default=1) > 1 or max(shares.values(), default=0) > 25 or len(claims) < count:
        raise SystemExit(f"{len(claims)} claims for {count} pods; the most given: {given.most_common(1)}")


async def run(contender: str, name: str, nodes: int, count: int) -> float:
    """On a control plane of its own. The clock starts once a first pod has shown that the contender is ready."""
    workload = WORKLOADS[name]
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder)) as plane:
        plane.apply(*_definitions(workload))
        await preload(plane, _world(workload, nodes))
        async with CONTENDERS[contender](plane, workload, nodes), RestClient.open(plane.kubeconfig) as port:
            if not await bound_a_second(port, [_pod("first", workload, names.SCHEDULER)], 180):
                raise SystemExit(f"{contender} binds no pod of workload {name}")
            pods = [_pod(f"p{number}", workload, names.SCHEDULER) for number in range(count)]
            rate = await bound_a_second(port, pods, _LONGEST_SECONDS)
            if contender == "Moorline":
                bound = sum(bool(pod.spec.node_name) for pod in (await port.list(kinds.POD)).objects)
                await check_claims(port, bound * bool(workload.devices))
    return rate


async def measure(*, quick: bool) -> list[Figure]:
    """kube-scheduler cannot allocate Moorline's own networks, so there its `vlan` figure stands in."""
    cases = [("plain", 500), *((name, nodes) for nodes in (500, 5000) for name in ("vlan", "shared", "moorline"))]
    cases, count, runs = ([("vlan", 10)], 20, 1) if quick else (cases, 1000, 3)
    rates: dict[tuple[str, str, int], list[float]] = {}
    for turn in range(1, runs + 1):
        for name, nodes in cases:
            for contender in (each for each in CONTENDERS if (each, name) != ("kube-scheduler", "moorline")):
                rates.setdefault((contender, name, nodes), []).append(rate := await run(contender, name, nodes, count))
                progress(f"run {turn} of {runs}: {name}, {nodes} nodes, {contender}: {rate:.1f} pods/s")
    figures = []
    for name, nodes in cases:
        each = [rates.get((who, name, nodes)) or rates[who, "vlan", nodes] for who in CONTENDERS]
        (ours, theirs, limit), label = map(statistics.median, each), f"{name}, {nodes:,} nodes"
        spans = [f"{statistics.median(r):.1f} ({min(r):.1f} to {max(r):.1f})" for r in each]
        times, share = (1, 0) if name == "plain" else (20 if nodes > 500 else 5, 75)
        figures += [
            Figure(label, ours, "pods/s", note=spans[0]),
            Figure(f"{label}, against kube-scheduler", ours / max(theirs, 0.01), "times", "at least", times, spans[1]),
            Figure(f"{label}, of the limit", 100 * ours / limit, "%", "at least" if share else "", share, spans[2]),
        ]
    return figures
