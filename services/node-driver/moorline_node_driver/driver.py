"""One node's driver.

The kubelet prepares a claim before the pod's sandbox exists, so preparing only writes a record, and attaching works
from that record later. Everything that touches the records takes turns, so "gone" is never said during a prepare.
"""

import asyncio

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus
from moorline_kube.port import FAILURES, ClusterPort
from moorline_model import kinds, names
from moorline_model.claims import Result
from moorline_model.meta import Key
from moorline_node_driver import metrics
from moorline_node_driver.checks import NotPrepared, record_for
from moorline_node_driver.links import LinkError, Links
from moorline_node_driver.records import Prepared, Records


class Driver:
    def __init__(self, cluster: str, node: str, port: ClusterPort, bus: Bus, records: Records, links: Links) -> None:
        self.records = records
        self._cluster, self._node, self._port, self._bus, self._links = cluster, node, port, bus, links
        self._turn = asyncio.Lock()
        self._sandboxes: dict[str, str] = {}

    async def prepare(self, key: Key, uid: str) -> list[Result]:
        """Idempotent. Raises NotPrepared."""
        with metrics.PREPARE.time():
            try:
                claim = await self._port.get(kinds.CLAIM, key)
            except FAILURES as error:
                raise NotPrepared(f"cannot read the claim: {error}") from None
            async with self._turn:
                record = record_for(claim, uid, self._node, self.records.prepared.values())
                if self.records.refuses(record.lease.pod_uid):
                    raise NotPrepared("the claim's lease has been released")
                if (earlier := self.records.prepared.get(uid)) is None:
                    await self.records.add(record)
                elif earlier.lease != record.lease:
                    raise NotPrepared(f"the claim is still prepared for pod {earlier.lease.pod}")
        assert claim and claim.status.allocation
        return [result for result in claim.status.allocation.devices.results if result.driver == names.DRIVER]

    async def attach(self, pod_uid: str, sandbox: str) -> None:
        """Gives the sandbox all of the pod's interfaces, or none. Raises LinkError."""
        async with self._turn:
            records = [record for record in self.records.prepared.values() if record.lease.pod_uid == pod_uid]
            if not records:
                raise LinkError("no claim is prepared for the pod")
            notices = []
            try:
                for record in records:
                    await self._detach(record)  # from an earlier sandbox
                    notices.append(m.Attached(_subject(record), await self._attach(record, sandbox)))
            except LinkError:
                for record in records:
                    await self._detach(record)
                raise
        for notice in notices:
            await self._bus.publish(subjects.ATTACHED, notice, self._cluster, self._node)

    async def unprepare(self, uid: str) -> None:
        """Idempotent, and needs nothing but the node's own records."""
        with metrics.UNPREPARE.time():
            async with self._turn:
                if (record := self.records.prepared.get(uid)) is None:
                    return
                await self._detach(record)
                await self.records.remove(uid)
        await self._bus.publish(subjects.RELEASED, _subject(record), self._cluster, self._node)

    async def release(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        async with self._turn:
            record = self.records.prepared.get(question.claim_uid)
            if record and record.lease.pod_uid == question.pod_uid:
                return m.ReleaseAnswer(gone=False)
            await self.records.refuse(question.pod_uid)
            return m.ReleaseAnswer(gone=True)

    async def _attach(self, record: Prepared, sandbox: str) -> tuple[m.Interface, ...]:
        self._sandboxes[record.claim_uid], made = sandbox, []
        for attachment in record.lease.attachments:
            with metrics.CNI_ADD.time():
                made.append(await self._links.add(sandbox, attachment, record.configs[attachment.interface]))
        return tuple(made)

    async def _detach(self, record: Prepared) -> None:
        if sandbox := self._sandboxes.get(record.claim_uid):
            for attachment in reversed(record.lease.attachments):
                with metrics.CNI_DEL.time():
                    await self._links.delete(sandbox, attachment, record.configs[attachment.interface])
            del self._sandboxes[record.claim_uid]


def _subject(record: Prepared) -> m.ClaimOnNode:
    return m.ClaimOnNode(record.claim, record.claim_uid, record.lease.pod_uid)
