"""Writes a reservation to the cluster, for fleet pods and local pods alike: the plugins' writes, and then the bind.

The bind is the commit point. Every write carries the version that it was decided on.
"""

import logging
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.lease_edits import Securing
from moorline_agent.rollback import drop_claim_finalizers, undo_bind
from moorline_agent.scheduler.attempt import Attempt
from moorline_common.errors import RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.retry import retry_on_conflict, retry_with_backoff
from moorline_kube.client import CONFLICT, INVALID, ApiError, api_error
from moorline_model import kinds, names
from moorline_model.codec import Json, plain
from moorline_model.k8s.claims import Allocation, ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import ExtendedClaimStatus, Pod
from moorline_model.network.leases import lease_of, leased_addresses
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.dra.allocation import reserved_for
from moorline_scheduling.dra.binding_conditions import unmet_conditions
from moorline_scheduling.dra.conflicts import holders, overuses
from moorline_scheduling.framework.interface import AllocateClaim, AnnotatePod, NameExtendedClaim
from moorline_scheduling.plugins import REGISTRY

_UNDO_TRIES = 4
_UNDO_BACKOFF = Backoff(first=0.01, longest=2)
log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class Binder:
    def __init__(
        self, cluster: Cluster, securing: Securing, on_bound: Callable[[Iterable[ResourceClaim]], None], clock: Clock
    ) -> None:
        self._on_bound = on_bound
        self._cluster = cluster
        self._securing = securing
        self._clock = clock

    async def bind(self, attempt: Attempt, reservation: Reservation) -> Exception | None:
        """Commits the reservation, or undoes it and returns the cause. It is held until the outcome is known."""
        pod = reservation.pod
        try:
            annotations = await self._pre_bind(attempt, reservation)
            self._check_still_alone(reservation)
            with attempt.stopwatch.phase("create_binding"):
                await self._bind_pod(pod, reservation.node, annotations)
        except Exception as error:
            if not await self._undo(attempt, reservation, error):
                return error
        self._commit(reservation, "bound")
        return None

    async def allocate(self, attempt: Attempt, reservation: Reservation) -> Exception | None:
        """Writes the claims of a pod whose devices have to be made ready before the bind. It fails as `bind` does."""
        try:
            await self._pre_bind(attempt, reservation)
            self._check_still_alone(reservation)
        except Exception as error:
            await self._undo(attempt, reservation, error)
            return error
        return None

    async def _undo(self, attempt: Attempt, reservation: Reservation, error: Exception) -> bool:
        """Rolls back and releases the reservation, unless the pod turns out to be bound. Returns whether it is."""
        pod = reservation.pod
        if not isinstance(error, RemoteError):
            log.error("the commit of pod %s failed", "/".join(pod.key), exc_info=error)
        _decisions.info("bind-failed", pod.key, cluster=self._cluster.name, node=reservation.node, reason=str(error))
        attempt.before_rollback(error)
        claims = [claim.key for claim in reservation.claims]
        bound = await self.roll_back(pod, claims, in_doubt=not isinstance(error, ApiError))
        if bound and bound.spec.node_name == reservation.node:
            return True
        reservation.release()
        return False

    async def allocate_in_place(self, attempt: Attempt, reservation: Reservation) -> None:
        """Commits the reservation of a pod that was created on its node. Raises RemoteError.

        The node may prepare such a pod's claim as soon as that is written, so nothing is taken back here. The pod is
        annotated last, which has the kubelet try it again at once.
        """
        pod = reservation.pod
        if annotations := await self._pre_bind(attempt, reservation):
            patch = {"metadata": {"uid": pod.uid, "annotations": annotations}}
            self._cluster.informer.put(kinds.POD, await self._cluster.client.update(kinds.POD, pod.key, patch))
        self._commit(reservation, "allocated")

    def _commit(self, reservation: Reservation, event: str) -> None:
        reservation.commit()
        self._on_bound(reservation.claims)
        addresses = leased_addresses(reservation.claims)
        _decisions.info(
            event, reservation.pod.key, cluster=self._cluster.name, node=reservation.node, addresses=addresses
        )

    async def _pre_bind(self, attempt: Attempt, reservation: Reservation) -> dict[str, str]:
        """Makes the plugins' writes, and returns the annotations that the pod is to get."""
        annotations: dict[str, str] = {}
        written = (self._cluster.claim(claim.key) for claim in reservation.claims)
        allocated = {claim.key for claim in written if claim and claim.status.allocation}
        unwritten = [claim for claim in reservation.claims if claim.key not in allocated]
        async with self._securing(unwritten, attempt.stepping_aside):
            for write in REGISTRY.pre_bind(reservation):
                match write:
                    case AllocateClaim():
                        await self._allocate(reservation.pod, write.claim)
                    case AnnotatePod():
                        annotations |= write.annotations
                    case NameExtendedClaim():
                        await self._name_extended_claim(reservation.pod, write.status)
        return annotations

    async def _name_extended_claim(self, pod: Pod, status: ExtendedClaimStatus | None) -> None:
        patch = {"metadata": {"uid": pod.uid}, "status": {"extendedResourceClaimStatus": status}}
        written = await self._cluster.client.update(kinds.POD, pod.key, patch, status=True)
        if self._cluster.informer.put(kinds.POD, written).status.extended_resource_claim_status != status:
            raise api_error(INVALID, "extended resources from a DeviceClass need the feature gate DRAExtendedResource")

    async def roll_back(self, pod: Pod, claims: Iterable[Key], *, in_doubt: bool) -> Pod | None:
        """Calls `undo_bind`, and while a write is `in_doubt` and may yet land, repeats it for as long as that takes.

        Otherwise it gives up soon. The cache then shows all that was written, and the controllers take that back.
        """

        def should_retry(error: RemoteError, failures: int) -> bool:
            if failures == _UNDO_TRIES:
                log.warning("cannot yet undo the commit of pod %s: %s", "/".join(pod.key), error)
            return in_doubt or failures < _UNDO_TRIES

        try:
            return await retry_with_backoff(
                lambda: undo_bind(self._cluster, pod, claims), self._clock, _UNDO_BACKOFF, should_retry
            )
        except RemoteError:
            return None

    def _check_still_alone(self, reservation: Reservation) -> None:
        """Raises Conflict if another scheduler has meanwhile given away one of the devices that were picked."""
        state = self._cluster.state
        for claim in reservation.claims:
            is_shared = len(claim.status.reserved_for) > 1
            for overuse in () if is_shared else overuses(state, claim):
                if len(holders(state, overuse)) > 1:
                    raise api_error(CONFLICT, f"device {'/'.join(overuse.device)} was given to another pod meanwhile")

    async def _allocate(self, pod: Pod, planned: ResourceClaim) -> None:
        """Writes a claim's allocation and consumer, and first makes the claim if it does not exist yet."""
        cluster = self._cluster
        finalizer = names.LEASE_FINALIZER if lease_of(planned) else names.KUBERNETES_FINALIZER

        async def attempt(is_retry: bool) -> bool:
            claim = await cluster.refresh(kinds.CLAIM, planned.key) if is_retry else cluster.claim(planned.key)
            if claim and _is_outdated(claim, planned):
                await drop_claim_finalizers(cluster, claim)
                await cluster.client.delete(kinds.CLAIM, claim)
                claim = await cluster.refresh(kinds.CLAIM, planned.key)
            if claim is None and not planned.uid:
                claim = await cluster.create(kinds.CLAIM, _claim_body(planned, pod, finalizer))
            elif claim is None or not _is_as_planned(claim, planned):
                return False
            status: Json = {"reservedFor": plain(reserved_for(claim.status, pod).reserved_for)}
            if not claim.status.allocation:
                status["allocation"] = self._stamped(planned)
                if planned.status.devices:
                    status["devices"] = planned.status.devices
                if finalizer not in claim.metadata.finalizers:
                    patch = {"metadata": {"finalizers": [*claim.metadata.finalizers, finalizer]}}
                    claim = await cluster.update(kinds.CLAIM, claim, patch)
            await cluster.update(kinds.CLAIM, claim, {"status": status}, status=True)
            return True

        if not await retry_on_conflict(attempt):
            raise api_error(CONFLICT, f"ResourceClaim {planned.name} changed while it was being allocated")

    def _stamped(self, claim: ResourceClaim) -> Allocation | None:
        """Returns the claim's allocation, with its time if a driver has to act on it."""
        allocation = claim.status.allocation
        if allocation and any(unmet_conditions(claim)):
            return replace(allocation, allocation_timestamp=self._clock.timestamp())
        return allocation

    async def _bind_pod(self, pod: Pod, node: str, annotations: dict[str, str]) -> None:
        """Binds the pod. A change that has no bearing on its place, such as a new condition, does not stop that."""

        async def attempt(is_retry: bool) -> bool:
            current = await self._cluster.refresh(kinds.POD, pod.key) if is_retry else pod
            if is_retry and not _is_unchanged(current, pod):
                return False
            await self._cluster.client.bind(current or pod, node, annotations or None)
            return True

        if not await retry_on_conflict(attempt):
            raise api_error(CONFLICT, f"pod {pod.name} changed while it was being bound")


def _claim_body(planned: ResourceClaim, pod: Pod, finalizer: str) -> Json:
    metadata = {
        "namespace": planned.namespace,
        "name": planned.name,
        "finalizers": [finalizer],
        "labels": planned.metadata.labels,
        "annotations": planned.metadata.annotations,
    }
    if owners := planned.metadata.owner_references:  # Kubernetes deletes it with its pod
        return {"metadata": metadata | {"ownerReferences": owners}, "spec": planned.spec}
    annotations = planned.metadata.annotations | {names.MADE_FOR: pod.name}
    return {"metadata": metadata | {"annotations": annotations}, "spec": planned.spec}


def _is_outdated(claim: ResourceClaim, planned: ResourceClaim) -> bool:
    """Returns whether an earlier attempt has left the pod's claim, made from definitions that have changed since."""
    owners = planned.metadata.owner_references
    is_same_pods = bool(owners) and not planned.uid and claim.metadata.owner_references == owners
    return is_same_pods and not claim.status.allocation and claim.spec != planned.spec


def _is_unchanged(current: Pod | None, pod: Pod) -> bool:
    if current is None or current.metadata.deletion_timestamp:
        return False
    networks = (one.metadata.annotations.get(names.MULTUS_NETWORKS) for one in (current, pod))
    return current.uid == pod.uid and current.spec == pod.spec and len(set(networks)) == 1


def _is_as_planned(claim: ResourceClaim, planned: ResourceClaim) -> bool:
    if claim.metadata.deletion_timestamp or planned.uid not in ("", claim.uid) or claim.spec != planned.spec:
        return False
    return not claim.status.allocation or (_devices(claim), lease_of(claim)) == (_devices(planned), lease_of(planned))


def _devices(claim: ResourceClaim) -> list[tuple[str, ...]]:
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    return [(result.request, result.driver, result.pool, result.device) for result in results]
