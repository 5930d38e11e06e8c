"""One node's driver.

The kubelet prepares a claim before the pod's sandbox exists, so preparing only writes a record, and attached works
from that record later. Preparing and answering "gone" share one lock, and each pod's sandboxes share another.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.k8s.claims import Result
from moorline_model.k8s.meta import Key
from moorline_model.network.leases import lease_of
from moorline_node_driver import metrics
from moorline_node_driver.checkpoint import AttachedSandbox, NodeCheckpoint, PreparedClaim
from moorline_node_driver.claim_checks import NotPrepared, record_for
from moorline_node_driver.cni import runtime
from moorline_node_driver.cni.config import interface_in, render
from moorline_node_driver.cni.runtime import Chain, CniError, Executor, Sandbox
from moorline_node_driver.reporter import AgentReporter

_log = DecisionLog(__name__)


class NodeBackend(NamedTuple):
    """What differs between a real node and a simulated one."""

    name: str
    execute: Executor
    objections: Callable[[PreparedClaim], Iterator[str]]


class Driver:
    def __init__(
        self, backend: NodeBackend, client: KubeClient, checkpoint: NodeCheckpoint, reporter: AgentReporter
    ) -> None:
        self.checkpoint = checkpoint
        self._backend = backend
        self._client = client
        self._reporter = reporter
        self._lock = asyncio.Lock()
        self._pod_locks: KeyedLock[str] = KeyedLock()
        for attached in checkpoint.sandboxes.values():  # the agent may not have heard before the driver stopped
            self._report(attached)

    async def prepare(self, key: Key, uid: str) -> list[Result]:
        """Checks and records a claim, and returns our devices in it. It is idempotent. Raises NotPrepared."""
        with metrics.PREPARE.time():
            try:
                claim = await self._client.get(kinds.CLAIM, key)
                lease = lease_of(claim) if claim else None
                pod = await self._client.get(kinds.POD, (key[0], lease.pod)) if lease else None
            except RemoteError as error:
                raise NotPrepared(f"cannot read the claim: {error}") from None
            try:
                async with self._lock:
                    await self._add(record_for(claim, uid, pod, self._backend.name, self.checkpoint.prepared.values()))
            except NotPrepared as error:
                subject = (key[0], lease.pod) if lease else None
                _log.info("prepare-refused", subject, node=self._backend.name, claim=key[1], reason=str(error))
                raise
        assert claim and claim.status.allocation
        return [result for result in claim.status.allocation.devices.results if result.driver == names.DRIVER]

    async def _add(self, record: PreparedClaim) -> None:
        if self.checkpoint.refuses(record.lease.pod_uid):
            raise NotPrepared("the claim's lease has been released")
        if earlier := self.checkpoint.prepared.get(record.claim_uid):
            if earlier.lease != record.lease:
                raise NotPrepared(f"the claim is still prepared for pod {earlier.lease.pod}")
            return
        if objection := next(self._backend.objections(record), None):
            raise NotPrepared(objection)
        await self.checkpoint.add(record)
        self._log("prepared", record, claim=record.claim[1])

    async def attach(self, sandbox: Sandbox, expected: Iterable[str] = ()) -> None:
        """Gives the sandbox all of the pod's interfaces, or none. Raises CniError."""
        if self.checkpoint.damaged:
            await self._repair(sandbox)
        async with self._pod_locks.hold(sandbox.pod_uid):
            records = self.checkpoint.of_pod(sandbox.pod_uid)
            chains = [
                Chain(link.interface, render(config, link, sandbox.pod_uid), checked=not config.get("disableCheck"))
                for record in records
                for link in record.lease.attachments
                if (config := record.configs[link.interface])
            ]
            missing = set(expected) - {chain.interface for chain in chains}
            if missing or not chains:
                raise CniError(f"no claim is prepared for the pod's {', '.join(sorted(missing)) or 'interfaces'}")
            await self._detach_pod(sandbox.pod_uid)  # an earlier sandbox holds the same VLAN ids and addresses
            try:
                for number, chain in enumerate(chains):
                    self.checkpoint.note_sandbox(AttachedSandbox(sandbox, tuple(chains[: number + 1])))
                    chains[number] = replace(chain, result=await runtime.add(self._backend.execute, sandbox, chain))
            except CniError as error:
                self._log("attach-failed", records[0], reason=str(error))
                with contextlib.suppress(CniError):
                    await self._detach(sandbox.id)
                raise
            attached = AttachedSandbox(sandbox, tuple(chains))
            self.checkpoint.note_sandbox(attached)
            self._log("attached", records[0], interfaces=[chain.interface for chain in chains])
            self._report(attached)

    async def _repair(self, sandbox: Sandbox) -> None:
        """Prepares again those of the pod's claims whose records cannot be read. The kubelet would not."""
        given = dict(pair.partition("=")[::2] for pair in sandbox.args.split(";"))
        namespace = given.get("K8S_POD_NAMESPACE")
        name = given.get("K8S_POD_NAME")
        if not (namespace and name):
            return
        with contextlib.suppress(NotPrepared, RemoteError):
            pod = await self._client.get(kinds.POD, (namespace, name))
            for claim_name in pod.claim_names if pod else ():
                claim = await self._client.get(kinds.CLAIM, (namespace, claim_name))
                if claim and claim.uid in self.checkpoint.damaged:
                    await self.prepare(claim.key, claim.uid)

    async def detach(self, sandbox: str) -> None:
        """Removes one sandbox's interfaces, so a late call for an old sandbox is harmless. Raises CniError."""
        if attached := self.checkpoint.sandboxes.get(sandbox):
            async with self._pod_locks.hold(attached.sandbox.pod_uid):
                await self._detach(sandbox)

    async def check(self, sandbox: str) -> None:
        if attached := self.checkpoint.sandboxes.get(sandbox):
            async with self._pod_locks.hold(attached.sandbox.pod_uid):
                for chain in attached.chains:
                    await runtime.check(self._backend.execute, attached.sandbox, chain)

    async def unprepare(self, uid: str) -> None:
        """Detaches and forgets a claim. It is idempotent, and needs only the node's checkpoint. Raises CniError."""
        if uid in self.checkpoint.damaged:
            async with self._lock:
                await self.checkpoint.remove_damaged(uid)
        if (record := self.checkpoint.prepared.get(uid)) is None:
            return
        with metrics.UNPREPARE.time():
            async with self._pod_locks.hold(record.lease.pod_uid):
                await self._detach_pod(record.lease.pod_uid)
                async with self._lock:
                    if self.checkpoint.prepared.get(uid) is record:
                        await self.checkpoint.remove(record)
                        self._log("unprepared", record, claim=record.claim[1])
        await self._reporter.released(self._backend.name, _subject(record))

    async def release(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        """Tells the agent whether a lease's interfaces are gone. If so, the node refuses that pod from then on."""
        if question.claim_uid in self.checkpoint.damaged:
            return await self._release_damaged(question)
        async with self._lock:
            record = self.checkpoint.prepared.get(question.claim_uid)
            if record and record.lease.pod_uid == question.pod_uid:
                return m.ReleaseAnswer(gone=False)
            await self.checkpoint.refuse(question.pod_uid)
            return m.ReleaseAnswer(gone=True)

    async def _release_damaged(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        """Clears up after an ended pod whose claim's record cannot be read. Its sandboxes' records are enough."""
        async with self._pod_locks.hold(question.pod_uid), self._lock:
            try:
                await self._detach_pod(question.pod_uid)
            except CniError:
                return m.ReleaseAnswer(gone=False)
            await self.checkpoint.refuse(question.pod_uid)
            await self.checkpoint.remove_damaged(question.claim_uid)
            return m.ReleaseAnswer(gone=True)

    async def holdings(self, _: m.Empty) -> m.NodeHoldings:
        return m.NodeHoldings({uid: record.lease for uid, record in self.checkpoint.prepared.items()})

    def _log(self, event: str, record: PreparedClaim, **fields: object) -> None:
        _log.info(event, (record.claim[0], record.lease.pod), node=self._backend.name, **fields)

    async def _detach_pod(self, pod_uid: str) -> None:
        for sandbox, attached in list(self.checkpoint.sandboxes.items()):
            if attached.sandbox.pod_uid == pod_uid:
                await self._detach(sandbox)

    async def _detach(self, sandbox: str) -> None:
        if attached := self.checkpoint.sandboxes.get(sandbox):
            for chain in reversed(attached.chains):
                try:
                    await runtime.delete(self._backend.execute, attached.sandbox, chain)
                except CniError:
                    if chain.result is not None:  # a config that fails ADD often fails DEL too, and would for ever
                        raise
            self.checkpoint.forget_sandbox(sandbox)

    def _report(self, attached: AttachedSandbox) -> None:
        made = {
            chain.interface: interface_in(chain.result, chain.interface) for chain in attached.chains if chain.result
        }
        for record in self.checkpoint.of_pod(attached.sandbox.pod_uid):
            if made.keys() >= record.configs.keys():
                notice = m.Attached(_subject(record), tuple(made[name] for name in record.configs))
                self._reporter.attached(self._backend.name, notice)


def _subject(record: PreparedClaim) -> m.ClaimOnNode:
    return m.ClaimOnNode(record.claim, record.claim_uid, record.lease.pod_uid)
