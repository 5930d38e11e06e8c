"""Follows a cluster's Subnet objects: applies each, shows its use in its status, and holds up a refused deletion."""

import asyncio
import logging

from moorline_common import messages as m
from moorline_common.runtime.tasks import WorkQueue, run_until_first
from moorline_ipam.api import IpamApi
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError, KubeClient, guarded, timestamp
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.k8s.meta import Condition, Key
from moorline_model.network.subnets import Subnet, SubnetStatus

_REFRESH_SECONDS = 2
log = logging.getLogger(__name__)


class SubnetController:
    def __init__(self, client: KubeClient, ipam: IpamApi) -> None:
        self._client, self._ipam = client, ipam
        self._informer, self._queue = Informer(client, [kinds.SUBNET]), WorkQueue(self._attend, workers=1)
        self._reports: dict[str, m.SubnetReport] = {}
        self._informer.listen(kinds.SUBNET, lambda old, new: self._queue.add((new or old).key))

    async def run(self) -> None:
        await run_until_first(self._informer.run(), self._queue.run(), self._refresh())

    async def _refresh(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            before = self._reports
            if self._informer.of(kinds.SUBNET):
                await self._read_reports()
            for key in self._informer.of(kinds.SUBNET):
                if before.get(key[1]) != self._reports.get(key[1]):
                    self._queue.add(key)

    async def _read_reports(self) -> None:
        self._reports = {report.name: report for report in (await self._ipam.subnets(m.Empty())).subnets}

    async def _attend(self, key: Key) -> float | None:
        """New reservations go first, or a Subnet that came with them could hand their addresses out."""
        for other in [each for each in self._informer.of(kinds.SUBNET).values() if each.spec.reserved]:
            if other.key != key and not other.status.conditions:
                await self._attend_one(other.key)
        return await self._attend_one(key)

    async def _attend_one(self, key: Key) -> float | None:
        """It reads afresh, so that an ipam process whose watch lags does not undo another's work."""
        try:
            subnet = await self._client.get(kinds.SUBNET, key)
            return _REFRESH_SECONDS if subnet and not await self._carry_out(subnet) else None
        except API_ERRORS as error:
            if not (isinstance(error, ApiError) and error.status == CONFLICT):
                log.warning("Subnet %s: %s", key[1], error)
            return _REFRESH_SECONDS

    async def _carry_out(self, subnet: Subnet) -> bool:
        """Says whether the object's wish was met."""
        others = [each for each in subnet.metadata.finalizers if each != names.SUBNET_FINALIZER]
        if subnet.metadata.deletion_timestamp:
            receipt = await self._ipam.withdraw(m.Reference(kinds.SUBNET.name, *subnet.key))
            if receipt.result != "refused":
                await self._write(subnet, {"metadata": {"finalizers": others}})
                return True
        else:
            if names.SUBNET_FINALIZER not in subnet.metadata.finalizers:
                subnet = await self._write(subnet, {"metadata": {"finalizers": [*others, names.SUBNET_FINALIZER]}})
            (receipt,) = (await self._ipam.apply(m.ApplySubnets((subnet,)))).receipts
            if receipt.result in ("created", "configured"):
                await self._read_reports()
        if (status := _status(subnet, receipt, self._reports.get(subnet.name))) != subnet.status:
            await self._write(subnet, {"status": plain(status)}, status=True)
        return receipt.result != "refused"

    async def _write(self, subnet: Subnet, patch: Json, *, status: bool = False) -> Subnet:
        return await self._client.update(kinds.SUBNET, subnet.key, guarded(subnet, patch), status=status)


def _status(subnet: Subnet, receipt: m.Receipt, report: m.SubnetReport | None) -> SubnetStatus:
    ready, reason = ("False", "Refused") if receipt.result == "refused" else ("True", "Applied")
    since = next((each.last_transition_time for each in subnet.status.conditions if each.status == ready), timestamp())
    counts = (report.total, report.used, report.free) if report else (0, 0, 0)
    total, used, free = (count if count < 2**63 else str(count) for count in counts)  # the API's integers have 64 bits
    return SubnetStatus(total, used, free, (Condition("Ready", ready, reason, receipt.message, since),))
