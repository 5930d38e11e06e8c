"""Puts the ipam service together. All its state is in the store, so any number can run."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.about import about_handler
from moorline_common.bus.client import Bus
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import KvStore
from moorline_common.kv.stream import Retention
from moorline_common.process import Health, run_while_connected
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Runnable
from moorline_common.runtime.tasks import run_until_first
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam.custom_resources import CustomResourceController
from moorline_ipam.grant_api import GrantApi
from moorline_ipam.history.api import HistoryApi
from moorline_ipam.ledger import Ledger
from moorline_ipam.liveness import Liveness
from moorline_ipam.store import BUCKET, LedgerStore
from moorline_ipam.subnet_api import SubnetApi
from moorline_ipam.subnet_changes import SubnetChanges
from moorline_ipam.subnet_controller import SubnetController
from moorline_ipam.vlan_pool_api import VlanPoolApi
from moorline_kube.rest import RestClient
from moorline_model import kinds, names

_GAUGE_SECONDS = 5


@dataclass(frozen=True)
class IpamConfig:
    replicas: int = 1
    follow: bool = False
    """Whether to follow a cluster's custom resources: the one in `kubeconfig`, or else the one that this runs in."""
    kubeconfig: Path | None = None
    restore: str = ""
    history_days: float = 30
    history_mib: int = 256


async def main(bus: Bus, health: Health, clock: Clock, *, config: IpamConfig) -> None:
    async def serve() -> None:
        registry = await SiteRegistry.open(bus, clock, config.replicas, config.restore)
        store = LedgerStore(
            bus, LargeStore(await KvStore.open(bus, BUCKET, Ledger, config.replicas), Ledger), registry, clock
        )
        liveness = Liveness(bus, clock)
        grants = GrantApi(store, registry, liveness, clock)
        subnets = SubnetApi(SubnetChanges(bus, store, registry, clock), store, registry, client)
        pools = VlanPoolApi(store, registry, liveness, client, clock)
        retention = Retention(config.history_days * 86400, config.history_mib << 20, config.replicas)
        history = HistoryApi(bus, retention, clock)

        async def update_gauges() -> None:  # another ipam process may be the one that changes the numbers
            await subnets.subnets(m.Empty())

        controllers: list[Runnable] = [
            registry,
            store,
            history,
            PeriodicController("the gauges", update_gauges, clock, period=_GAUGE_SECONDS),
        ]
        if client:
            controllers.append(SubnetController(client, subnets, clock))
            controllers.append(
                CustomResourceController(client, kinds.VLAN_POOL, names.VLAN_POOL_FINALIZER, pools, clock)
            )
        async with (
            bus.listening(subjects.HEARD, liveness.on_heard),
            bus.serving(subjects.JOIN, registry.join, shared=True),
            bus.serving(subjects.REPORT, grants.report, shared=True),
            bus.serving(subjects.BOOKS, grants.grants, shared=True),
            bus.serving(subjects.RETIRE_GRANTS, grants.retire, shared=True),
            bus.serving(subjects.APPLY_SUBNETS, subnets.apply, shared=True),
            bus.serving(subjects.DELETE_SUBNETS, subnets.delete, shared=True),
            bus.serving(subjects.LIST_SUBNETS, subnets.subnets, shared=True),
            bus.serving(subjects.APPLY_VLAN_POOLS, pools.apply, shared=True),
            bus.serving(subjects.DELETE_VLAN_POOLS, pools.delete, shared=True),
            bus.serving(subjects.ADD_HISTORY, history.add, shared=True),
            bus.serving(subjects.HISTORY, history.find, shared=True),
            bus.serving(subjects.ABOUT_IPAM, about_handler(bus), shared=True),
        ):
            health.ready = True
            await run_until_first(*(controller.run() for controller in controllers))

    async with RestClient.open(config.kubeconfig) if config.follow else contextlib.nullcontext() as client:
        await run_while_connected(bus, health, clock, serve)
