"""A fleet to break: three NATS servers and a leaf, and every service behind a link of its own.

Cluster `a` is at a site with the leaf. The others talk to the hub's servers directly.
"""

import contextlib
import signal

from moorline_cli.children import Child, stop
from moorline_cli.hub import Hub
from moorline_cli.stack import Stack, nats_server
from moorline_common.bus import Bus
from moorline_common.errors import Unavailable
from moorline_kube.kubernetes import KubernetesCluster
from moorline_kube.simulated import SimulatedCluster
from tests.chaos.links import Link
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.planning import read
from tests.support.programs import free_ports, require
from tests.support.waiting import eventually

NETS = ("10.1.0.0/24", "fd00:1::/120")
VLANS = range(300, 306)
NODES = 8
ROOM = 100
"""The pods that the IPv4 subnet can hold at once. Each cluster has VLANs for about half as many."""


class Arena:
    def __init__(self, stack):
        self.stack, self.processes, self.links, self.ports = stack, {}, {}, {}
        self.hub, self.planes = None, {}

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder, real=False):
        require("nats-server", install="make nats")
        async with contextlib.AsyncExitStack() as undo:
            arena = Arena(undo.enter_context(Stack.inside(folder)))
            clients = await arena._start_nats(undo)
            undo.callback(arena._stop_services)
            await arena._start_services(undo, clients, real)
            arena.stack.url = ",".join(f"nats://127.0.0.1:{port}" for port in clients[:3])
            bus = await undo.enter_async_context(Bus.persistent(arena.stack.url))
            await arena.stack.ready()
            await bus.up()
            arena.hub = Hub(bus)
            for name in arena.stack.clusters:
                opening = KubernetesCluster.open(arena.planes[name].kubeconfig) if real else None
                arena.ports[name] = (
                    await undo.enter_async_context(opening) if real else SimulatedCluster.over(bus, name)
                )
            templates = [o.template(f"vlan-{vlan}", o.network(o.vlan(vlan, *NETS))) for vlan in VLANS]
            subnets = [o.subnet("four", NETS[0], rangeEnd=f"10.1.0.{ROOM}"), o.subnet("six", NETS[1])]

            async def declared():
                with contextlib.suppress(Unavailable):
                    return await arena.hub.apply(read(templates, subnets))

            await eventually(declared)
            yield arena

    async def _start_nats(self, undo):
        folder, free = self.stack.folder, free_ports(10)
        clients, routes, leaves = free[:4], free[4:7], free[7:]
        self.links["leaf"] = uplink = await undo.enter_async_context(Link(leaves).open())
        peers = ", ".join(f'"nats://127.0.0.1:{port}"' for port in routes)
        settings = {
            f"nats-{n + 1}": f"""
                jetstream {{ store_dir: "{folder}/nats-{n + 1}" }}
                cluster {{ name: hub, listen: "127.0.0.1:{routes[n]}", no_advertise: true, routes: [{peers}] }}
                leafnodes {{ listen: "127.0.0.1:{leaves[n]}", no_advertise: true }}"""
            for n in range(3)
        }
        settings["nats-leaf"] = f'leafnodes {{ remotes: [{{ url: "nats://127.0.0.1:{uplink.port}" }}] }}'
        for port, (name, text) in zip(clients, settings.items(), strict=True):
            (file := folder / f"{name}.conf").write_text(f'server_name: {name}\nlisten: "127.0.0.1:{port}"\n{text}\n')
            self.processes[name] = Child(name, [nats_server(), "-c", str(file)], folder / "logs" / f"{name}.log")
        undo.callback(stop, list(self.processes.values()))
        return clients

    async def _start_services(self, undo, clients, real):
        stack = self.stack

        async def start(name, *arguments):
            first = len(self.links) % 3
            targets = clients[3:] if name.endswith("-a") else (clients[:3] * 2)[first : first + 3]
            self.links[name] = await undo.enter_async_context(Link(targets).open())
            stack.url = f"nats://127.0.0.1:{self.links[name].port}"
            self.processes[name] = stack.start(name, *arguments)

        for name in ("scheduler-1", "scheduler-2", "ipam-1", "ipam-2"):
            await start(name, name.partition("-")[0], "--replicas", "3")
        for name in "ab" if real else "abc":
            hosts = o.flat([o.host(f"{name}{number}", name) for number in range(NODES)])
            source = [
                "--simulate",
                "--state-dir",
                stack.folder / "clusters" / name,
                "-f",
                stack.folder / f"{name}.yaml",
            ]
            (stack.folder / f"{name}.yaml").write_text(o.as_yaml(hosts))
            if real:
                self.planes[name] = plane = undo.enter_context(ControlPlane.running(stack.folder / f"plane-{name}"))
                plane.apply(*hosts)
                source = ["--kubeconfig", plane.kubeconfig]
            await start(f"agent-{name}", "agent", "--cluster", name, *source)
            records = ["--state-dir", stack.folder / "nodes" / name, *(source if real else ())]
            await start(f"node-driver-{name}", "node-driver", "--cluster", name, "--simulate", *records)
            stack.clusters.append(name)

    def _stop_services(self):
        for child in self.processes.values():
            child.process.send_signal(signal.SIGCONT)
        for child in self.stack.services.values():
            child.process.kill()
            child.process.wait()

    def crashes(self):
        """The services that logged an exception."""
        return [name for name, child in self.stack.services.items() if "Traceback" in child.log.read_text()]
