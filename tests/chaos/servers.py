"""Three clustered NATS servers with JetStream, and a leaf whose link to them can be broken."""

import asyncio
import contextlib
import shutil
from typing import NamedTuple

from moorline_cli.local.processes import Child, stop
from moorline_cli.local.stack import nats_server
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.kv.store import KvStore
from tests.chaos.links import Link
from tests.support.programs import free_ports, require

_FORMING_SECONDS = 25


class Servers(NamedTuple):
    processes: dict[str, Child]
    hub_ports: list[int]
    leaf_port: int
    uplink: Link

    @property
    def url(self):
        return ",".join(f"nats://127.0.0.1:{port}" for port in self.hub_ports)

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder):
        require("nats-server", install="make nats")
        free, processes = free_ports(10), {}
        clients, routes, leaves = free[:4], free[4:7], free[7:]
        peers = ", ".join(f'"nats://127.0.0.1:{port}"' for port in routes)
        settings = {
            f"nats-{n + 1}": f"""
                jetstream {{ store_dir: "{folder}/nats-{n + 1}" }}
                cluster {{ name: hub, listen: "127.0.0.1:{routes[n]}", no_advertise: true, routes: [{peers}] }}
                leafnodes {{ listen: "127.0.0.1:{leaves[n]}", no_advertise: true }}"""
            for n in range(3)
        }
        (folder / "logs").mkdir(exist_ok=True)
        async with Link(leaves).open() as uplink:
            settings["nats-leaf"] = f'leafnodes {{ remotes: [{{ url: "nats://127.0.0.1:{uplink.port}" }}] }}'
            try:
                for port, (name, text) in zip(clients, settings.items(), strict=True):
                    file = folder / f"{name}.conf"
                    file.write_text(f'server_name: {name}\nlisten: "127.0.0.1:{port}"\n{text}\n')
                    processes[name] = Child(name, [nats_server(), "-c", str(file)], folder / "logs" / f"{name}.log")
                servers = Servers(processes, clients[:3], clients[3], uplink)
                await servers._form(folder)
                yield servers
            finally:
                stop(processes.values())

    async def _form(self, folder):
        """New servers that start at the same instant sometimes never find all three fit to hold a replica."""
        for _ in range(3):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_FORMING_SECONDS), Bus.persistent(self.url) as bus:
                    while await bus.up():
                        with contextlib.suppress(Unavailable):
                            return await KvStore.open(bus, "formed", int, 3)
                        await asyncio.sleep(0.1)
            stop(self.processes.values())
            for name, child in self.processes.items():
                shutil.rmtree(folder / name, ignore_errors=True)
                child.start()
        raise TimeoutError("the NATS servers do not form a cluster")
