"""A fleet to break, with every service behind a link of its own.

Cluster `a` is at a site with the leaf. The others talk to the hub's servers directly. A real `b` has a standby agent.
"""

import asyncio
import contextlib

from moorline_cli.client import HubClient
from moorline_cli.local.stack import Stack
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.applications.objects import BUILT_IN_KINDS
from moorline_simulator.client import SimulatedClient
from moorline_simulator.volumes import SimulatedVolumes
from tests.chaos.links import Link
from tests.chaos.servers import Servers
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.planning import read
from tests.support.waiting import eventually

NETS = ("10.1.0.0/24", "fd00:1::/120")
VLANS = range(300, 306)
"""A pod with one of the last two also wants its node's one GPU."""
NODES = 10
ROOM = 100
"""The pods that the IPv4 subnet can hold at once. Each cluster has VLANs for half as many."""


def _template(vlan):
    devices = o.network(o.vlan(vlan, *NETS))
    devices["requests"] += [o.want("gpu")] * (vlan in VLANS[-2:])
    return o.template(f"vlan-{vlan}", devices)


def _host(name, cluster):
    gpu = o.devices(name, o.device("gpu-0"))
    gpu["metadata"]["labels"] = o.in_cluster(cluster)
    return [*o.host(name, cluster), gpu]


class Arena:
    def __init__(self, stack, servers, undo):
        self.stack, self.processes, self.links = stack, dict(servers.processes), {"leaf": servers.uplink}
        self.hub, self.planes, self.ports = None, {}, {}
        self.rollbacks = []
        """For each restore of the hub, the times between which it has forgotten what it was told."""
        self._servers, self._undo = servers, undo

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder, real=False, program=None):
        """`program` is a `moorline` command to run the services with, in place of this checkout's."""
        async with contextlib.AsyncExitStack() as undo:
            stack = undo.enter_context(Stack.inside(folder))
            stack.program = [program] if program else stack.program
            arena = Arena(stack, await undo.enter_async_context(Servers.running(folder)), undo)
            try:
                await arena._fill(real, program)
                yield arena
            finally:
                for child in arena.processes.values():
                    child.process.kill()
                    child.process.wait()

    def crashes(self):
        """The services that logged an exception."""
        return [name for name, child in self.stack.services.items() if "Traceback" in child.log.read_text()]

    async def provision(self):
        """Stands in for the real clusters' CSI provisioner, which is away for half of the time."""
        while self.planes:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(3):
                    await asyncio.gather(*(SimulatedVolumes(port, Clock()).run() for port in self.ports.values()))
            await asyncio.sleep(3)

    async def still_reserved(self):
        """The nominations, kept addresses, volume claims and applied objects that the clusters have."""
        found = []
        for name, port in self.ports.items():
            for kind in ("Deployment", "StatefulSet", "Job", "Secret", "ResourceClaimTemplate"):
                listed = (await port.list(BUILT_IN_KINDS[kind])).objects
                found += [f"{kind} in {name}: {each.name}" for each in listed if names.APPLIED in each.metadata.labels]
            for record in (await port.list(kinds.CONFIG_MAP)).objects:
                if "nominations" in record.name or "kept" in record.name:
                    found += [f"{record.name} in {name}: {key}" for key in record.data]
            found += [f"volume claim in {name}: {each.name}" for each in (await port.list(kinds.VOLUME_CLAIM)).objects]
        return found

    async def _fill(self, real, program):
        for name in ("scheduler-1", "scheduler-2", "ipam-1", "ipam-2"):
            failover = ["--failover-seconds", "3"] if name.startswith("scheduler") and not program else []
            await self._start(name, name.partition("-")[0], "--replicas", "3", *failover)
        for name in "ab" if real else "abc":
            await self._start_cluster(name, real)
        self.hub = HubClient(await self._undo.enter_async_context(Bus.persistent(self._servers.url)))
        await self.hub.bus.up()
        await self.stack.ready()
        if real:
            await self._start("standby-b", "agent", "--cluster", "b", "--kubeconfig", self.planes["b"].kubeconfig)
        for name in self.stack.clusters:
            self.ports[name] = SimulatedClient.over(self.hub.bus, name)
            if real:
                self.ports[name] = await self._undo.enter_async_context(RestClient.open(self.planes[name].kubeconfig))
        subnets = [o.subnet("four", NETS[0], rangeEnd=f"10.1.0.{ROOM}"), o.subnet("six", NETS[1])]

        async def declared():
            with contextlib.suppress(Unavailable):
                return await self.hub.apply(read(o.device_class(), [_template(vlan) for vlan in VLANS], subnets))

        await eventually(declared)

    async def _start_cluster(self, name, real):
        folder, hosts = self.stack.folder, o.flat([_host(f"{name}{number}", name) for number in range(NODES)])
        hosts += [o.priority_class("urgent", 1000), o.storage_class("late", "disk.example.com")]
        (folder / f"{name}.yaml").write_text(o.as_yaml(hosts))
        source = ["--simulate", "--state-dir", folder / "clusters" / name, "-f", folder / f"{name}.yaml"]
        if real:
            self.planes[name] = plane = self._undo.enter_context(ControlPlane.running(folder / f"plane-{name}"))
            plane.apply(*hosts, o.device_class())
            source = ["--kubeconfig", plane.kubeconfig]
        await self._start(f"agent-{name}", "agent", "--cluster", name, *source)
        records = ["--state-dir", folder / "nodes" / name, *(source if real else ())]
        await self._start(f"node-driver-{name}", "node-driver", "--cluster", name, "--simulate", *records)
        self.stack.clusters.append(name)

    async def _start(self, name, *arguments):
        first = len(self.links) % 3
        targets = [self._servers.leaf_port] if name.endswith("-a") else (self._servers.hub_ports * 2)[first : first + 3]
        self.links[name] = await self._undo.enter_async_context(Link(targets).open())
        self.stack.url = f"nats://127.0.0.1:{self.links[name].port}"
        self.processes[name] = self.stack.start(name, *arguments)
        self.stack.url = self._servers.url
