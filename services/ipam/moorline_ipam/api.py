"""The ipam service's requests. Each reads a ledger, works out its next state, and writes it by compare-and-swap."""

import asyncio
import contextlib
import functools
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.kv.large_store import LargeStore
from moorline_common.kv.store import Conflict, key_of
from moorline_common.sites.continuity import HubState
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import declarations, grants, metrics
from moorline_ipam.ledger import Ledger
from moorline_kube.client import ApiError, KubeClient
from moorline_model import kinds
from moorline_model.api.grants import GrantUpdate, UsageReport
from moorline_model.codec import encode
from moorline_model.field_errors import FieldError
from moorline_model.k8s.meta import check_name
from moorline_model.network.addresses import format_address
from moorline_model.network.subnets import Subnet

T = TypeVar("T")
_TRIES = 20
_HEARING_SECONDS = 8
_MAX_DECLARED_BYTES = 4 << 20
"""Of one network's Subnets. They travel in every report."""
log = logging.getLogger(__name__)


class IpamApi:
    def __init__(self, bus: Bus, store: LargeStore[Ledger], registry: SiteRegistry, client: KubeClient | None) -> None:
        """`client` is the cluster whose Subnet objects are followed, if there is one."""
        self._bus, self._store, self._registry, self._client = bus, store, registry, client
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def report(self, request: m.Standings, cluster: str) -> m.Orders:
        """A ledger that cannot be read or written holds up its own network, and no other."""
        hub = await self._registry.read()
        if request.era not in (None, hub.era):
            raise Unavailable("the hub's store has restarted, and the cluster has yet to join again")
        networks = sorted({*map(subjects.untoken, await self._store.keys()), *request.spaces})
        standings = {network: request.spaces.get(network, UsageReport()) for network in networks}
        orders = await asyncio.gather(*(self._order(cluster, hub, *each) for each in standings.items()))
        answered = {
            network: order for network, order in zip(networks, orders, strict=True) if isinstance(order, GrantUpdate)
        }
        if all(isinstance(order, GrantUpdate | Unreadable) for order in orders):
            await self._registry.reported(cluster, "addresses", hub.era)
        return m.Orders(answered)

    async def _order(
        self, cluster: str, hub: HubState, network: str, standing: UsageReport
    ) -> GrantUpdate | Unavailable:
        async def answer(ledger: Ledger) -> tuple[Ledger, GrantUpdate]:
            paused, barred = bool(hub.awaits("addresses")), cluster in hub.retired

            return grants.answer(ledger, cluster, standing, time.time(), uuid.uuid4().hex, paused=paused, barred=barred)

        started = time.perf_counter()
        try:
            order = await self._change(network, answer)
        except Unavailable as error:
            log.warning("cannot answer %s about network %r: %s", cluster, network, error)
            return error
        if order.grant.held != standing.grant.held:
            self._registry.advance()
            metrics.GRANT.observe(time.perf_counter() - started)
        if order.give_back:
            metrics.RECLAIM.observe(time.perf_counter() - started)
        return order

    async def apply(self, request: m.ApplySubnets) -> m.Receipts:
        return m.Receipts(tuple([await self._apply(subnet) for subnet in request.subnets]))

    async def delete(self, request: m.Delete) -> m.Receipts:
        """Refuses a Subnet that a custom resource declares, since that would declare it again."""
        receipts = []
        for reference in request.objects:
            if await self._has_custom_resource(reference.name):
                remedy = f"kubectl delete subnet {reference.name}"
                receipts.append(m.Receipt(reference, "refused", f"a custom resource declares it: run `{remedy}`"))
            else:
                receipts.append(await self.withdraw(reference))
        return m.Receipts(tuple(receipts))

    async def _has_custom_resource(self, name: str) -> bool:
        try:
            resource = await self._client.get(kinds.SUBNET, ("", name)) if self._client else None
        except ApiError as error:
            raise Unavailable(f"cannot look for a custom resource of Subnet {name}: {error}") from None
        return resource is not None and not resource.metadata.deletion_timestamp

    async def subnets(self, _: m.Empty) -> m.Subnets:
        awaited = (await self._registry.read()).awaits("addresses")
        reports = sorted((r for each in await self._ledgers() for r in each.reports(awaited)), key=lambda r: r.name)
        metrics.ADDRESSES.clear()
        _measure(reports)
        metrics.AWAITED.set(len({cluster for report in reports for cluster in report.waiting_for}))
        return m.Subnets(tuple(reports))

    async def books(self, _: m.Empty) -> m.Books:
        ledgers = await self._ledgers()
        grants = {each.network: {name: a.held | a.offered for name, a in each.accounts.items()} for each in ledgers}
        return m.Books(grants, tuple(subnet for ledger in ledgers for subnet in ledger.subnets))

    async def retire(self, request: m.Retire) -> m.Empty:
        """Takes back the grants of a cluster that a scheduler has retired."""

        async def without(ledger: Ledger) -> tuple[Ledger, None]:
            return grants.retire(ledger, request.cluster) if request.cluster in ledger.accounts else ledger, None

        if request.cluster not in (await self._registry.read()).retired:
            raise Rejected(f"cluster {request.cluster} has not been retired: run `moorline retire`")
        for ledger in await self._ledgers():
            await self._change(ledger.network, without)
        return m.Empty()

    async def _ledgers(self) -> list[Ledger]:
        ledgers = []
        for key in await self._store.keys():
            try:
                ledgers.append((await self._store.get(key)).value)
            except Unreadable as error:
                log.error("leaving out a network's ledger: %s", error)
        return [ledger for ledger in ledgers if ledger]

    async def _network_of(self, name: str) -> str | None:
        return next((each.network for each in await self._ledgers() for s in each.subnets if s.name == name), None)

    async def _apply(self, subnet: Subnet) -> m.Receipt:
        reference = m.Reference("Subnet", "", subnet.name)
        try:
            check_name(subnet.name)
            subnet.usable()
            known = await self._network_of(subnet.name)
            if known not in (None, subnet.spec.network):
                raise Rejected(f"it is in network {known!r}; delete it before moving it to another")
            edit = functools.partial(declarations.declare, subnet=subnet)
            changed = await self._redeclare(subnet.spec.network, edit, is_import=subnet.is_imported)
        except (ValueError, FieldError, Rejected, Unreadable) as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(reference, "unchanged" if not changed else "created" if known is None else "configured")

    async def withdraw(self, reference: m.Reference) -> m.Receipt:
        network = await self._network_of(reference.name)
        if network is None:
            return m.Receipt(reference, "absent")
        try:
            await self._redeclare(network, functools.partial(declarations.withdraw, name=reference.name))
        except Rejected as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(reference, "deleted")

    async def _redeclare(self, network: str, edit: Callable[[Ledger], Ledger], *, is_import: bool = False) -> bool:
        """A cluster leases from the old Subnets until it hears of the new. So it is asked again once it has.

        An import lists addresses that are in use whatever the clusters say, so it stays even if it is refused.
        """

        async def checked(ledger: Ledger) -> tuple[Ledger, tuple[Ledger, Ledger]]:
            ledger = declarations.enrolled(ledger, (name for name in sites if name not in ledger.retired))
            edited = edit(ledger)
            if (size := len(encode(edited.subnets))) > max(_MAX_DECLARED_BYTES, len(encode(ledger.subnets))):
                limit = _MAX_DECLARED_BYTES >> 20
                raise Rejected(f"the Subnets of its network would have {size:,} bytes, and can have {limit} MiB")
            if not is_import:
                for cluster in ledger.accounts:
                    await self._refuse_if_leased(ledger, edited, cluster)
            return edited, (ledger, edited)

        async def undone(ledger: Ledger) -> tuple[Ledger, None]:
            return declarations.restore(ledger, before) if ledger.subnets == after.subnets else ledger, None

        async def objection(cluster: str) -> str | None:
            try:
                await self._until_heard(after, cluster)
                await self._refuse_if_leased(before, after, cluster)
            except Rejected as error:
                return str(error)
            return None

        sites = (await self._registry.read()).sites
        before, after = await self._change(network, checked)
        losers = [name for name in before.accounts if declarations.lost(before, after, name)]
        for problem in filter(None, await asyncio.gather(*map(objection, losers))):
            if is_import:
                raise Rejected(f"{problem}. Its addresses are reserved all the same: run `moorline audit`")
            await self._change(network, undone)
            raise Rejected(problem)
        return after.subnets != before.subnets

    async def _until_heard(self, changed: Ledger, cluster: str) -> None:
        deadline = time.monotonic() + _HEARING_SECONDS
        while time.monotonic() < deadline:
            ledger = (await self._store.get(key_of(changed.network))).value or changed
            if cluster not in ledger.accounts or ledger.accounts[cluster].subnets_version >= changed.subnets_version:
                return
            await asyncio.sleep(0.05)
        raise Rejected(f"cluster {cluster} did not confirm the change")

    async def _refuse_if_leased(self, before: Ledger, after: Ledger, cluster: str) -> None:
        if not (lost := declarations.lost(before, after, cluster)):
            return
        try:
            found = await self._bus.call(subjects.HOLDERS, m.FindHolders(before.network, lost), cluster)
        except Unavailable:
            raise Rejected(f"cluster {cluster} does not answer, and may be using {lost.lowest(4096)!r:.200}") from None
        for holder in found.holders:
            address = next(a.number for each in holder.lease.attachments for a in each.addresses if a.number in lost)
            others = f", and {len(found.holders) - 1}{'+' * found.more} other leases" * (len(found.holders) > 1)
            pod = f"{holder.claim[0]}/{holder.lease.pod}"
            raise Rejected(f"{format_address(address)} is leased to pod {pod} on {cluster}/{holder.lease.node}{others}")

    async def _change(self, network: str, step: Callable[[Ledger], Awaitable[tuple[Ledger, T]]]) -> T:
        async with self._turns[network]:
            for _ in range(_TRIES):
                entry = await self._store.get(key_of(network))
                before = entry.value or Ledger(network)
                after, result = await step(before)
                with contextlib.suppress(Conflict):
                    if after != before:
                        await self._store.put(entry.key, after, entry.revision)
                        await self._publish(before, after)
                    return result
        raise Unavailable("the address ledger is contended")

    async def _publish(self, before: Ledger, after: Ledger) -> None:
        def timeless(ledger: Ledger) -> Ledger:
            return replace(ledger, accounts={name: replace(each, seen=0) for name, each in ledger.accounts.items()})

        if timeless(before) != timeless(after):
            with metrics.PUBLISH.time():
                _measure(reports := after.reports(self._registry.state.awaits("addresses")))
                for subnets in batches(reports, len(reports)) if reports else [()]:
                    await self._bus.publish(subjects.CAPACITY, m.Capacity(after.network, subnets))


def _measure(reports: list[m.SubnetReport]) -> None:
    for report in reports:
        for state in ("total", "granted", "used", "held"):
            metrics.ADDRESSES.labels(report.name, state).set(getattr(report, state))
