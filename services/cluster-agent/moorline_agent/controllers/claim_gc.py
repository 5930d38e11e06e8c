"""Gives back what ended pods held, and clears away what a failed or interrupted commit left.

It looks at every claim and pod when the agent starts and again on each change, so it needs no memory of its own.
"""

import asyncio
import contextlib
import datetime
import logging
import time

from moorline_agent.cluster import TURN_SECONDS, Cluster
from moorline_agent.scheduler import binder
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.tasks import WorkQueue, run_until_first
from moorline_kube.client import API_ERRORS, CONFLICT, NOT_FOUND, ApiError
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import NetworkLease, lease_of

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_RETRY_SECONDS = 2.0
_SWEEP_SECONDS = 0.2
_DESTROYED_SECONDS = 3600
_LIFE_SECONDS = 360
"""A kubelet writes its node's status at least every five minutes."""
log = logging.getLogger(__name__)


def holds(pod: Pod | None, lease: NetworkLease) -> bool:
    return pod is not None and pod.uid == lease.pod_uid and not pod.finished


def _out_of_service(node: Node | None) -> bool:
    return node is not None and any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints)


def sign_of_life(node: Node | None, now: float) -> str | None:
    """Says why the node may still be running its pods."""
    for condition in node.status.conditions if node and not _out_of_service(node) else ():
        if condition.type != "Ready":
            continue
        if condition.status == "True":
            return "it is Ready"
        times = condition.last_heartbeat_time, condition.last_transition_time
        silent = now - max((datetime.datetime.fromisoformat(each).timestamp() for each in times if each), default=0)
        if silent < _LIFE_SECONDS:
            return f"its kubelet was heard from {max(0, silent):.0f} s ago"
    return None


class ClaimGc:
    def __init__(self, cluster: Cluster, bus: Bus) -> None:
        self._cluster, self._bus = cluster, bus
        self._claims = WorkQueue(self._attend_claim, workers=64)
        self.stranded: dict[Key, NetworkLease] = {}
        """The leases of ended pods whose nodes do not answer."""
        self._deferred_claims: set[Key] = set()
        self._deferred_pods: set[Key] = set()
        """Those that changed during their commit. Nearly all need nothing once it is over."""
        self._destroyed: dict[str, float] = {}
        self._pods = WorkQueue(self._attend_pod, workers=8)
        cluster.informer.listen(kinds.CLAIM, self._claim_changed)
        cluster.informer.listen(kinds.POD, self._pod_changed)
        cluster.informer.listen(kinds.NODE, lambda old, new: old or self._destroyed.pop(new.name, None))

    async def run(self) -> None:
        await run_until_first(self._claims.run(), self._pods.run(), self._sweep())

    def released(self, notice: m.ClaimOnNode, _node: str) -> None:
        """Only a hint to ask now."""
        self._claims.add(notice.claim)

    def destroyed(self, node: str) -> None:
        """Cluster API has deleted the node's Machine, and with it whatever ran there."""
        now = time.monotonic()
        self._destroyed = {name: at for name, at in self._destroyed.items() if now - at < _DESTROYED_SECONDS}
        self._destroyed[node] = now

    async def release_node(self, request: m.ReleaseNode) -> m.Receipts:
        """The operator's word that a node runs nothing any more. A node that answers is believed instead."""
        claims = self._cluster.informer.of(kinds.CLAIM).values()
        leases = [(claim.key, lease) for claim in claims if (lease := lease_of(claim)) and lease.node == request.node]
        node = self._cluster.informer.of(kinds.NODE).get(("", request.node))
        if leases and not request.force and (sign := sign_of_life(node, time.time())):
            raise Rejected(
                f"node {request.node} may still have these interfaces, since {sign}. "
                "Its driver frees them when it answers. Only if the node is dead, give --force"
            )
        return m.Receipts(tuple(await asyncio.gather(*(self._force(key, lease) for key, lease in leases))))

    async def _force(self, key: Key, lease: NetworkLease) -> m.Receipt:
        cluster, reference = self._cluster, m.Reference("Lease", key[0], lease.pod)
        try:
            pod = await cluster.refresh(kinds.POD, (key[0], lease.pod))
            if pod and holds(pod, lease) and not pod.metadata.deletion_timestamp:
                return m.Receipt(reference, "refused", "its pod has not been deleted")
            with contextlib.suppress(Unavailable):
                if (claim := cluster.informer.of(kinds.CLAIM).get(key)) and not await self._is_gone(claim, lease):
                    return m.Receipt(
                        reference, "refused", f"node {lease.node} answers that it still has the interfaces"
                    )
            if pod and holds(pod, lease):
                await cluster.delete(kinds.POD, pod, force=True)
            for last_try in (False, False, False, True):  # Kubernetes changes the claim too, once the pod is gone
                try:
                    if (claim := await cluster.refresh(kinds.CLAIM, key)) and lease_of(claim) == lease:
                        await binder.take_back(cluster, claim, lease.pod_uid)
                    break
                except ApiError as error:
                    if last_try or error.status != CONFLICT:
                        raise
        except API_ERRORS as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(reference, "deleted")

    async def _is_gone(self, claim: ResourceClaim, lease: NetworkLease) -> bool:
        question = m.ClaimOnNode(claim.key, claim.uid, lease.pod_uid)
        return (await self._bus.call(subjects.RELEASE, question, self._cluster.state.name, lease.node)).gone

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if old and old.key in self.stranded and not (new and lease_of(new) == self.stranded[old.key]):
            del self.stranded[old.key]
        if new and self._cluster.state.is_reserved(key := new.key):
            self._deferred_claims.add(key)
        elif new and self._is_suspect(new):
            self._claims.add(key)

    def _is_suspect(self, claim: ResourceClaim) -> bool:
        cluster = self._cluster
        if lease := lease_of(claim):
            pod = cluster.informer.of(kinds.POD).get((claim.namespace, lease.pod))
            return not (holds(pod, lease) and lease.pod_uid in cluster.state.pods.by_uid)
        return names.LEASE_FINALIZER in claim.metadata.finalizers or names.MADE_FOR in claim.metadata.annotations

    async def _sweep(self) -> None:
        cluster = self._cluster
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            for key in [key for key in self._deferred_claims if not cluster.state.is_reserved(key)]:
                self._deferred_claims.remove(key)
                if (claim := cluster.informer.of(kinds.CLAIM).get(key)) and self._is_suspect(claim):
                    self._claims.add(key)
            for key in [key for key in self._deferred_pods if not cluster.is_busy(key)]:
                self._deferred_pods.remove(key)
                if (pod := cluster.informer.of(kinds.POD).get(key)) and not pod.spec.node_name:
                    self._pods.add(key)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (not new or new.finished):
            for key in {*self._cluster.belongings[old.key], *((old.namespace, name) for name in old.claim_names)}:
                self._claims.add(key)
        if new and not new.spec.node_name and names.WORKLOAD in new.metadata.annotations:
            self._deferred_pods.add(new.key)

    async def _attend_pod(self, key: Key) -> float | None:
        """A fleet pod that is unbound while no commit has its turn never will be bound."""
        cluster = self._cluster
        if cluster.is_busy(key):
            return _RETRY_SECONDS
        async with cluster.turn(key):
            pod = cluster.informer.of(kinds.POD).get(key)
            if (
                not pod
                or pod.spec.node_name
                or (pod.metadata.deletion_timestamp and names.UNRECORDED_FINALIZER not in pod.metadata.finalizers)
                or pod.uid in cluster.state.pods.by_uid
            ):
                return None
            try:
                if names.WORKLOAD in pod.metadata.annotations:
                    await binder.undo(cluster, pod, [(pod.namespace, name) for name in pod.claim_names])
            except API_ERRORS:
                return _RETRY_SECONDS
        return None

    async def _attend_claim(self, key: Key) -> float | None:
        claim = self._cluster.informer.of(kinds.CLAIM).get(key)
        if claim is None:
            return None
        if self._cluster.state.is_reserved(key):
            return 0.2
        try:
            if lease := lease_of(claim):
                return await self._release(claim, lease)
            await self._tidy(claim)
        except ApiError as error:
            if error.status in (CONFLICT, NOT_FOUND):
                return 0.1
            log.warning("cannot release ResourceClaim %s: %s", "/".join(key), error)
            return 5 * _RETRY_SECONDS
        except (*API_ERRORS, Rejected):
            return _RETRY_SECONDS
        return None

    async def _release(self, claim: ResourceClaim, lease: NetworkLease) -> float | None:
        cluster, key = self._cluster, (claim.namespace, lease.pod)
        if not self._is_suspect(claim):
            return None
        async with cluster.turn(key, TURN_SECONDS):
            pod = await cluster.refresh(kinds.POD, key)
            if pod and holds(pod, lease):
                if not pod.spec.node_name:
                    await binder.undo(cluster, pod, [claim.key])
                return None
        node = cluster.informer.of(kinds.NODE).get(("", lease.node))
        if not _out_of_service(node) and not (node is None and lease.node in self._destroyed):
            try:
                gone = await self._is_gone(claim, lease)
            except Unavailable:
                if claim == cluster.informer.of(kinds.CLAIM).get(claim.key):
                    self.stranded[claim.key] = lease
                raise
            self.stranded.pop(claim.key, None)
            if not gone:
                return _RETRY_SECONDS
        await binder.take_back(cluster, claim, lease.pod_uid)
        return None

    async def _tidy(self, claim: ResourceClaim) -> None:
        """A claim with no lease keeps no finalizer of ours, and one that a commit made goes with its last pod."""
        metadata, made = claim.metadata, names.MADE_FOR in claim.metadata.annotations
        stale = binder.FINALIZERS if made else {names.LEASE_FINALIZER}
        if not claim.status.allocation and stale & set(metadata.finalizers):
            await binder.drop_finalizers(self._cluster, claim)
        elif made and not metadata.deletion_timestamp and not self._cluster.users[claim.key]:
            await self._cluster.delete(kinds.CLAIM, claim, unchanged=True)
