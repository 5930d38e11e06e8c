"""Declares, withdraws and lists Subnets. Those of one network that come together are stored in one write."""

import functools
from collections.abc import Sequence

from moorline_common import messages as m
from moorline_common.runtime.coalescer import Coalescer
from moorline_common.runtime.logs import DecisionLog
from moorline_common.sites.registry import SiteRegistry
from moorline_ipam import declarations, metrics
from moorline_ipam.custom_resources import withdraw_unless_followed
from moorline_ipam.ledger import Ledger
from moorline_ipam.store import LedgerStore
from moorline_ipam.subnet_changes import SubnetChanges, together_or_apart
from moorline_kube.client import KubeClient
from moorline_model import kinds
from moorline_model.field_errors import FieldError
from moorline_model.k8s.meta import check_name
from moorline_model.network.subnets import Subnet

_log = DecisionLog(__name__)


class SubnetApi:
    def __init__(
        self, changes: SubnetChanges, store: LedgerStore, registry: SiteRegistry, client: KubeClient | None
    ) -> None:
        """`client` is the cluster whose Subnet objects are followed, if there is one."""
        self._changes = changes
        self._store = store
        self._registry = registry
        self._client = client
        self._declaring = Coalescer(self._declare_all)
        self._withdrawing = Coalescer(self._withdraw_all)
        self._listed = m.Subnets(())
        self._listed_from: tuple[list[Ledger], object] | None = None

    async def subnets(self, _: m.Empty) -> m.Subnets:
        """Lists the Subnets, and brings their gauges up to date. While nothing changes, it returns the same object."""
        awaited = (await self._registry.read()).awaits("addresses")
        ledgers = await self._store.readable()
        if (ledgers, awaited) != self._listed_from:
            reports = [report for ledger in ledgers for report in ledger.reports(awaited)]
            reports.sort(key=lambda report: report.name)
            metrics.count_all_addresses(reports)
            metrics.AWAITED.set(len({cluster for report in reports for cluster in report.waiting_for}))
            self._listed = m.Subnets(tuple(reports), used=sum(ledger.used_count for ledger in ledgers))
        self._listed_from = ledgers, awaited
        return self._listed

    async def apply(self, request: m.ApplySubnets) -> m.Receipts:
        return m.Receipts(tuple(await self._declare_all(request.subnets, is_trial=request.is_trial)))

    async def delete(self, request: m.Delete) -> m.Receipts:
        withdraw = functools.partial(self._withdraw_all, is_trial=request.is_trial)
        return await withdraw_unless_followed(self._client, kinds.SUBNET, request, withdraw)

    async def declare(self, subnet: Subnet) -> m.Receipt:
        return await self._declaring.call(subnet)

    async def withdraw(self, reference: m.Reference) -> m.Receipt:
        return await self._withdrawing.call(reference)

    async def _declare_all(self, subnets: Sequence[Subnet], *, is_trial: bool = False) -> list[m.Receipt]:
        existing = {ledger.network: ledger.subnets for ledger in await self._store.readable()}
        homes = {subnet.name: network for network, members in existing.items() for subnet in members}
        seen = set(homes)
        outcomes: dict[int, bool | str] = {}
        by_network: dict[str, list[int]] = {}
        for index, subnet in enumerate(subnets):
            if problem := _problem_of(subnet, homes.get(subnet.name)):
                outcomes[index] = problem
            else:
                homes[subnet.name] = subnet.spec.network
                by_network.setdefault(subnet.spec.network, []).append(index)
        for network, candidates in by_network.items():
            problems = declarations.overflowing(existing.get(network, ()), [subnets[index] for index in candidates])
            outcomes |= {index: problem for index, problem in zip(candidates, problems, strict=True) if problem}
            indexes = [index for index in candidates if index not in outcomes]
            fitting = [subnets[index] for index in indexes]
            results = await together_or_apart(fitting, self._declare_together, is_trial=is_trial)
            outcomes.update(zip(indexes, results, strict=True))
        receipts = []
        for index, subnet in enumerate(subnets):
            reference = m.Reference(kind=kinds.SUBNET.name, namespace="", name=subnet.name)
            if isinstance(outcome := outcomes[index], str):
                receipts.append(m.Receipt(reference, "refused", outcome))
            elif outcome:
                _log.info("subnet-declared", subnet=subnet.name, network=subnet.spec.network)
                receipts.append(m.Receipt(reference, "configured" if subnet.name in seen else "created"))
                seen.add(subnet.name)
            else:
                receipts.append(m.Receipt(reference, "unchanged"))
        return receipts

    async def _declare_together(self, subnets: Sequence[Subnet]) -> list[bool]:
        """An import that is refused among others is tried alone in the end, and only then kept all the same."""
        first = subnets[0]
        is_import = len(subnets) == 1 and first.is_imported
        changed = await self._changes.make(
            first.spec.network, lambda ledger: declarations.declare(ledger, *subnets), is_import=is_import
        )
        return [subnet.name in changed for subnet in subnets]

    async def _withdraw_all(self, references: Sequence[m.Reference], *, is_trial: bool = False) -> list[m.Receipt]:
        homes = {subnet.name: ledger.network for ledger in await self._store.readable() for subnet in ledger.subnets}
        by_network: dict[str, list[str]] = {}
        for name in dict.fromkeys(reference.name for reference in references if reference.name in homes):
            by_network.setdefault(homes[name], []).append(name)
        outcomes: dict[str, bool | str] = {}
        for network, names in by_network.items():
            withdraw = functools.partial(self._withdraw_together, network)
            results = await together_or_apart(names, withdraw, is_trial=is_trial)
            outcomes.update(zip(names, results, strict=True))
        receipts = []
        for reference in references:
            if isinstance(outcome := outcomes.get(reference.name), str):
                receipts.append(m.Receipt(reference, "refused", outcome))
            elif outcome:
                _log.info("subnet-withdrawn", subnet=reference.name, network=homes[reference.name])
                receipts.append(m.Receipt(reference, "deleted"))
                del outcomes[reference.name]
            else:
                receipts.append(m.Receipt(reference, "absent"))
        return receipts

    async def _withdraw_together(self, network: str, names: Sequence[str]) -> list[bool]:
        changed = await self._changes.make(network, lambda ledger: declarations.withdraw(ledger, *names))
        return [name in changed for name in names]


def _problem_of(subnet: Subnet, home: str | None) -> str | None:
    try:
        check_name(subnet.name)
        subnet.usable()
    except (ValueError, FieldError) as error:
        return str(error)
    if home not in (None, subnet.spec.network):
        return f"it is in network {home!r}; delete it before moving it to another"
    return None
