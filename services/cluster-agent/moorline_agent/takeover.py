"""What a new leader does first, so that it gives away nothing that its predecessor gave."""

import logging

from moorline_agent.cluster import Cluster
from moorline_agent.rollback import CLAIM_FINALIZERS
from moorline_kube.client import CONFLICT, NOT_FOUND, ApiError
from moorline_kube.fenced_client import fence
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod

log = logging.getLogger(__name__)


async def catch_up(cluster: Cluster) -> None:
    """Brings a standby's cache up to date. It makes certain of the pods and claims, which record what is taken."""
    await cluster.informer.synced()
    await cluster.informer.catch_up({kinds.POD: _marker_pod(cluster), kinds.CLAIM: _marker_claim(cluster)})


def _marker_pod(cluster: Cluster) -> Key | None:
    """Returns a pod that Moorline may annotate: one of its own, or else one that it schedules."""
    pods = cluster.informer.of(kinds.POD)
    own = next((key for key in pods if key[0] == cluster.config.namespace), None)
    return own or next((key for key, pod in pods.items() if _is_ours(pod)), None)


def _marker_claim(cluster: Cluster) -> Key | None:
    """Returns a claim that Moorline has allocated."""

    def is_ours(claim: ResourceClaim) -> bool:
        pods = map(cluster.pod, cluster.pods_using[claim.key])
        return names.LEASE_FINALIZER in claim.metadata.finalizers or any(map(_is_ours, pods))

    claims = cluster.informer.of(kinds.CLAIM).values()
    return next((claim.key for claim in claims if claim.status.allocation and is_ours(claim)), None)


def _is_ours(pod: Pod | None) -> bool:
    return pod is not None and pod.spec.scheduler_name == names.SCHEDULER


async def fence_claims(cluster: Cluster) -> None:
    """Makes an earlier leader's delayed allocation fail. One can only be on its way to a claim that has a finalizer."""
    for claim in list(cluster.informer.of(kinds.CLAIM).values()):
        if not claim.status.allocation and CLAIM_FINALIZERS.intersection(claim.metadata.finalizers):
            try:
                cluster.informer.put(kinds.CLAIM, await cluster.client.update(kinds.CLAIM, claim.key, fence()))
            except ApiError as error:
                if error.status not in (NOT_FOUND, CONFLICT):  # a claim that nobody can change must not stop the rest
                    log.warning("cannot fence ResourceClaim %s: %s", "/".join(claim.key), error)
                await cluster.refresh(kinds.CLAIM, claim.key)
