"""Declares and withdraws VlanPools. They are kept, and reach the clusters, with the default network's Subnets."""

import asyncio
from collections.abc import Callable, Sequence

from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import declarations
from moorline_ipam.confirmation import confirms
from moorline_ipam.custom_resources import withdraw_unless_followed
from moorline_ipam.ledger import Ledger
from moorline_ipam.liveness import Liveness
from moorline_ipam.store import LedgerStore
from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.field_errors import FieldError
from moorline_model.k8s.meta import ObjectMeta, check_name
from moorline_model.network.vlan_pools import VlanPool

_MOST_POOLS = 1024
"""They travel in every report."""
_log = DecisionLog(__name__)


class VlanPoolApi:
    def __init__(
        self, store: LedgerStore, registry: SiteRegistry, liveness: Liveness, client: KubeClient | None, clock: Clock
    ) -> None:
        """`client` is the cluster whose VlanPool objects are followed, if there is one."""
        self._store = store
        self._registry = registry
        self._liveness = liveness
        self._client = client
        self._clock = clock

    async def apply(self, request: m.ApplyVlanPools) -> m.Receipts:
        """Answers once the clusters have the pools, so that these hold for the pods that are submitted next."""
        receipts = tuple([await self._store_pool(pool) for pool in request.pools])
        await self._until_heard()
        return m.Receipts(receipts)

    async def delete(self, request: m.Delete) -> m.Receipts:
        return await withdraw_unless_followed(self._client, kinds.VLAN_POOL, request, self._withdraw_all)

    async def declare(self, pool: VlanPool) -> m.Receipt:
        return (await self.apply(m.ApplyVlanPools((pool,)))).receipts[0]

    async def withdraw(self, reference: m.Reference) -> m.Receipt:
        if reference.name not in await self._edit(lambda pools: pools.pop(reference.name, None)):
            return m.Receipt(reference, "absent")
        _log.info("vlan-pool-withdrawn", pool=reference.name)
        return m.Receipt(reference, "deleted")

    async def _withdraw_all(self, references: Sequence[m.Reference]) -> list[m.Receipt]:
        return [await self.withdraw(reference) for reference in references]

    async def _store_pool(self, pool: VlanPool) -> m.Receipt:
        reference = m.Reference(kind=kinds.VLAN_POOL.name, namespace="", name=pool.name)
        pool = VlanPool(ObjectMeta(pool.name, labels=pool.metadata.labels), spec=pool.spec)

        def add(pools: dict[str, VlanPool]) -> None:
            if pool.name not in pools and len(pools) >= _MOST_POOLS:
                raise ValueError(f"the fleet can have {_MOST_POOLS:,} VlanPools")
            pools[pool.name] = pool

        try:
            check_name(pool.name)
            pool.check()
            before = await self._edit(add)
        except (ValueError, FieldError) as error:
            return m.Receipt(reference, "refused", str(error))
        if before.get(pool.name) == pool:
            return m.Receipt(reference, "unchanged")
        _log.info("vlan-pool-declared", pool=pool.name)
        return m.Receipt(reference, "configured" if pool.name in before else "created")

    async def _until_heard(self) -> None:
        """Waits for each cluster but those that have gone silent, which hear of the pools when they are back."""
        if ledger := await self._store.get(""):
            live = self._liveness.live(ledger)
            expected = (name for name, account in ledger.accounts.items() if name in live or not account.number)
            await asyncio.gather(*(confirms(self._store, ledger, cluster, self._clock) for cluster in expected))

    async def _edit(self, change: Callable[[dict[str, VlanPool]], object]) -> dict[str, VlanPool]:
        """Changes the pools, and returns them as they were, by name."""

        async def step(ledger: Ledger) -> tuple[Ledger, dict[str, VlanPool]]:
            before = {pool.name: pool for pool in ledger.vlan_pools}
            after = dict(before)
            change(after)
            if after == before:
                return ledger, before
            ledger = declarations.enrolled(ledger, (name for name in sites if name not in ledger.retired))
            return declarations.with_vlan_pools(ledger, after.values()), before

        sites = (await self._registry.read()).sites
        return await self._store.update("", step)
