"""Runs the real agent on a simulated cluster that lives in the same process."""

import asyncio
import contextlib
from pathlib import Path
from typing import NamedTuple

from moorline_agent.config import AgentConfig
from moorline_agent.main import run_agent
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import SettingsError
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_manifests.fleets import fleet_of
from moorline_manifests.reader import read
from moorline_model.codec import Json
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from moorline_simulator.controllers.manager import run_controllers
from moorline_simulator.journal import Journal
from moorline_simulator.machines import SimulatedMachines
from moorline_simulator.volumes import SimulatedVolumes

_IDENTITY = "simulation"
"""The same on every start. The lock on the state folder shuts out a second agent, so a restart need not wait."""


class InitialContents(NamedTuple):
    labels: dict[str, str]
    objects: list[Json]


def read_contents(files: list[str], cluster: str) -> InitialContents:
    """Reads one cluster of a fleet from files. Without files, the cluster is empty."""
    if not files:
        return InitialContents(labels={}, objects=[])
    manifests = read(files)
    clusters = fleet_of(manifests).clusters
    if cluster not in clusters:
        raise SettingsError(f"the files have no cluster {cluster!r}, only {', '.join(clusters)}")
    objects = [kind.body(value) for kind, value in clusters[cluster].objects]
    return InitialContents(labels=clusters[cluster].labels, objects=objects + manifests.scaling.bodies(cluster))


async def main(
    bus: Bus, health: Health, clock: Clock, *, config: AgentConfig, contents: InitialContents, state_dir: Path | None
) -> None:
    """A cluster in `state_dir` wins over `contents`."""
    with Journal.open(state_dir) if state_dir else contextlib.nullcontext() as journal:
        await run_on(SimulatedApi(journal, contents.objects, clock), bus, health, clock, config)


async def run_on(api: SimulatedApi, bus: Bus, health: Health, clock: Clock, config: AgentConfig) -> None:
    """Serves the cluster's API to its node driver, and runs its controllers and its agent."""

    async def serve_api() -> None:
        async with bus.serving(subjects.SIMULATED_API, api, config.cluster, drained=False):  # its watches never end
            await asyncio.Future()

    async with task_scope() as tasks:
        tasks.create_task(serve_api())
        tasks.create_task(SimulatedMachines(SimulatedClient(api), clock).run())
        tasks.create_task(SimulatedVolumes(SimulatedClient(api), clock).run())
        tasks.create_task(run_controllers(SimulatedClient(api), clock))
        await run_agent(bus, health, clock, config, SimulatedClient(api), _IDENTITY)
