"""Puts the ipam service together. All its state is in the store, so any number can run."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import KvStore
from moorline_common.process import Health, run_while_connected
from moorline_common.runtime.tasks import task_scope
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam.api import IpamApi
from moorline_ipam.ledger import Ledger
from moorline_ipam.subnet_controller import SubnetController
from moorline_kube.rest import RestClient

_GAUGE_SECONDS = 5


@dataclass(frozen=True)
class IpamConfig:
    replicas: int = 1
    follow: bool = False
    """Whether to take Subnets from a cluster too: the one in `kubeconfig`, or else the one that this runs in."""
    kubeconfig: Path | None = None
    restore: str = ""


async def main(bus: Bus, health: Health, *, config: IpamConfig) -> None:
    async def serve() -> None:
        registry = await SiteRegistry.open(bus, config.replicas, config.restore)
        ledgers = LargeStore(await KvStore.open(bus, "moorline-addresses", Ledger, config.replicas), Ledger)
        ipam = IpamApi(bus, ledgers, registry, client)
        async with (
            bus.serving(subjects.JOIN, registry.join, shared=True),
            bus.serving(subjects.REPORT, ipam.report, shared=True),
            bus.serving(subjects.APPLY_SUBNETS, ipam.apply, shared=True),
            bus.serving(subjects.DELETE_SUBNETS, ipam.delete, shared=True),
            bus.serving(subjects.ABOUT_IPAM, about_handler(bus), shared=True),
            bus.serving(subjects.LIST_SUBNETS, ipam.subnets, shared=True),
            bus.serving(subjects.BOOKS, ipam.books, shared=True),
            bus.serving(subjects.RETIRE_GRANTS, ipam.retire, shared=True),
            task_scope() as tasks,
        ):
            tasks.create_task(registry.run())
            if client:
                tasks.create_task(SubnetController(client, ipam).run())
            health.ready = True
            while True:  # another ipam process may be the one that changes the numbers
                with contextlib.suppress(Unavailable):
                    await ipam.subnets(m.Empty())
                await asyncio.sleep(_GAUGE_SECONDS)

    async with RestClient.open(config.kubeconfig) if config.follow else contextlib.nullcontext() as client:
        await run_while_connected(bus, health, serve)
