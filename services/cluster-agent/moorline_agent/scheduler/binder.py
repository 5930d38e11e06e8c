"""Writes a reservation to the cluster, or takes a half-written one back. Both ways in end here.

The bind is the commit point. Every write carries the version it was decided on, so undoing moves the versions first:
after that, no write of the failed attempt can still land.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable, Iterable

from moorline_agent.cluster import Cluster, fence
from moorline_agent.metrics import Stopwatch
from moorline_kube.client import API_ERRORS, CONFLICT, NOT_FOUND, ApiError
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from moorline_scheduling.cache.state import Reservation
from moorline_scheduling.dra.allocation import reserved_for

_TRIES = 5
_UNDO_TRIES = 4
FINALIZERS = {names.LEASE_FINALIZER, names.KUBERNETES_FINALIZER}
log = logging.getLogger(__name__)


async def bind(
    cluster: Cluster, reservation: Reservation, watch: Stopwatch, on_failure: Callable[[Exception], None]
) -> Exception | None:
    """Commits the reservation, or undoes it and returns the cause. It keeps the reservation until it knows which.

    `on_failure` is called before the undoing, which can take long.
    """
    pod = reservation.pod
    try:
        for claim in reservation.claims:
            await _write_claim(cluster, pod, claim)
        with watch.phase("create_binding"):
            await _bind_pod(cluster, reservation)
    except Exception as error:
        if not isinstance(error, API_ERRORS):
            log.exception("the commit of pod %s failed", "/".join(pod.key))
        on_failure(error)
        claims = [claim.key for claim in reservation.claims]
        bound = await roll_back(cluster, pod, claims, in_doubt=not isinstance(error, ApiError))
        if not bound or bound.spec.node_name != reservation.node:
            reservation.release()
            cluster.notify()
            return error
    reservation.commit()
    return None


async def _write_claim(cluster: Cluster, pod: Pod, planned: ResourceClaim) -> None:
    finalizer = names.LEASE_FINALIZER if lease_of(planned) else names.KUBERNETES_FINALIZER
    claim = cluster.informer.of(kinds.CLAIM).get(planned.key)
    for tries in range(1, _TRIES + 1):
        try:
            if claim is None and not planned.uid:
                metadata = {"namespace": planned.namespace, "name": planned.name, "finalizers": [finalizer]}
                annotations = planned.metadata.annotations | {names.MADE_FOR: pod.name}
                body = {"metadata": metadata | {"labels": planned.metadata.labels, "annotations": annotations}}
                claim = await cluster.create(kinds.CLAIM, body | {"spec": planned.spec})
            elif not _still_fits(claim, planned):
                break
            assert claim
            status: Json = {"reservedFor": plain(reserved_for(claim.status, pod).reserved_for)}
            if not claim.status.allocation:
                status["allocation"] = planned.status.allocation
                status |= {"devices": planned.status.devices} if planned.status.devices else {}
                if finalizer not in claim.metadata.finalizers:
                    patch = {"metadata": {"finalizers": [*claim.metadata.finalizers, finalizer]}}
                    claim = await cluster.update(kinds.CLAIM, claim, patch)
            await cluster.update(kinds.CLAIM, claim, {"status": status}, status=True)
            return
        except ApiError as error:
            if error.status != CONFLICT or tries == _TRIES:
                raise
            claim = await cluster.refresh(kinds.CLAIM, planned.key)
    raise ApiError(CONFLICT, f"ResourceClaim {planned.name} changed while it was being allocated")


def _still_fits(claim: ResourceClaim | None, planned: ResourceClaim) -> bool:
    def devices(each: ResourceClaim) -> list[tuple[str, ...]]:
        results = each.status.allocation.devices.results if each.status.allocation else ()
        return [(result.request, result.driver, result.pool, result.device) for result in results]

    if (
        claim is None
        or claim.metadata.deletion_timestamp
        or planned.uid not in ("", claim.uid)
        or claim.spec != planned.spec
    ):
        return False
    return not claim.status.allocation or (devices(claim), lease_of(claim)) == (devices(planned), lease_of(planned))


async def _bind_pod(cluster: Cluster, reservation: Reservation) -> None:
    pod, leases = reservation.pod, filter(None, map(lease_of, reservation.claims))
    interfaces = [each.interface for lease in leases for each in lease.attachments]
    mark = {names.INTERFACES: ",".join(interfaces)} if interfaces else None
    for tries in range(1, _TRIES + 1):
        try:
            cluster.check_lead()
            return await cluster.client.bind(pod, reservation.node, mark)
        except ApiError as error:
            current = await cluster.refresh(kinds.POD, pod.key) if error.status == CONFLICT and tries < _TRIES else None
            if not current or current.uid != pod.uid or current.spec != pod.spec or current.metadata.deletion_timestamp:
                raise
            pod = current
    raise AssertionError


async def roll_back(cluster: Cluster, pod: Pod, claims: Iterable[Key], *, in_doubt: bool) -> Pod | None:
    """As `undo`, with retries. While a write is `in_doubt` and may yet land, it tries for as long as that takes.

    Otherwise it gives up soon. The cache then shows all that was written, and the releasing controller takes that back.
    """
    for tries in itertools.count(1):
        try:
            return await undo(cluster, pod, claims)
        except API_ERRORS as error:
            if tries == _UNDO_TRIES:
                log.warning("cannot yet undo the commit of pod %s: %s", "/".join(pod.key), error)
                if not in_doubt:
                    return None
            await asyncio.sleep(min(0.005 * 2 ** min(tries, 9), 2))
    raise AssertionError


async def undo(cluster: Cluster, pod: Pod, claims: Iterable[Key]) -> Pod | None:
    """Returns the pod if it turns out to be bound, and then undoes nothing. The caller must have the pod's turn."""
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
                await take_back(cluster, claim, pod.uid)
    if current and names.WORKLOAD in current.metadata.annotations:
        await cluster.delete(kinds.POD, await let_go(cluster, current))
        await cluster.refresh(kinds.POD, current.key)
    return None


async def let_go(cluster: Cluster, pod: Pod) -> Pod:
    """Lets a fleet pod disappear when it is deleted."""
    kept = [each for each in pod.metadata.finalizers if each != names.UNRECORDED_FINALIZER]
    unchanged = len(kept) == len(pod.metadata.finalizers)
    return pod if unchanged else await cluster.update(kinds.POD, pod, {"metadata": {"finalizers": kept}})


async def take_back(cluster: Cluster, claim: ResourceClaim, pod_uid: str) -> None:
    """Removes the pod from a claim. With its last consumer goes its allocation, and then the finalizer."""
    lease = lease_of(claim)
    others = [consumer for consumer in claim.status.reserved_for if consumer.uid != pod_uid]
    if lease and lease.pod_uid != pod_uid:
        return
    if others and not lease:
        await cluster.update(kinds.CLAIM, claim, {"status": {"reservedFor": plain(others)}}, status=True)
        return
    if lease or (claim.status.allocation and names.KUBERNETES_FINALIZER in claim.metadata.finalizers):
        cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
        claim = await cluster.update(kinds.CLAIM, claim, {"status": cleared}, status=True)
    await drop_finalizers(cluster, claim)


async def drop_finalizers(cluster: Cluster, claim: ResourceClaim) -> None:
    kept = [finalizer for finalizer in claim.metadata.finalizers if finalizer not in FINALIZERS]
    if len(kept) < len(claim.metadata.finalizers):
        try:
            await cluster.update(kinds.CLAIM, claim, {"metadata": {"finalizers": kept}})
        except ApiError as error:
            if error.status != NOT_FOUND:
                raise
