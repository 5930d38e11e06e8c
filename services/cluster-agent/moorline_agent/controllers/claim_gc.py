"""Gives back what ended pods held, once their nodes have confirmed, and removes the claims that commits made.

It looks at every claim when the agent starts and again on each change, so it needs no memory of its own.
"""

from collections.abc import Mapping

from moorline_agent.cluster import POD_LOCK_SECONDS, Cluster, claim_keys, holds
from moorline_agent.rollback import CLAIM_FINALIZERS, BeforeRelease, drop_claim_finalizers, release_claim, undo_bind
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.tasks import run_until_first
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import NetworkLease, lease_of

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_ASK_AGAIN_SECONDS = 2.0
_SWEEP_SECONDS = 0.2
_DESTROYED_SECONDS = 3600
_log = DecisionLog(__name__)


def is_out_of_service(node: Node | None) -> bool:
    return node is not None and any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints)


async def node_has_released(bus: Bus, cluster: str, claim: ResourceClaim, lease: NetworkLease) -> bool:
    """Asks the lease's node whether its interfaces are gone. Raises Unavailable if the node does not answer."""
    question = m.ClaimOnNode(claim=claim.key, claim_uid=claim.uid, pod_uid=lease.pod_uid)
    return (await bus.call(subjects.RELEASE, question, cluster, lease.node)).gone


class ClaimGc:
    def __init__(
        self, cluster: Cluster, bus: Bus, pod_locks: KeyedLock[Key], before_release: BeforeRelease, clock: Clock
    ) -> None:
        self._before_release = before_release
        self._cluster = cluster
        self._bus = bus
        self._pod_locks = pod_locks
        self._clock = clock
        self._unconfirmed: dict[Key, NetworkLease] = {}
        self._seen_reserved: set[Key] = set()
        """Claims that changed during their commit. Nearly all need nothing once it is over."""
        self._destroyed_at: dict[str, float] = {}
        self._controller = Controller("the release of ResourceClaim", self._reconcile, clock, workers=64)
        self._sweeper = PeriodicController("the search for unused claims", self._sweep, clock, period=_SWEEP_SECONDS)
        cluster.informer.listen(kinds.CLAIM, self._on_claim)
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.NODE, self._on_node)

    @property
    def unconfirmed(self) -> Mapping[Key, NetworkLease]:
        """By claim, the leases of ended pods whose nodes do not answer."""
        return self._unconfirmed

    async def run(self) -> None:
        async with self._bus.listening(subjects.RELEASED, self._on_released, self._cluster.name):
            await run_until_first(self._controller.run(), self._sweeper.run())

    def note_destroyed(self, node: str) -> None:
        """Notes that Cluster API has deleted the node's Machine, and with it whatever ran there."""
        now = self._clock.monotonic()
        self._destroyed_at = {name: at for name, at in self._destroyed_at.items() if now - at < _DESTROYED_SECONDS}
        self._destroyed_at[node] = now

    def _on_released(self, notice: m.ClaimOnNode, _node: str) -> None:
        """Takes a node's notice only as a hint to ask it now."""
        self._controller.add(notice.claim)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        if new and not old:
            self._destroyed_at.pop(new.name, None)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (not new or new.finished):
            for key in {*self._cluster.claims_serving[old.key], *claim_keys(old)}:
                self._controller.add(key)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and old.key in self._unconfirmed and not (new and lease_of(new) == self._unconfirmed[old.key]):
            del self._unconfirmed[old.key]
        if new and self._is_being_bound(new):
            self._seen_reserved.add(new.key)
        elif new and self._may_be_unused(new):
            self._controller.add(new.key)

    async def _sweep(self) -> None:
        for key in list(self._seen_reserved):
            claim = self._cluster.claim(key)
            if claim and self._is_being_bound(claim):
                continue
            self._seen_reserved.remove(key)
            if claim and self._may_be_unused(claim):
                self._controller.add(key)

    def _is_being_bound(self, claim: ResourceClaim) -> bool:
        """A claim may also be reserved for the next pod, which waits for this one's lease to be released."""
        lease = lease_of(claim)
        return self._cluster.state.is_reserved(claim.key, lease.pod_uid if lease else "")

    def _may_be_unused(self, claim: ResourceClaim) -> bool:
        if lease := lease_of(claim):
            pod = self._cluster.pod((claim.namespace, lease.pod))
            return not (pod and holds(pod, lease) and self._cluster.is_placed(pod))
        return names.LEASE_FINALIZER in claim.metadata.finalizers or names.MADE_FOR in claim.metadata.annotations

    async def _reconcile(self, key: Key) -> Requeue | None:
        claim = self._cluster.claim(key)
        if claim is None:
            return None
        if self._is_being_bound(claim):
            return Requeue(_SWEEP_SECONDS)
        if lease := lease_of(claim):
            return await self._release(claim, lease) if self._may_be_unused(claim) else None
        await self._clean_up(claim)
        return None

    async def _release(self, claim: ResourceClaim, lease: NetworkLease) -> Requeue | None:
        pod_key = claim.namespace, lease.pod
        async with self._pod_locks.hold(pod_key, POD_LOCK_SECONDS):
            pod = await self._cluster.refresh(kinds.POD, pod_key)
            if pod and holds(pod, lease):
                if not pod.spec.node_name:
                    await undo_bind(self._cluster, pod, [claim.key])
                return None
        if not self._is_dead(lease.node) and not await self._node_confirms(claim, lease):
            return Requeue(_ASK_AGAIN_SECONDS)
        await self._before_release(claim)
        await release_claim(self._cluster, claim, lease.pod_uid)
        return None

    def _is_dead(self, name: str) -> bool:
        node = self._cluster.informer.of(kinds.NODE).get(("", name))
        return is_out_of_service(node) if node else name in self._destroyed_at

    async def _node_confirms(self, claim: ResourceClaim, lease: NetworkLease) -> bool:
        try:
            is_released = await node_has_released(self._bus, self._cluster.name, claim, lease)
        except Unavailable:
            if claim == self._cluster.claim(claim.key) and claim.key not in self._unconfirmed:
                self._unconfirmed[claim.key] = lease
                _log.info("awaiting-node", (claim.namespace, lease.pod), cluster=self._cluster.name, node=lease.node)
            return False
        self._unconfirmed.pop(claim.key, None)
        return is_released

    async def _clean_up(self, claim: ResourceClaim) -> None:
        """Takes our finalizers off a claim that has no lease, and deletes one that a commit made with its last pod."""
        is_ours = names.MADE_FOR in claim.metadata.annotations
        finalizers = CLAIM_FINALIZERS if is_ours else {names.LEASE_FINALIZER}
        if not claim.status.allocation and finalizers.intersection(claim.metadata.finalizers):
            await drop_claim_finalizers(self._cluster, claim)
        elif is_ours and not claim.metadata.deletion_timestamp and not self._cluster.pods_using[claim.key]:
            await self._cluster.client.delete(kinds.CLAIM, claim, unchanged=True)
