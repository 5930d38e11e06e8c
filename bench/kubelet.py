"""The time until pods run on a real kubelet: with Moorline's interface, and with the same from stock CNI plugins.

It needs root, and runs in a network namespace of its own.
"""

import asyncio
import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bench import rig
from bench.planes import cpu_seconds, create_all, until_at_rest
from bench.results import Figure, progress
from moorline_common.runtime.tasks import task_scope
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from tests.node.site import Site, pod
from tests.support.namespaces import addresses_of, run
from tests.support.waiting import eventually

_CLIENTS = 4
_PATIENCE_SECONDS = 300


class _Cost(NamedTuple):
    seconds: float
    """Until all pods were Running."""
    off_node: float
    """The CPU seconds of what would run on other machines, and here shares the node's cores."""


def _off_node_seconds(site: Site) -> float:
    stack = site.fleet.stack
    services = (stack.nats, *stack.services.values())
    return cpu_seconds(site.plane) + sum(rig.cpu_seconds(child.process.pid) for child in services)


def _stock_config(site: Site) -> str:
    """containerd gives each pod one interface for each of its CNI configs, so this stands for Multus at no cost."""
    ipam = {"type": "host-local", "subnet": "10.2.0.0/24", "dataDir": str(site.node.folder / "host-local")}
    plugin = {"type": "macvlan", "master": "eth0", "ipam": ipam}
    return json.dumps({"cniVersion": "1.0.0", "name": "second", "plugins": [plugin]})


def _addresses_on(site: Site, interface: str) -> Iterator[str]:
    """Yields the addresses that this interface has in each of the node's sandboxes."""
    for namespace in (site.node.root / "run/netns").iterdir():
        (link,) = json.loads(run("nsenter", f"--net={namespace}", "ip", "-json", "address", "show", interface))
        yield from addresses_of(link)


async def _until_running(client: RestClient, pods: list[dict[str, object]]) -> float:
    version, running = (await client.list(kinds.POD)).version, set[str]()
    started = time.perf_counter()
    async with task_scope() as tasks, asyncio.timeout(_PATIENCE_SECONDS):
        tasks.create_task(create_all(client, pods, _CLIENTS))
        while len(running) < len(pods):
            async for changed, _, seen in client.watch(kinds.POD, version):
                version = seen
                running |= {changed.name} if changed and changed.status.phase == "Running" else set()
                if len(running) == len(pods):
                    break
    return time.perf_counter() - started


async def _batch(site: Site, client: RestClient, pod_names: list[str], *, is_ours: bool) -> _Cost:
    """Starts the pods, checks their addresses, and removes them again."""
    second = site.node.configs / "20-second.conflist"
    if is_ours:
        site.start_driver("--probe-seconds", "0")
        await site.has_multus(expected=False)
    else:
        second.write_text(_stock_config(site))
    await until_at_rest(site.plane, seconds=1)
    scheduler = names.SCHEDULER if is_ours else "default-scheduler"
    bodies = [pod(name, *["v4"] * is_ours, namespace="default", schedulerName=scheduler) for name in pod_names]
    progress(f"starting {len(bodies)} pods {'with' if is_ours else 'without'} Moorline")
    before = _off_node_seconds(site)
    cost = _Cost(await _until_running(client, bodies), _off_node_seconds(site) - before)
    given = set(_addresses_on(site, "net1" if is_ours else "eth1"))
    if len(given) != len(pod_names):
        raise SystemExit(f"{len(pod_names)} pods have {len(given)} different addresses")
    await asyncio.gather(*(client.delete(kinds.POD, each) for each in (await client.list(kinds.POD)).objects))
    await eventually(lambda: not (site.plane.get("pods") or site.plane.get("resourceclaims")), _PATIENCE_SECONDS)
    if is_ours:
        site.node.stop("driver")
    second.unlink(missing_ok=True)
    return cost


async def measure(*, quick: bool) -> list[Figure]:
    batches, size = (1, 2) if quick else (10, 100)
    costs: dict[bool, list[_Cost]] = {True: [], False: []}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        async with Site.running(Path(folder)) as site, RestClient.open(site.plane.kubeconfig) as client:
            site.plane.start_scheduler()
            site.node.use_cni_configs(2)
            for number in range(batches):
                for is_ours in (True, False) if number % 2 else (False, True):
                    pod_names = [f"p{number}-{int(is_ours)}-{index}" for index in range(size)]
                    costs[is_ours].append(await _batch(site, client, pod_names, is_ours=is_ours))
    ours, stock = (_Cost(*map(sum, zip(*costs[is_ours], strict=True))) for is_ours in (True, False))
    name, without = f"{batches * size:,} pods to Running, {size} at a time", "with the stock plugins {:.1f} s".format
    return [
        Figure(name, ours.seconds, "s", note=without(stock.seconds)),
        Figure("against the stock plugins", ours.seconds / stock.seconds, "times", "under", 1.1),
        Figure("CPU of the control plane and Moorline's services", ours.off_node, "s", note=without(stock.off_node)),
    ]
