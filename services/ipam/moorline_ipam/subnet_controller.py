"""Follows a cluster's Subnet objects, and shows each one's use in its status."""

import contextlib

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_ipam.custom_resources import RETRY_SECONDS, CustomResourceController
from moorline_ipam.subnet_api import SubnetApi
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.api.reports import SubnetReport
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.network.subnets import Subnet


class SubnetController(CustomResourceController[Subnet]):
    def __init__(self, client: KubeClient, api: SubnetApi, clock: Clock) -> None:
        super().__init__(client, kinds.SUBNET, names.SUBNET_FINALIZER, api, clock)
        self._api = api
        self._reports: dict[str, SubnetReport] = {}
        self._versions: dict[Key, str] = {}
        """Each Subnet's version from just before the reports were read. A later one may have newer counts than they."""

    async def run(self) -> None:
        usage = PeriodicController("the Subnets' use", self._refresh, self._clock, period=RETRY_SECONDS)
        await run_until_first(super().run(), usage.run())

    async def _refresh(self) -> None:
        """Queues the Subnets whose status has other counts than the store."""
        if self._informer.of(kinds.SUBNET):
            await self._read_reports()
        for key, subnet in self._informer.of(kinds.SUBNET).items():
            if self._differs(subnet):
                self._controller.add(key)

    async def _read_reports(self) -> None:
        versions = {key: subnet.metadata.resource_version for key, subnet in self._informer.of(kinds.SUBNET).items()}
        self._reports = {report.name: report for report in (await self._api.subnets(m.Empty())).subnets}
        self._versions = versions

    async def _reconcile(self, key: Key) -> Requeue | None:
        # New reservations go first, or a Subnet that came with them could hand their addresses out.
        for other in list(self._informer.of(kinds.SUBNET).values()):
            is_unread = other.status.observed_generation != other.metadata.generation
            if other.spec.reserved and other.key != key and is_unread:
                with contextlib.suppress(RemoteError):  # its own reconcile tries again
                    await self._sync(other.key)
        return await super()._reconcile(key)

    async def _counts(self, value: Subnet, receipt: m.Receipt) -> Json:
        is_newer = value.metadata.resource_version != self._versions.get(value.key)  # another ipam may have written it
        if receipt.result in ("created", "configured") or (is_newer and self._differs(value)):
            await self._read_reports()
        return self._known_counts(value)

    def _differs(self, value: Subnet) -> bool:
        return any(getattr(value.status, name) != count for name, count in self._known_counts(value).items())

    def _known_counts(self, value: Subnet) -> Json:
        report = self._reports.get(value.name)
        counts = {name: getattr(report, name) if report else 0 for name in ("total", "used", "kept", "free")}
        return {name: count if count < 2**63 else str(count) for name, count in counts.items()}  # the API has 64 bits
