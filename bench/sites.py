"""python -m bench.sites URL FOLDER NODES CLUSTER...

Runs many simulated clusters in one process. Each has its own agent, node driver and connections to NATS.
What a real site keeps to itself does not reach the hub: the driver's calls to the API server, and pings to the leaf.
"""

import asyncio
import sys
from pathlib import Path

import uvloop

from bench import rig
from moorline_agent.config import AgentConfig
from moorline_common.bus.client import Bus
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.garbage import collect_rarely
from moorline_model.codec import encode
from moorline_simulator import agent, node_driver
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient


async def _site(url: str, folder: Path, nodes: int, name: str) -> None:
    (file := folder / f"{name}.json").write_bytes(encode(list(rig.hosts(nodes, name))))
    api = SimulatedApi(None, agent.read_contents([str(file)], name).objects)
    config = AgentConfig(cluster=name, simulated=True)
    drivers = node_driver.SimulatedDriverConfig(name, folder / name)
    async with Bus.connected(url) as agents_bus, Bus.connected(url) as drivers_bus:
        await asyncio.gather(
            agent.run_on(api, agents_bus, Health(), Clock(), config),
            node_driver.run_on(SimulatedClient(api), drivers_bus, Health(), Clock(), drivers),
        )


async def _sites(url: str, folder: str, nodes: str, *names: str) -> None:
    await asyncio.gather(*(_site(url, Path(folder), int(nodes), name) for name in names))


if __name__ == "__main__":
    collect_rarely()
    uvloop.run(_sites(*sys.argv[1:]))
