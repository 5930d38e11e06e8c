"""Writes what a node says it attached into the claim's `status.devices`."""

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_common.tasks import WorkQueue
from moorline_kube.port import FAILURES, timestamp
from moorline_model import kinds
from moorline_model.claims import DeviceStatus
from moorline_model.codec import plain
from moorline_model.leases import lease_of
from moorline_model.meta import Condition, Key


class Attachments:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unwritten: dict[Key, tuple[m.Attached, str]] = {}
        self._queue = WorkQueue(self._write, workers=8)

    async def run(self) -> None:
        await self._queue.run()

    def attached(self, notice: m.Attached, node: str) -> None:
        self._unwritten[notice.subject.claim] = notice, node
        self._queue.add(notice.subject.claim)

    async def _write(self, key: Key) -> float | None:
        if key not in self._unwritten:
            return None
        notice, node = self._unwritten.pop(key)
        claim = self._cluster.cache.of(kinds.CLAIM).get(key)
        lease = lease_of(claim) if claim else None
        if not (claim and claim.status.allocation and lease) or (lease.pod_uid, lease.node) != (
            notice.subject.pod_uid,
            node,
        ):
            return None
        entries = {(s.driver, s.pool, s.device, s.share_id): s for s in claim.status.devices}
        made = {interface.name: interface for interface in notice.interfaces}
        ready = Condition("Ready", "True", "NetworkInterfaceReady", "The interface is in the pod.", timestamp())
        for attachment in (each for each in lease.attachments if each.interface in made):
            result = next(r for r in claim.status.allocation.devices.results if r.request == attachment.request)
            identity, interface = (
                (result.driver, result.pool, result.device, result.share_id),
                made[attachment.interface],
            )
            data = {
                "interfaceName": interface.name,
                "hardwareAddress": interface.hardware_address,
                "ips": interface.addresses[:16],
            }
            entries[identity] = replace(
                entries.get(identity, DeviceStatus(*identity)), conditions=(ready,), network_data=data
            )
        try:
            await self._cluster.update(
                kinds.CLAIM, claim, {"status": {"devices": plain([*entries.values()])}}, status=True
            )
        except FAILURES:
            self._unwritten.setdefault(key, (notice, node))
            return 1
        return None
