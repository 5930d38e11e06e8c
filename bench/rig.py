"""A simulated fleet of any size, with every service as a process, and the means to load it and to check it."""

import asyncio
import contextlib
import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from moorline_cli.client import HubClient
from moorline_cli.local.stack import Stack
from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds, names
from moorline_model.codec import Json, convert, encode
from moorline_model.network.subnets import Subnet
from tests.support import objects as o
from tests.support.programs import require

SIZES = ((2, 4), (4, 8), (4, 8), (8, 16), (16, 32))
"""CPUs and GiB of the mixed nodes."""
SUBNETS = ("10.64.0.0/14", "fd00:64::/64")
VLANS = range(100, 110)
_MEMORY = "/dev/shm"
_AHEAD = 4000
_MARK_SECONDS = 0.3
_STALL_SECONDS = 60
_QUIET_SECONDS = 0.25


class Mark(NamedTuple):
    seconds: float
    placed: int
    cpu: dict[str, float]
    """Seconds so far, by kind of process."""


def hosts(count: int, cluster: str | None = None) -> Iterator[Json]:
    nics = o.nics("any", cluster=cluster)
    for number in range(count):
        name, (cpu, memory) = f"{cluster or 'node'}-{number}", SIZES[number % len(SIZES)]
        yield o.node(name, cpu, f"{memory}Gi", cluster=cluster)
        spec = nics["spec"] | {"nodeName": name, "pool": nics["spec"]["pool"] | {"name": f"{name}/nics"}}
        yield nics | {"metadata": nics["metadata"] | {"name": f"{name}-nics"}, "spec": spec}


def subnets() -> list[Json]:
    return [o.subnet(f"net-{number}", cidr) for number, cidr in enumerate(SUBNETS)]


def templates() -> list[Json]:
    return [
        o.template(f"vlan-{vlan or 'any'}", o.network(o.vlan(vlan, *SUBNETS)), "default") for vlan in (*VLANS, None)
    ]


def pods(count: int, prefix: str = "p", shapes: int = 0, **requests: str) -> list[Json]:
    """Runs of up to a hundred share a VLAN id. With `shapes`, neighbours differ, in that many ways."""

    def pod(number: int) -> Json:
        kind = number % shapes if shapes else number // min(100, max(1, count // 100))
        asked = {"cpu": "100m", "memory": f"{128 + (kind if shapes else 0) // len(VLANS)}Mi"} | requests
        return o.pod(f"{prefix}{number}", f"vlan-{VLANS[kind % len(VLANS)]}", namespace="default", requests=asked)

    return [pod(number) for number in range(count)]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Rig:
    def __init__(self, stack: Stack, hub: HubClient, session: aiohttp.ClientSession) -> None:
        self.stack, self.hub, self._session = stack, hub, session

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(
        clusters: int, nodes: int, schedulers: int = 1, *, metered: bool = False, in_memory: bool = False
    ) -> AsyncIterator["Rig"]:
        """NATS and the clusters sync each write, to the disk or else to memory.

        The node drivers stand for other machines. So they write to memory, and get only the CPU time that is left.
        """
        require("nats-server", install="make nats")
        with (
            tempfile.TemporaryDirectory(dir=_MEMORY if in_memory else None) as folder,
            tempfile.TemporaryDirectory(dir=_MEMORY) as of_nodes,
            Stack.inside(Path(folder)) as stack,
        ):
            Path(folder, "nodes").symlink_to(of_nodes)
            await stack.start_nats(0)
            stack.start_hub(schedulers, None)
            if metered:
                stack.program = [sys.executable, "-m", "bench.metered"]
            for name in (f"c{number}" for number in range(clusters)):
                (file := Path(folder, f"{name}.json")).write_bytes(encode(list(hosts(nodes // clusters, name))))
                stack.start_simulated(name, file)
            await stack.ready()
            for child in (child for name, child in stack.services.items() if name.startswith("node-driver")):
                _yield_cpu(child.process.pid)
            async with HubClient.at(stack.url) as hub, aiohttp.ClientSession() as session:
                fleet = Rig(stack, hub, session)
                await fleet.declare()
                yield fleet

    async def declare(self) -> None:
        """Applies the Subnets and claim templates, and waits until each cluster has addresses."""
        await self.hub.call(subjects.APPLY_SUBNETS, m.ApplySubnets(tuple(convert(s, Subnet) for s in subnets())))
        await self.hub.call(subjects.SUBMIT, m.Submit(tuple(templates())))
        while any(len(each.clusters) < len(self.stack.clusters) for each in await self.hub.subnets()):
            await asyncio.sleep(0.1)

    def stop_drivers(self) -> None:
        for name in [name for name in self.stack.services if name.startswith("node-driver")]:
            self.stack.services[name].process.kill()
            self.stack.services.pop(name).process.wait()

    async def submit(self, objects: Sequence[Json]) -> None:
        for start in range(0, len(objects), 500):
            receipts = (await self.hub.call(subjects.SUBMIT, m.Submit(tuple(objects[start : start + 500])))).receipts
            if refused := [each for each in receipts if each.result != "created"]:
                raise SystemExit(f"not accepted: {refused[0]}")

    async def metrics(self, kind: str = "scheduler") -> Counter[tuple[str, ...]]:
        """Summed over the processes of one kind, without the histograms' buckets."""
        sums: Counter[Any] = Counter()
        for name in (name for name in self.stack.services if name.startswith(kind)):
            async with self._session.get(f"http://{self.stack.address(name)}/metrics") as response:
                lines = [line for line in (await response.text()).splitlines() if "_bucket{" not in line]
            for family in text_string_to_metric_families("\n".join(e for e in lines if e.startswith("moorline"))):
                sums.update({(each.name, *each.labels.values()): each.value for each in family.samples})
        return sums

    async def placed(self) -> int:
        return int((await self.metrics())["moorline_scheduler_end_to_end_seconds_count",])

    def cpu(self) -> dict[str, float]:
        assert self.stack.nats
        seconds: Counter[Any] = Counter({"client": time.process_time()})
        for name, child in (("nats-", self.stack.nats), *self.stack.services.items()):
            seconds[name.rpartition("-")[0] or name] += cpu_seconds(child.process.pid)
        return dict(seconds)

    async def until_quiet(self) -> None:
        """Waits for a second in which the services use little CPU time."""
        while True:
            before = sum(self.cpu().values())
            await asyncio.sleep(1)
            if sum(self.cpu().values()) - before < _QUIET_SECONDS:
                return

    async def load(self, objects: Sequence[Json], progress: Callable[[int], None] = lambda _: None) -> list[Mark]:
        """Keeps a few thousand pods waiting, until all are placed. The marks trace the way there."""
        before, sent, started = await self.placed(), 0, time.perf_counter()
        marks, moved = [Mark(0, 0, self.cpu())], 0.0
        while marks[-1].placed < len(objects):
            more = objects[sent : marks[-1].placed + _AHEAD][:1000]
            await asyncio.gather(self.submit(more), asyncio.sleep(_MARK_SECONDS))
            sent += len(more)
            marks.append(Mark(time.perf_counter() - started, await self.placed() - before, self.cpu()))
            moved = marks[-1].seconds if marks[-1].placed > marks[-2].placed else moved
            if marks[-1].seconds - moved > _STALL_SECONDS:
                break
            progress(marks[-1].placed)
        return marks

    async def check(self, leases: int, *, are_bare: bool = True) -> None:
        """Reads the claims that the clusters hold, and not the hub's books.

        A bare pod's name is unique in the fleet. A Deployment's pods get random names, which two clusters may share.
        """
        held: Counter[object] = Counter()
        for cluster in self.stack.clusters:
            for lease in await _leases(self.hub, cluster):
                held.update([("pod", lease["pod"]) if are_bare else ("pod", cluster, lease["pod"])])
                for each in lease["attachments"]:
                    held.update([(cluster, lease["node"], each["vlan"]), *(a["address"] for a in each["addresses"])])
        if twice := [thing for thing, count in held.items() if count > 1]:
            raise SystemExit(f"given twice: {twice[:5]}")
        if len(held) != leases * (2 + len(SUBNETS)):
            raise SystemExit(f"expected {leases} whole leases, and found {len(held)} pods, VLAN ids and addresses")


async def _leases(hub: HubClient, cluster: str) -> list[Json]:
    claims: list[Json] = []
    while True:
        after = (claims[-1]["metadata"]["namespace"], claims[-1]["metadata"]["name"]) if claims else ("", "")
        page = await hub.bus.call(subjects.SIMULATED_API, m.ApiCall("list", kinds.CLAIM.name, after), cluster)
        claims += page.objects
        if not page.more:
            entries = (each for claim in claims for each in claim["status"].get("devices", ()))
            return [each["data"] for each in entries if each["driver"] == names.DRIVER and "data" in each]


def _yield_cpu(pid: int) -> None:
    """Where the kernel shares time among sessions first, the session's weight has to be lowered too."""
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(ProcessLookupError):
            os.sched_setscheduler(int(thread.name), os.SCHED_IDLE, os.sched_param(0))
    with contextlib.suppress(OSError):
        Path(f"/proc/{pid}/autogroup").write_text("19")
