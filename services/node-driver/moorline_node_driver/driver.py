"""One node's driver.

The kubelet prepares a claim before the pod's sandbox exists, so preparing writes a record and probes its addresses, and
attaching works from that record later. Changing the records and answering "gone" share one lock. All that concerns one
pod's interfaces shares another, which is taken first.
"""

import asyncio
import contextlib
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim, Result
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import Attachment, lease_of
from moorline_node_driver import metrics
from moorline_node_driver.backend import NodeBackend
from moorline_node_driver.checkpoint import NodeCheckpoint, PreparedClaim
from moorline_node_driver.claim_checks import NotPrepared, record_for
from moorline_node_driver.cni.runtime import CniError, Sandbox
from moorline_node_driver.conflicts import ConflictChecker
from moorline_node_driver.multus import MultusChecker, WrongSandbox
from moorline_node_driver.neighbours.announcer import DuplicateAddress
from moorline_node_driver.reporter import AgentReporter
from moorline_node_driver.sandboxes import Sandboxes

_LOOKUP_SECONDS = 0.4
"""The container runtime waits meanwhile."""

_decisions = DecisionLog(__name__)


class PodSandbox(NamedTuple):
    """A sandbox as the container runtime describes it."""

    cni: Sandbox
    pod: Key
    expected: tuple[str, ...] = ()
    """The interfaces that the bind has named on the pod."""
    pid: int = 0
    """The process that holds the sandbox, as the host numbers it."""

    @staticmethod
    def of(sandbox_id: str, netns: str, pod: Key, pod_uid: str, expected: tuple[str, ...]) -> "PodSandbox":
        arguments = {
            "IgnoreUnknown": "1",
            "K8S_POD_NAMESPACE": pod[0],
            "K8S_POD_NAME": pod[1],
            "K8S_POD_INFRA_CONTAINER_ID": sandbox_id,
            "K8S_POD_UID": pod_uid,
        }
        args = ";".join(f"{key}={value}" for key, value in arguments.items())
        return PodSandbox(Sandbox(id=sandbox_id, pod_uid=pod_uid, netns=netns, args=args), pod, expected)


class Driver:
    def __init__(
        self,
        backend: NodeBackend,
        client: KubeClient,
        checkpoint: NodeCheckpoint,
        reporter: AgentReporter,
        clock: Clock,
    ) -> None:
        self.checkpoint = checkpoint
        self._backend = backend
        self._client = client
        self._reporter = reporter
        self._sandboxes = Sandboxes(backend, checkpoint, reporter)
        self._conflicts = ConflictChecker(backend, checkpoint, reporter, self._reread, clock)
        self._multus = MultusChecker(backend, checkpoint, reporter, self._reread)
        self._lock = asyncio.Lock()
        self._pod_locks: KeyedLock[str] = KeyedLock()
        self._guard()

    # The kubelet's calls

    async def prepare(self, key: Key, uid: str) -> list[Result]:
        """Checks and records a claim, and returns our devices in it. It is idempotent. Raises NotPrepared."""
        with metrics.PREPARE.time():
            claim, pod = await self._read(key)
            try:
                async with self._pod_locks.hold(pod.uid if pod else ""):
                    record = await self._add(claim, uid, pod)
                    if not self._sandboxes.of_pod(record.lease.pod_uid) and not self._multus.is_expected(record):
                        await self._clear_the_way(record)
            except (NotPrepared, OSError) as error:
                subject = pod.key if pod else None
                _decisions.info("prepare-refused", subject, node=self._backend.name, claim=key[1], reason=str(error))
                raise
        assert claim and claim.status.allocation
        return [result for result in claim.status.allocation.devices.results if result.driver == names.DRIVER]

    async def unprepare(self, uid: str) -> None:
        """Detaches and forgets a claim. It is idempotent, and needs only the node's checkpoint. Raises CniError."""
        if uid in self.checkpoint.damaged:
            async with self._lock:
                await self.checkpoint.remove_damaged(uid)
        if (record := self.checkpoint.prepared.get(uid)) is None:
            return
        with metrics.UNPREPARE.time():
            async with self._pod_locks.hold(record.lease.pod_uid):
                await self._sandboxes.remove_all(record.lease.pod_uid)
                async with self._lock:
                    current = self.checkpoint.prepared.get(uid)
                    if current and current.subject == record.subject:
                        await self._remove_unused_parents(but_for=current)
                        await self.checkpoint.remove(current)
                        self._guard()
                        self._conflicts.forget(uid)
                        self._log("unprepared", record, claim=record.claim[1])
        await self._reporter.released(self._backend.name, record.subject)

    # The container runtime's calls

    def serves(self, sandbox: PodSandbox) -> bool:
        """Returns whether the pod is Moorline's. Nothing is done for any other."""
        return bool(sandbox.expected or self.checkpoint.of_pod(sandbox.cni.pod_uid))

    def is_guarded(self, sandbox: PodSandbox) -> bool:
        """Returns whether the hook holds back all of the pod's containers."""
        return any(record.guarded for record in self.checkpoint.of_pod(sandbox.cni.pod_uid))

    async def has_lease(self, sandbox: PodSandbox) -> bool:
        """Returns whether the pod may have a lease. Anyone can give a pod the annotation that the bind sets."""
        if self.checkpoint.of_pod(sandbox.cni.pod_uid):
            return True
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                pod = await self._client.get(kinds.POD, sandbox.pod)
                claims = [
                    await self._client.get(kinds.CLAIM, (sandbox.pod[0], name))
                    for name in (pod.claim_names if pod else ())
                ]
        except (RemoteError, TimeoutError):
            return True
        return pod is None or any(lease_of(claim) for claim in claims if claim)

    async def attach(self, sandbox: PodSandbox) -> None:
        """Gives the sandbox all of the pod's interfaces, or none. It is idempotent. Raises CniError or OSError."""
        await self._repair(sandbox.pod)
        async with self._pod_locks.hold(sandbox.cni.pod_uid):
            await self._attach(sandbox)

    async def confirm(self, sandbox: PodSandbox) -> None:
        """Does all that is missing before the sandbox's containers may start. Raises CniError or OSError."""
        await self._repair(sandbox.pod)
        async with self._pod_locks.hold(sandbox.cni.pod_uid):
            if self.checkpoint.is_confirmed(sandbox.cni.id):
                return
            try:
                await self._attach_and_confirm(sandbox)
            except DuplicateAddress:  # a new probe finds the other host, and has a pooled address replaced
                await self._attach_and_confirm(sandbox)

    async def detach(self, sandbox: Sandbox) -> None:
        """Removes one sandbox's interfaces, so a late call for an old sandbox is harmless. Raises CniError."""
        async with self._pod_locks.hold(sandbox.pod_uid):
            await self._sandboxes.remove(sandbox.id)

    # The agent's calls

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

    async def take_over(self, subject: m.ClaimOnNode) -> m.Empty:
        """Ends the standby of a migration's target, whose source has gone. Raises Unavailable if that fails."""
        try:
            async with self._pod_locks.hold(subject.pod_uid):
                await self._sandboxes.take_over(subject.pod_uid)
                async with self._lock:
                    record = self.checkpoint.prepared.get(subject.claim_uid)
                    if record and record.subject == subject:
                        attachments = tuple(replace(one, standby=False) for one in record.lease.attachments)
                        await self.checkpoint.add(replace(record, lease=replace(record.lease, attachments=attachments)))
                        self._log("took-over", record)
        except OSError as error:
            raise Unavailable(str(error)) from None
        return m.Empty()

    async def holdings(self, _: m.Empty) -> m.NodeHoldings:
        return m.NodeHoldings({uid: record.lease for uid, record in self.checkpoint.prepared.items()})

    async def probe(self, probe: m.Probe) -> m.Probed:
        """Says who answers for addresses that were set aside. Raises Unavailable if this node cannot ask now."""
        link = probe.attachment
        try:
            async with self._lock:  # so that no claim is prepared that needs the same VLAN id or NIC
                for record in self.checkpoint.prepared.values():
                    for own in record.lease.attachments:
                        is_exclusive = own.vlan or own.plugin == "host-device"
                        if is_exclusive and (own.parent, own.vlan) == (link.parent, link.vlan):
                            return await self._probe_through(record, replace(link, interface=own.interface))
                try:
                    return m.Probed(tuple(await self._backend.probe(probe, None)))
                finally:
                    await self._remove_unused_parents()
        except OSError as error:
            raise Unavailable(str(error)) from None

    def unguarded_pods(self) -> tuple[Key, ...]:
        """Returns the pods that could start a container without their interfaces while the driver is down."""
        records = self.checkpoint.prepared.values()
        guarded = {record.lease.pod_uid for record in records if record.guarded}
        return tuple(sorted({(one.claim[0], one.lease.pod) for one in records if one.lease.pod_uid not in guarded}))

    async def tidy(self) -> None:
        """Removes what a crash has left on the host."""
        async with self._lock:
            await self._remove_unused_parents()

    def _guard(self) -> None:
        self._backend.guard({*self.checkpoint.prepared, *self.checkpoint.damaged})

    async def _read(self, key: Key) -> tuple[ResourceClaim | None, Pod | None]:
        try:
            claim = await self._client.get(kinds.CLAIM, key)
            lease = lease_of(claim) if claim else None
            return claim, await self._client.get(kinds.POD, (key[0], lease.pod)) if lease else None
        except RemoteError as error:
            raise NotPrepared(f"cannot read the claim: {error}") from None

    async def _add(self, claim: ResourceClaim | None, uid: str, pod: Pod | None) -> PreparedClaim:
        async with self._lock:
            record = record_for(claim, uid, pod, self._backend.name, self.checkpoint.prepared.values())
            if self.checkpoint.refuses(record.lease.pod_uid):
                raise NotPrepared("the claim's lease has been released")
            if earlier := self.checkpoint.prepared.get(uid):
                if earlier.subject != record.subject:
                    raise NotPrepared(f"the claim is still prepared for pod {earlier.lease.pod}")
                return earlier
            if not self._multus.is_expected(record) and (refusal := self._backend.refusal(record)):
                raise NotPrepared(refusal)
            await self.checkpoint.add(record)
            self._guard()
        self._log("prepared", record, claim=record.claim[1])
        return record

    async def _reread(self, earlier: PreparedClaim) -> Pod:
        """Takes over the addresses that the claim's lease has now, and returns the claim's pod."""
        claim, pod = await self._read(earlier.claim)
        async with self._lock:
            record = record_for(claim, earlier.claim_uid, pod, self._backend.name, self.checkpoint.prepared.values())
            if record.subject != earlier.subject:
                raise NotPrepared("the claim's lease has been released")
            record = replace(record, guarded=earlier.guarded)
            if record != self.checkpoint.prepared.get(record.claim_uid):
                await self.checkpoint.add(record)
        assert pod
        return pod

    async def _clear_the_way(self, record: PreparedClaim) -> None:
        async with self._lock:
            await self._backend.make_parents(record)
        await self._conflicts.clear(record.claim_uid)

    async def _attach(self, sandbox: PodSandbox) -> None:
        pod_uid = sandbox.cni.pod_uid
        records = self.checkpoint.of_pod(pod_uid)
        interfaces = [name for record in records for name in record.configs]
        missing = set(sandbox.expected).difference(interfaces)
        if missing or not interfaces:
            raise CniError(f"no claim is prepared for the pod's {', '.join(sorted(missing)) or 'interfaces'}")
        attached = self.checkpoint.sandboxes.get(sandbox.cni.id)
        if attached and attached.rejection:
            raise WrongSandbox(attached.rejection)
        if attached and attached.interfaces.issuperset(interfaces):
            return
        try:
            await self._sandboxes.remove_all(pod_uid)  # an earlier sandbox holds the same VLAN ids and addresses
            await self._make_or_check(sandbox.cni, records)
        except (CniError, NotPrepared, OSError) as error:
            self._log("attach-failed", records[0], reason=str(error))
            if isinstance(error, WrongSandbox):
                await self._sandboxes.reject(sandbox.cni, interfaces, str(error))
            raise error if isinstance(error, CniError) else CniError(str(error)) from None
        for record in records:
            self._conflicts.attached(record.claim_uid, self._sandboxes.macs_in(sandbox.cni.id))
        self._log("attached", records[0], interfaces=interfaces)

    async def _make_or_check(self, sandbox: Sandbox, records: list[PreparedClaim]) -> None:
        """Checks the interfaces that Multus has made, and makes the others."""
        own = []
        by_multus: list[m.Interface] = []
        for record in records:
            if (made := await self._multus.check(record, sandbox)) is not None:
                by_multus += made
                continue
            if record.is_for_definitions and (refusal := self._backend.refusal(record)):  # Multus may have gone
                raise NotPrepared(refusal)
            await self._clear_the_way(record)
            own.append(self.checkpoint.prepared[record.claim_uid])
        await self._sandboxes.add(sandbox, own, by_multus)

    async def _attach_and_confirm(self, sandbox: PodSandbox) -> None:
        await self._attach(sandbox)
        try:
            await self._sandboxes.confirm(sandbox.cni.id)
        except (CniError, OSError) as error:
            _decisions.info("attach-failed", sandbox.pod, node=self._backend.name, reason=str(error))
            raise

    async def _repair(self, key: Key) -> None:
        """Prepares again those of the pod's claims whose records cannot be read. The kubelet would not."""
        if not self.checkpoint.damaged:
            return
        with contextlib.suppress(NotPrepared, RemoteError):
            pod = await self._client.get(kinds.POD, key)
            for claim_name in pod.claim_names if pod else ():
                claim = await self._client.get(kinds.CLAIM, (key[0], claim_name))
                if claim and claim.uid in self.checkpoint.damaged:
                    await self.prepare(claim.key, claim.uid)

    async def _release_damaged(self, question: m.ClaimOnNode) -> m.ReleaseAnswer:
        """Clears up after an ended pod whose claim's record cannot be read. Its sandboxes' records are enough."""
        async with self._pod_locks.hold(question.pod_uid), self._lock:
            try:
                await self._sandboxes.remove_all(question.pod_uid)
            except CniError:
                return m.ReleaseAnswer(gone=False)
            await self.checkpoint.refuse(question.pod_uid)
            await self.checkpoint.remove_damaged(question.claim_uid)
            await self._remove_unused_parents()
            return m.ReleaseAnswer(gone=True)

    async def _remove_unused_parents(self, but_for: PreparedClaim | None = None) -> None:
        if not self.checkpoint.damaged:  # such a claim may need any of them
            await self._backend.remove_parents(one for one in self.checkpoint.prepared.values() if one is not but_for)

    async def _probe_through(self, record: PreparedClaim, link: Attachment) -> m.Probed:
        """Probes from a pod's interface, since that pod has the VLAN id or the NIC to itself."""
        for attached in self._sandboxes.of_pod(record.lease.pod_uid):
            return m.Probed(tuple(await self._backend.probe(m.Probe(link), None, through=attached.sandbox)))
        raise Unavailable(f"pod {record.lease.pod} is about to use that link")

    def _log(self, event: str, record: PreparedClaim, **fields: object) -> None:
        _decisions.info(event, (record.claim[0], record.lease.pod), node=self._backend.name, **fields)
