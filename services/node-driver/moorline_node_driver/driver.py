"""One node's driver.

The kubelet prepares a claim before the pod's sandbox exists, so preparing only writes a record, and attaching works
from that record later. Preparing and answering "gone" take turns, and so does all work on one pod's sandboxes.
"""

import asyncio
import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_kube.client import API_ERRORS, KubeClient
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


class NodeBackend(NamedTuple):
    """What differs between a real node and a simulated one."""

    name: str
    execute: Executor
    objections: Callable[[PreparedClaim], Iterator[str]]


class Driver:
    def __init__(
        self, machine: NodeBackend, client: KubeClient, records: NodeCheckpoint, reporting: AgentReporter
    ) -> None:
        self.records = records
        self._machine, self._client, self._reporting = machine, client, reporting
        self._turn = asyncio.Lock()
        self._pod_turns: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        for attaching in records.sandboxes.values():  # the agent may not have heard before the driver stopped
            self._report(attaching)

    async def prepare(self, key: Key, uid: str) -> list[Result]:
        """Idempotent. Raises NotPrepared."""
        with metrics.PREPARE.time():
            try:
                claim = await self._client.get(kinds.CLAIM, key)
                lease = lease_of(claim) if claim else None
                pod = await self._client.get(kinds.POD, (key[0], lease.pod)) if lease else None
            except API_ERRORS as error:
                raise NotPrepared(f"cannot read the claim: {error}") from None
            async with self._turn:
                record = record_for(claim, uid, pod, self._machine.name, self.records.prepared.values())
                if self.records.refuses(record.lease.pod_uid):
                    raise NotPrepared("the claim's lease has been released")
                if (earlier := self.records.prepared.get(uid)) is None:
                    for objection in self._machine.objections(record):
                        raise NotPrepared(objection)
                    await self.records.add(record)
                elif earlier.lease != record.lease:
                    raise NotPrepared(f"the claim is still prepared for pod {earlier.lease.pod}")
        assert claim and claim.status.allocation
        return [result for result in claim.status.allocation.devices.results if result.driver == names.DRIVER]

    async def attach(self, sandbox: Sandbox, expected: Iterable[str] = ()) -> None:
        """Gives the sandbox all of the pod's interfaces, or none. Raises CniError."""
        if self.records.damaged:
            await self._repair(sandbox)
        async with self._pod_turn(sandbox.pod_uid):
            chains = [
                Chain(each.interface, render(config, each, sandbox.pod_uid), checked=not config.get("disableCheck"))
                for record in self.records.of_pod(sandbox.pod_uid)
                for each in record.lease.attachments
                if (config := record.configs[each.interface])
            ]
            if (missing := set(expected) - {chain.interface for chain in chains}) or not chains:
                raise CniError(f"no claim is prepared for the pod's {', '.join(sorted(missing)) or 'interfaces'}")
            await self._detach_pod(sandbox.pod_uid)  # an earlier sandbox holds the same VLAN ids and addresses
            try:
                for number, chain in enumerate(chains):
                    self.records.note_sandbox(AttachedSandbox(sandbox, tuple(chains[: number + 1])))
                    chains[number] = replace(chain, result=await runtime.add(self._machine.execute, sandbox, chain))
            except CniError:
                with contextlib.suppress(CniError):
                    await self._detach(sandbox.id)
                raise
            self.records.note_sandbox(attaching := AttachedSandbox(sandbox, tuple(chains)))
            self._report(attaching)

    async def _repair(self, sandbox: Sandbox) -> None:
        """Prepares again those of the pod's claims whose records cannot be read. The kubelet would not."""
        given = dict(pair.partition("=")[::2] for pair in sandbox.args.split(";"))
        namespace, name = given.get("K8S_POD_NAMESPACE"), given.get("K8S_POD_NAME")
        if not (namespace and name):
            return
        with contextlib.suppress(NotPrepared, *API_ERRORS):
            pod = await self._client.get(kinds.POD, (namespace, name))
            for claim_name in pod.claim_names if pod else ():
                claim = await self._client.get(kinds.CLAIM, (namespace, claim_name))
                if claim and claim.uid in self.records.damaged:
                    await self.prepare(claim.key, claim.uid)

    async def detach(self, sandbox: str) -> None:
        """Touches only that sandbox, so a late call for an old one is harmless. Raises CniError."""
        if attaching := self.records.sandboxes.get(sandbox):
            async with self._pod_turn(attaching.sandbox.pod_uid):
                await self._detach(sandbox)

    async def check(self, sandbox: str) -> None:
        if attaching := self.records.sandboxes.get(sandbox):
            async with self._pod_turn(attaching.sandbox.pod_uid):
                for chain in attaching.chains:
                    await runtime.check(self._machine.execute, attaching.sandbox, chain)

    async def unprepare(self, uid: str) -> None:
        """Idempotent, and needs nothing but the node's own records. Raises CniError."""
        if uid in self.records.damaged:
            async with self._turn:
                await self.records.remove_damaged(uid)
        if (record := self.records.prepared.get(uid)) is None:
            return
        with metrics.UNPREPARE.time():
            async with self._pod_turn(record.lease.pod_uid):
                await self._detach_pod(record.lease.pod_uid)
                async with self._turn:
                    if self.records.prepared.get(uid) is record:
                        await self.records.remove(record)
        await self._reporting.released(self._machine.name, _subject(record))

    async def release(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        if question.claim_uid in self.records.damaged:
            return await self._release_damaged(question)
        async with self._turn:
            record = self.records.prepared.get(question.claim_uid)
            if record and record.lease.pod_uid == question.pod_uid:
                return m.ReleaseAnswer(gone=False)
            await self.records.refuse(question.pod_uid)
            return m.ReleaseAnswer(gone=True)

    async def _release_damaged(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        """The pod has ended, and its claim's record cannot be read. Its sandboxes' records are enough to clear up."""
        async with self._pod_turn(question.pod_uid), self._turn:
            try:
                await self._detach_pod(question.pod_uid)
            except CniError:
                return m.ReleaseAnswer(gone=False)
            await self.records.refuse(question.pod_uid)
            await self.records.remove_damaged(question.claim_uid)
            return m.ReleaseAnswer(gone=True)

    async def holdings(self, _: m.Empty) -> m.NodeHoldings:
        return m.NodeHoldings({uid: record.lease for uid, record in self.records.prepared.items()})

    def _pod_turn(self, pod_uid: str) -> asyncio.Lock:
        return self._pod_turns.setdefault(pod_uid, asyncio.Lock())

    async def _detach_pod(self, pod_uid: str) -> None:
        for sandbox in [key for key, each in self.records.sandboxes.items() if each.sandbox.pod_uid == pod_uid]:
            await self._detach(sandbox)

    async def _detach(self, sandbox: str) -> None:
        if attaching := self.records.sandboxes.get(sandbox):
            for chain in reversed(attaching.chains):
                try:
                    await runtime.delete(self._machine.execute, attaching.sandbox, chain)
                except CniError:
                    if chain.result is not None:  # a config that fails ADD often fails DEL too, and would for ever
                        raise
            self.records.forget_sandbox(sandbox)

    def _report(self, attaching: AttachedSandbox) -> None:
        made = {
            chain.interface: interface_in(chain.result, chain.interface) for chain in attaching.chains if chain.result
        }
        for record in self.records.of_pod(attaching.sandbox.pod_uid):
            if made.keys() >= record.configs.keys():
                notice = m.Attached(_subject(record), tuple(made[name] for name in record.configs))
                self._reporting.attached(self._machine.name, notice)


def _subject(record: PreparedClaim) -> m.ClaimOnNode:
    return m.ClaimOnNode(record.claim, record.claim_uid, record.lease.pod_uid)
