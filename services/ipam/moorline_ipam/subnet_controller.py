"""Follows a cluster's Subnet objects, and shows each one's use in its status."""

import asyncio
from collections.abc import Sequence

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.coalescer import Coalescer
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.tasks import run_until_first
from moorline_ipam.custom_resources import RETRY_SECONDS, CustomResourceController
from moorline_ipam.subnet_api import SubnetApi
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.api.reports import SubnetReport
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.network.subnets import Subnet

_WORKERS = 128
"""The Subnets that are synced at one time share a write of the ledger."""


class SubnetController(CustomResourceController[Subnet]):
    def __init__(self, client: KubeClient, api: SubnetApi, clock: Clock) -> None:
        super().__init__(client, kinds.SUBNET, names.SUBNET_FINALIZER, api, clock, _WORKERS)
        self._api = api
        self._listed = m.Subnets(())
        self._compared = self._listed
        """The listing with which every status was last compared."""
        self._reports: dict[str, SubnetReport] = {}
        self._versions: dict[Key, str] = {}
        """Each Subnet's version from just before the reports were read. A later one may have newer counts than they."""
        self._reading = Coalescer(self._read_reports)
        self._reserving: set[Key] = set()
        """The Subnets with reservations that have changed since they were declared."""
        self._reservations_first = asyncio.Lock()
        self._syncing: KeyedLock[Key] = KeyedLock()
        self._informer.listen(kinds.SUBNET, self._note_reservations)

    async def run(self) -> None:
        usage = PeriodicController("the Subnets' use", self._refresh, self._clock, period=RETRY_SECONDS)
        await run_until_first(super().run(), usage.run())

    async def _refresh(self) -> None:
        """Queues the Subnets whose status has other counts than the store."""
        if self._informer.of(kinds.SUBNET):
            await self._reading.call(None)
        if self._compared is not self._listed:
            self._compared = self._listed
            for key, subnet in self._informer.of(kinds.SUBNET).items():
                if self._differs(subnet):
                    self._controller.add(key)

    async def _read_reports(self, callers: Sequence[None]) -> Sequence[None]:
        versions = {key: subnet.metadata.resource_version for key, subnet in self._informer.of(kinds.SUBNET).items()}
        listed = await self._api.subnets(m.Empty())
        if listed is not self._listed:
            self._listed = listed
            self._reports = {report.name: report for report in listed.subnets}
        self._versions = versions
        return callers

    def _note_reservations(self, old: Subnet | None, new: Subnet | None) -> None:
        if new and new.spec.reserved and new.status.observed_generation != new.metadata.generation:
            self._reserving.add(new.key)
        elif old:
            self._reserving.discard(old.key)

    async def _reconcile(self, key: Key) -> Requeue | None:
        # New reservations go first, or a Subnet that came with them could hand their addresses out.
        async with self._reservations_first:
            waiting = sorted(self._reserving)
            for start in range(0, len(waiting), _WORKERS):
                await asyncio.gather(*map(self._sync_ahead, waiting[start : start + _WORKERS]))
        return await super()._reconcile(key)

    async def _sync_ahead(self, key: Key) -> None:
        self._reserving.discard(key)
        try:
            await self._sync(key)
        except RemoteError:  # its own reconcile reports that
            self._reserving.add(key)

    async def _sync(self, key: Key) -> bool:
        async with self._syncing.hold(key):
            return await super()._sync(key)

    async def _counts(self, value: Subnet, receipt: m.Receipt) -> Json:
        is_newer = value.metadata.resource_version != self._versions.get(value.key)  # another ipam may have written it
        if receipt.result in ("created", "configured") or (is_newer and self._differs(value)):
            await self._reading.call(None)
        return self._known_counts(value)

    def _differs(self, value: Subnet) -> bool:
        return any(getattr(value.status, name) != count for name, count in self._known_counts(value).items())

    def _known_counts(self, value: Subnet) -> Json:
        report = self._reports.get(value.name)
        counts = {name: getattr(report, name) if report else 0 for name in ("total", "used", "kept", "free")}
        return {name: count if count < 2**63 else str(count) for name, count in counts.items()}  # the API has 64 bits
