"""Follows a cluster's Subnet objects: applies each, shows its use in its status, and holds up a refused deletion."""

import contextlib

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_ipam.subnet_api import SubnetApi
from moorline_kube.client import KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.api.reports import SubnetReport
from moorline_model.codec import Json, plain
from moorline_model.k8s.meta import Condition, Key
from moorline_model.network.subnets import Subnet, SubnetStatus

_REFRESH_SECONDS = 2


class SubnetController:
    def __init__(self, client: KubeClient, api: SubnetApi, clock: Clock) -> None:
        self._client = client
        self._api = api
        self._clock = clock
        self._reports: dict[str, SubnetReport] = {}
        self._informer = Informer(client, [kinds.SUBNET], clock)
        self._controller = Controller("Subnet", self._reconcile, clock)
        self._informer.listen(kinds.SUBNET, lambda old, new: self._controller.add((new or old).key))

    async def run(self) -> None:
        usage = PeriodicController("the Subnets' use", self._refresh, self._clock, period=_REFRESH_SECONDS)
        await run_until_first(self._informer.run(), self._controller.run(), usage.run())

    async def _refresh(self) -> None:
        """Queues the Subnets whose numbers have changed."""
        before = self._reports
        if self._informer.of(kinds.SUBNET):
            await self._read_reports()
        for key in self._informer.of(kinds.SUBNET):
            if before.get(key[1]) != self._reports.get(key[1]):
                self._controller.add(key)

    async def _read_reports(self) -> None:
        self._reports = {report.name: report for report in (await self._api.subnets(m.Empty())).subnets}

    async def _reconcile(self, key: Key) -> Requeue | None:
        # New reservations go first, or a Subnet that came with them could hand their addresses out.
        for other in list(self._informer.of(kinds.SUBNET).values()):
            if other.spec.reserved and other.key != key and not other.status.conditions:
                with contextlib.suppress(RemoteError):  # its own reconcile tries again
                    await self._sync(other.key)
        return None if await self._sync(key) else Requeue(_REFRESH_SECONDS)

    async def _sync(self, key: Key) -> bool:
        """Declares or withdraws a Subnet, and returns whether that was accepted.

        It reads the object afresh, so that an ipam process whose watch lags does not undo another's work.
        """
        subnet = await self._client.get(kinds.SUBNET, key)
        if subnet is None:
            return True
        others = [finalizer for finalizer in subnet.metadata.finalizers if finalizer != names.SUBNET_FINALIZER]
        if subnet.metadata.deletion_timestamp:
            receipt = await self._api.withdraw(m.Reference(kinds.SUBNET.name, *subnet.key))
            if receipt.result != "refused":
                await self._patch(subnet, {"metadata": {"finalizers": others}})
                return True
        else:
            if names.SUBNET_FINALIZER not in subnet.metadata.finalizers:
                subnet = await self._patch(subnet, {"metadata": {"finalizers": [*others, names.SUBNET_FINALIZER]}})
            receipt = await self._api.declare(subnet)
            if receipt.result in ("created", "configured"):
                await self._read_reports()
        status = self._status(subnet, receipt)
        if status != subnet.status:
            await self._patch(subnet, {"status": plain(status)}, status=True)
        return receipt.result != "refused"

    async def _patch(self, subnet: Subnet, patch: Json, *, status: bool = False) -> Subnet:
        return await self._client.update(kinds.SUBNET, subnet.key, guarded(subnet, patch), status=status)

    def _status(self, subnet: Subnet, receipt: m.Receipt) -> SubnetStatus:
        ready, reason = ("False", "Refused") if receipt.result == "refused" else ("True", "Applied")
        unchanged = (old.last_transition_time for old in subnet.status.conditions if old.status == ready)
        condition = Condition("Ready", ready, reason, receipt.message, next(unchanged, self._clock.timestamp()))
        report = self._reports.get(subnet.name)
        counts = (report.total, report.used, report.free) if report else (0, 0, 0)
        total, used, free = (count if count < 2**63 else str(count) for count in counts)  # the API has 64 bits
        return SubnetStatus(total=total, used=used, free=free, conditions=(condition,))
