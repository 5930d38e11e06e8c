"""The time until pods run on a real kubelet: with Moorline's interface, and with the same from stock CNI plugins.

It needs root, and runs in a network namespace of its own.
"""

import asyncio
import contextlib
import json
import tempfile
import time
from pathlib import Path

from bench.planes import create_all, until_at_rest
from bench.results import Figure, progress
from moorline_common.runtime.tasks import task_scope
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from tests.node.site import Site, pod
from tests.support.namespaces import addresses_of
from tests.support.waiting import eventually

_CLIENTS = 4
_PATIENCE_SECONDS = 300


def _stock_config(site: Site) -> str:
    """containerd gives each pod one interface for each of its CNI configs, so this stands for Multus at no cost."""
    ipam = {"type": "host-local", "subnet": "10.2.0.0/24", "dataDir": str(site.node.folder / "host-local")}
    plugin = {"type": "macvlan", "master": "eth0", "ipam": ipam}
    return json.dumps({"cniVersion": "1.0.0", "name": "second", "plugins": [plugin]})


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


async def _batch(site: Site, client: RestClient, pod_names: list[str], *, is_ours: bool) -> float:
    """Starts the pods, checks their addresses, and removes them again. Returns the seconds until all were Running."""
    second = site.node.configs / "20-second.conflist"
    if is_ours:
        site.start_driver("--probe-seconds", "0")
        await site.has_multus(expected=False)
    else:
        second.write_text(_stock_config(site))
    await until_at_rest(site.plane, seconds=1)
    scheduler = names.SCHEDULER if is_ours else "default-scheduler"
    bodies = [pod(name, *["v4"] * is_ours, namespace="default", schedulerName=scheduler) for name in pod_names]
    seconds = await _until_running(client, bodies)
    given = {address for name in pod_names for address in addresses_of(site.links(name)["net1" if is_ours else "eth1"])}
    if len(given) != len(pod_names):
        raise SystemExit(f"{len(pod_names)} pods have {len(given)} different addresses")
    await asyncio.gather(*(client.delete(kinds.POD, each) for each in (await client.list(kinds.POD)).objects))
    await eventually(lambda: not (site.plane.get("pods") or site.plane.get("resourceclaims")), _PATIENCE_SECONDS)
    if is_ours:
        site.node.stop("driver")
    second.unlink(missing_ok=True)
    return seconds


async def measure(*, quick: bool) -> list[Figure]:
    batches, size = (1, 2) if quick else (2, 100)
    seconds = {True: 0.0, False: 0.0}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(None):
        async with Site.running(Path(folder)) as site, RestClient.open(site.plane.kubeconfig) as client:
            site.plane.start_scheduler()
            site.node.use_cni_configs(2)
            for number in range(batches):
                for is_ours in (True, False) if number % 2 else (False, True):
                    pod_names = [f"p{number}-{int(is_ours)}-{index}" for index in range(size)]
                    taken = await _batch(site, client, pod_names, is_ours=is_ours)
                    seconds[is_ours] += taken
                    progress(f"batch {number + 1} of {batches}, {'Moorline' if is_ours else 'stock'}: {taken:.1f} s")
    name = f"{batches * size:,} pods to Running, {size} at a time"
    return [
        Figure(name, seconds[True], "s", note=f"with the stock plugins {seconds[False]:.1f} s"),
        Figure("against the stock plugins", seconds[True] / seconds[False], "times", "under", 1.1),
    ]
