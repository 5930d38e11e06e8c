"""Puts the ipam service together. All its state is in the store, so any number can run."""

import asyncio
import contextlib
from dataclasses import dataclass
from pathlib import Path

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.about import telling
from moorline_common.bus import Bus
from moorline_common.errors import Unavailable
from moorline_common.large_store import LargeStore
from moorline_common.registry import Registry
from moorline_common.service import Health, while_connected
from moorline_common.store import Store
from moorline_common.tasks import owned
from moorline_ipam.following import Following
from moorline_ipam.ledger import Ledger
from moorline_ipam.requests import Ipam
from moorline_kube.kubernetes import KubernetesCluster

_GAUGE_SECONDS = 5


@dataclass(frozen=True)
class Settings:
    replicas: int = 1
    follow: bool = False
    """Whether to take Subnets from a cluster too: the one in `kubeconfig`, or else the one that this runs in."""
    kubeconfig: Path | None = None
    restore: str = ""


async def main(bus: Bus, health: Health, *, settings: Settings) -> None:
    async def serve() -> None:
        registry = await Registry.open(bus, settings.replicas, settings.restore)
        ledgers = LargeStore(await Store.open(bus, "moorline-addresses", Ledger, settings.replicas), Ledger)
        ipam = Ipam(bus, ledgers, registry, port)
        async with (
            bus.serving(subjects.JOIN, registry.join, shared=True),
            bus.serving(subjects.REPORT, ipam.report, shared=True),
            bus.serving(subjects.APPLY_SUBNETS, ipam.apply, shared=True),
            bus.serving(subjects.DELETE_SUBNETS, ipam.delete, shared=True),
            bus.serving(subjects.ABOUT_IPAM, telling(bus), shared=True),
            bus.serving(subjects.LIST_SUBNETS, ipam.subnets, shared=True),
            bus.serving(subjects.BOOKS, ipam.books, shared=True),
            bus.serving(subjects.RETIRE_GRANTS, ipam.retire, shared=True),
            owned() as tasks,
        ):
            tasks.create_task(registry.run())
            if port:
                tasks.create_task(Following(port, ipam).run())
            health.ready = True
            while True:  # another ipam process may be the one that changes the numbers
                with contextlib.suppress(Unavailable):
                    await ipam.subnets(m.Empty())
                await asyncio.sleep(_GAUGE_SECONDS)

    async with KubernetesCluster.open(settings.kubeconfig) if settings.follow else contextlib.nullcontext() as port:
        await while_connected(bus, health, serve)
