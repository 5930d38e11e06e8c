"""Takes back what a bind has written: after a failed attempt, and when a pod has ended.

Before it rolls back, the agent updates the pod and its claims. That changes their `resourceVersion`, so a delayed write
from the failed attempt is rejected.
"""

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

from moorline_agent.cluster import Cluster, is_fleet_pod
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import NOT_FOUND, ApiError
from moorline_kube.fenced_client import fence
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of

BeforeRelease: TypeAlias = Callable[[ResourceClaim], Awaitable[None]]
"""Stores what must outlive the lease of a pod that has ended."""
CLAIM_FINALIZERS = {names.LEASE_FINALIZER, names.KUBERNETES_FINALIZER}
_log = DecisionLog(__name__)


async def undo_bind(cluster: Cluster, pod: Pod, claims: Iterable[Key]) -> Pod | None:
    """Frees the claims of an unbound pod, and deletes it if it is a fleet pod. The caller must hold the pod's lock.

    If the pod turns out to be bound, it undoes nothing and returns the pod.
    """
    current = await cluster.refresh(kinds.POD, pod.key)
    if current and current.uid != pod.uid:
        current = None
    if current and current.spec.node_name:
        return current
    if current:
        current = await cluster.update(kinds.POD, current, fence())
    for key in claims:
        if claim := await cluster.refresh(kinds.CLAIM, key):
            claim = await cluster.update(kinds.CLAIM, claim, fence())
            # A pod that is gone may have been bound first. Its lease is then released the slow way, by asking the node.
            if current:
                await release_claim(cluster, claim, pod.uid)
    if current and is_fleet_pod(current):
        await cluster.client.delete(kinds.POD, await drop_pod_finalizer(cluster, current))
        await cluster.refresh(kinds.POD, current.key)
    _log.info("rolled-back", pod.key, cluster=cluster.name)
    return None


async def drop_pod_finalizer(cluster: Cluster, pod: Pod, name: str = names.UNRECORDED_FINALIZER) -> Pod:
    """Takes a finalizer off the pod. By default it is the one that keeps a deleted fleet pod from disappearing."""
    if name not in pod.metadata.finalizers:
        return pod
    kept = [finalizer for finalizer in pod.metadata.finalizers if finalizer != name]
    return await cluster.update(kinds.POD, pod, {"metadata": {"finalizers": kept}})


async def release_claim(cluster: Cluster, claim: ResourceClaim, pod_uid: str) -> None:
    """Removes the pod from a claim. With its last consumer goes its allocation, and then the finalizer."""
    lease = lease_of(claim)
    if lease and lease.pod_uid != pod_uid:
        return
    others = [consumer for consumer in claim.status.reserved_for if consumer.uid != pod_uid]
    if others and not lease:
        await cluster.update(kinds.CLAIM, claim, {"status": {"reservedFor": plain(others)}}, status=True)
        return
    if lease or (claim.status.allocation and names.KUBERNETES_FINALIZER in claim.metadata.finalizers):
        cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
        claim = await cluster.update(kinds.CLAIM, claim, {"status": cleared}, status=True)
    if lease:
        _log.info("released", (claim.namespace, lease.pod), cluster=cluster.name, node=lease.node, claim=claim.name)
    await drop_claim_finalizers(cluster, claim)


async def drop_claim_finalizers(cluster: Cluster, claim: ResourceClaim) -> None:
    kept = [finalizer for finalizer in claim.metadata.finalizers if finalizer not in CLAIM_FINALIZERS]
    if len(kept) < len(claim.metadata.finalizers):
        try:
            await cluster.update(kinds.CLAIM, claim, {"metadata": {"finalizers": kept}})
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
