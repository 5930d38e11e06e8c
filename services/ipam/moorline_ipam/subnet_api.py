"""Declares, withdraws and lists Subnets. A change that would take away a leased address is refused."""

import asyncio
import functools
from collections.abc import Callable

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import declarations, metrics
from moorline_ipam.confirmation import confirms
from moorline_ipam.custom_resources import withdraw_unless_followed
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import LedgerStore
from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.codec import encode
from moorline_model.field_errors import FieldError
from moorline_model.k8s.meta import check_name
from moorline_model.network.addresses import format_address
from moorline_model.network.subnets import Subnet

_MAX_DECLARED_BYTES = 4 << 20
"""Of one network's Subnets. They travel in every report."""
_log = DecisionLog(__name__)


class SubnetApi:
    def __init__(
        self, bus: Bus, store: LedgerStore, registry: SiteRegistry, client: KubeClient | None, clock: Clock
    ) -> None:
        """`client` is the cluster whose Subnet objects are followed, if there is one."""
        self._bus = bus
        self._store = store
        self._registry = registry
        self._client = client
        self._clock = clock

    async def subnets(self, _: m.Empty) -> m.Subnets:
        """Lists the Subnets, and brings their gauges up to date."""
        awaited = (await self._registry.read()).awaits("addresses")
        ledgers = await self._store.readable()
        reports = [report for ledger in ledgers for report in ledger.reports(awaited)]
        reports.sort(key=lambda report: report.name)
        metrics.ADDRESSES.clear()
        metrics.count_addresses(reports)
        metrics.AWAITED.set(len({cluster for report in reports for cluster in report.waiting_for}))
        return m.Subnets(tuple(reports), used=sum(ledger.used_count for ledger in ledgers))

    async def apply(self, request: m.ApplySubnets) -> m.Receipts:
        return m.Receipts(tuple([await self.declare(subnet) for subnet in request.subnets]))

    async def delete(self, request: m.Delete) -> m.Receipts:
        return await withdraw_unless_followed(self._client, kinds.SUBNET, request, self.withdraw)

    async def declare(self, subnet: Subnet) -> m.Receipt:
        reference = m.Reference(kind=kinds.SUBNET.name, namespace="", name=subnet.name)
        try:
            check_name(subnet.name)
            subnet.usable()
            known = await self._network_of(subnet.name)
            if known not in (None, subnet.spec.network):
                raise Rejected(f"it is in network {known!r}; delete it before moving it to another")
            edit = functools.partial(declarations.declare, subnet=subnet)
            has_changed = await self._redeclare(subnet.spec.network, edit, is_import=subnet.is_imported)
        except (ValueError, FieldError, Rejected, Unreadable) as error:
            return m.Receipt(reference, "refused", str(error))
        if not has_changed:
            return m.Receipt(reference, "unchanged")
        _log.info("subnet-declared", subnet=subnet.name, network=subnet.spec.network)
        return m.Receipt(reference, "created" if known is None else "configured")

    async def withdraw(self, reference: m.Reference) -> m.Receipt:
        network = await self._network_of(reference.name)
        if network is None:
            return m.Receipt(reference, "absent")
        try:
            await self._redeclare(network, functools.partial(declarations.withdraw, name=reference.name))
        except Rejected as error:
            return m.Receipt(reference, "refused", str(error))
        _log.info("subnet-withdrawn", subnet=reference.name, network=network)
        return m.Receipt(reference, "deleted")

    async def _network_of(self, name: str) -> str | None:
        for ledger in await self._store.readable():
            if any(subnet.name == name for subnet in ledger.subnets):
                return ledger.network
        return None

    async def _redeclare(self, network: str, edit: Callable[[Ledger], Ledger], *, is_import: bool = False) -> bool:
        """Changes a network's Subnets, and returns whether they differ now. Raises Rejected.

        A cluster leases from the old Subnets until it hears of the new, so it is asked both before and after that.
        An import lists addresses that are in use whatever the clusters say, so it stays even if it is refused.
        """

        async def change(ledger: Ledger) -> tuple[Ledger, tuple[Ledger, Ledger]]:
            ledger = declarations.enrolled(ledger, (name for name in sites if name not in ledger.retired))
            edited = edit(ledger)
            size = len(encode(edited.subnets))
            if size > max(_MAX_DECLARED_BYTES, len(encode(ledger.subnets))):
                limit = _MAX_DECLARED_BYTES >> 20
                raise Rejected(f"the Subnets of its network would have {size:,} bytes, and can have {limit} MiB")
            if not is_import:
                for cluster in ledger.accounts:
                    await self._refuse_if_leased(ledger, edited, cluster)
            return edited, (ledger, edited)

        async def change_back(ledger: Ledger) -> tuple[Ledger, None]:
            return declarations.restore(ledger, before) if ledger.subnets == after.subnets else ledger, None

        async def objection_of(cluster: str) -> str | None:
            if not await confirms(self._store, after, cluster, self._clock):
                return f"cluster {cluster} did not confirm the change"
            try:
                await self._refuse_if_leased(before, after, cluster)
            except Rejected as error:
                return str(error)
            return None

        sites = (await self._registry.read()).sites
        before, after = await self._store.update(network, change)
        losers = [cluster for cluster in before.accounts if declarations.lost(before, after, cluster)]
        if objections := list(filter(None, await asyncio.gather(*map(objection_of, losers)))):
            if is_import:
                raise Rejected(f"{objections[0]}. Its addresses are reserved all the same: run `moorline audit`")
            await self._store.update(network, change_back)
            raise Rejected(objections[0])
        return after.subnets != before.subnets

    async def _refuse_if_leased(self, before: Ledger, after: Ledger, cluster: str) -> None:
        if not (lost := declarations.lost(before, after, cluster)):
            return
        try:
            for kept in (False, True, False):  # an owner's address may pass to its next pod between two questions
                found = await self._bus.call(subjects.HOLDERS, m.FindHolders(before.network, lost, kept=kept), cluster)
                if found.holders:
                    break
        except Unavailable:
            raise Rejected(f"cluster {cluster} does not answer, and may be using {lost.lowest(4096)!r:.200}") from None
        if not found.holders:
            return
        first, *others = found.holders
        address = next(address for _, address in first.lease.addresses if address in lost)
        if first.kept:
            owner = first.lease.attachments[0].owner
            raise Rejected(f"{format_address(address)} is kept by {owner} in {cluster}/{first.claim[0]}")
        pod = f"{first.claim[0]}/{first.lease.pod}"
        more = f", and {len(others)}{'+' if found.more else ''} other leases" if others else ""
        raise Rejected(f"{format_address(address)} is leased to pod {pod} on {cluster}/{first.lease.node}{more}")
