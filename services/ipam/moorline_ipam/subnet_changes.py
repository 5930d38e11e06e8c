"""Changes the Subnets of one network, and takes the change back if it would leave a leased address outside them."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import declarations
from moorline_ipam.confirmation import confirms
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import LedgerStore
from moorline_model.codec import encode
from moorline_model.network.addresses import format_address

T = TypeVar("T")


async def together_or_apart(
    items: Sequence[T], change: Callable[[Sequence[T]], Awaitable[list[bool]]], *, is_trial: bool = False
) -> list[bool | str]:
    """Returns for each item whether it changed anything, or why it was refused.

    It makes one change of them all. If that is refused, it tries each half, so that only the items at fault are.
    In a trial, it gives that refusal for all.
    """
    try:
        return [*await change(items)] if items else []
    except (Rejected, Unreadable) as error:
        if is_trial or len(items) == 1:
            return [str(error)] * len(items)
    middle = len(items) // 2
    return await together_or_apart(items[:middle], change) + await together_or_apart(items[middle:], change)


class SubnetChanges:
    def __init__(self, bus: Bus, store: LedgerStore, registry: SiteRegistry, clock: Clock) -> None:
        self._bus = bus
        self._store = store
        self._registry = registry
        self._clock = clock

    async def make(self, network: str, edit: Callable[[Ledger], Ledger], *, is_import: bool = False) -> set[str]:
        """Changes a network's Subnets, and returns the names of those that differ now. Raises Rejected.

        A cluster leases from the old Subnets until it hears of the new, so it is asked both before and after that.
        An import lists addresses that are in use whatever the clusters say, so it stays even if it is refused.
        """

        async def change(ledger: Ledger) -> tuple[Ledger, tuple[Ledger, Ledger]]:
            ledger = declarations.enrolled(ledger, (name for name in sites if name not in ledger.retired))
            edited = edit(ledger)
            if edited is ledger:
                return ledger, (ledger, ledger)
            if problem := declarations.too_large(len(encode(ledger.subnets)), len(encode(edited.subnets))):
                raise Rejected(problem)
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
        if after is before:
            return set()
        losers = [cluster for cluster in before.accounts if declarations.lost(before, after, cluster)]
        if objections := list(filter(None, await asyncio.gather(*map(objection_of, losers)))):
            if is_import:
                raise Rejected(f"{objections[0]}. Its addresses are reserved all the same: run `moorline audit`")
            await self._store.update(network, change_back)
            raise Rejected(objections[0])
        old, new = before.plan.subnets, after.plan.subnets
        return {name for name in old | new if old.get(name) != new.get(name)}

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
        more = f", and {len(others)}{'+' if found.more else ''} other leases there" if others else ""
        raise Rejected(f"{format_address(address)} is leased to pod {pod} on {cluster}/{first.lease.node}{more}")
