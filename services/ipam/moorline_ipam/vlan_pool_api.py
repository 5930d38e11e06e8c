"""Declares and withdraws VlanPools. They are kept, and reach the clusters, with the default network's Subnets."""

from collections.abc import Callable

from moorline_common import messages as m
from moorline_common.runtime.logs import DecisionLog
from moorline_ipam import declarations
from moorline_ipam.custom_resources import withdraw_unless_followed
from moorline_ipam.ledger import Ledger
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
    def __init__(self, store: LedgerStore, client: KubeClient | None) -> None:
        """`client` is the cluster whose VlanPool objects are followed, if there is one."""
        self._store = store
        self._client = client

    async def apply(self, request: m.ApplyVlanPools) -> m.Receipts:
        return m.Receipts(tuple([await self.declare(pool) for pool in request.pools]))

    async def delete(self, request: m.Delete) -> m.Receipts:
        return await withdraw_unless_followed(self._client, kinds.VLAN_POOL, request, self.withdraw)

    async def declare(self, pool: VlanPool) -> m.Receipt:
        reference = m.Reference(kind=kinds.VLAN_POOL.name, namespace="", name=pool.name)
        pool = VlanPool(ObjectMeta(pool.name, labels=pool.metadata.labels), spec=pool.spec)

        def add(pools: dict[str, VlanPool]) -> None:
            if pool.name not in pools and len(pools) >= _MOST_POOLS:
                raise ValueError(f"the fleet can have {_MOST_POOLS:,} VlanPools")
            pools[pool.name] = pool

        try:
            check_name(pool.name)
            pool.ids()
            before = await self._edit(add)
        except (ValueError, FieldError) as error:
            return m.Receipt(reference, "refused", str(error))
        if before.get(pool.name) == pool:
            return m.Receipt(reference, "unchanged")
        _log.info("vlan-pool-declared", pool=pool.name)
        return m.Receipt(reference, "configured" if pool.name in before else "created")

    async def withdraw(self, reference: m.Reference) -> m.Receipt:
        if reference.name not in await self._edit(lambda pools: pools.pop(reference.name, None)):
            return m.Receipt(reference, "absent")
        _log.info("vlan-pool-withdrawn", pool=reference.name)
        return m.Receipt(reference, "deleted")

    async def _edit(self, change: Callable[[dict[str, VlanPool]], object]) -> dict[str, VlanPool]:
        """Changes the pools, and returns them as they were, by name."""

        async def step(ledger: Ledger) -> tuple[Ledger, dict[str, VlanPool]]:
            before = {pool.name: pool for pool in ledger.vlan_pools}
            after = dict(before)
            change(after)
            return ledger if after == before else declarations.with_vlan_pools(ledger, after.values()), before

        return await self._store.update("", step)
