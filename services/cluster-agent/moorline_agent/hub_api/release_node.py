"""Answers `moorline release`: frees a node's leases on the operator's word that it runs nothing any more."""

import asyncio
import contextlib
import datetime

from moorline_agent.cluster import Cluster, holds
from moorline_agent.controllers.claim_gc import is_out_of_service, node_has_released
from moorline_agent.rollback import BeforeRelease, release_claim
from moorline_common import messages as m
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_on_conflict
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.network.leases import NetworkLease, lease_of

_LIFE_SECONDS = 360
"""A kubelet writes its node's status at least every five minutes."""


class ReleaseNodeApi:
    def __init__(self, cluster: Cluster, bus: Bus, before_release: BeforeRelease, clock: Clock) -> None:
        self._before_release = before_release
        self._cluster = cluster
        self._bus = bus
        self._clock = clock

    async def release_node(self, request: m.ReleaseNode) -> m.Receipts:
        """Frees each of the node's leases. A node that answers is believed instead of the operator."""
        claims = self._cluster.informer.of(kinds.CLAIM).values()
        leases = [(claim.key, lease) for claim in claims if (lease := lease_of(claim)) and lease.node == request.node]
        node = self._cluster.informer.of(kinds.NODE).get(("", request.node))
        if leases and not request.force and (sign := sign_of_life(node, self._clock.time())):
            raise Rejected(
                f"node {request.node} may still have these interfaces, since {sign}. "
                "Its driver frees them when it answers. Only if the node is dead, give --force"
            )
        return m.Receipts(tuple(await asyncio.gather(*(self._receipt(key, lease) for key, lease in leases))))

    async def _receipt(self, key: Key, lease: NetworkLease) -> m.Receipt:
        reference = m.Reference(kind="Lease", namespace=key[0], name=lease.pod)
        try:
            await self._release(key, lease)
        except RemoteError as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(reference, "deleted")

    async def _release(self, key: Key, lease: NetworkLease) -> None:
        cluster = self._cluster
        pod = await cluster.refresh(kinds.POD, (key[0], lease.pod))
        if pod and holds(pod, lease) and not pod.metadata.deletion_timestamp:
            raise Rejected("its pod has not been deleted")
        with contextlib.suppress(Unavailable):
            if (claim := cluster.claim(key)) and not await node_has_released(self._bus, cluster.name, claim, lease):
                raise Rejected(f"node {lease.node} answers that it still has the interfaces")
        if pod and holds(pod, lease):
            await cluster.client.delete(kinds.POD, pod, force=True)

        async def attempt(_is_retry: bool) -> None:
            if (claim := await cluster.refresh(kinds.CLAIM, key)) and lease_of(claim) == lease:
                await self._before_release(claim)
                await release_claim(cluster, claim, lease.pod_uid)

        await retry_on_conflict(attempt)  # Kubernetes changes the claim too, once the pod is gone


def sign_of_life(node: Node | None, now: float) -> str | None:
    """Says why the node may still be running its pods."""
    if node is None or is_out_of_service(node):
        return None
    for condition in node.status.conditions:
        if condition.type != "Ready":
            continue
        if condition.status == "True":
            return "it is Ready"
        stamps = filter(None, (condition.last_heartbeat_time, condition.last_transition_time))
        silence = now - max((datetime.datetime.fromisoformat(stamp).timestamp() for stamp in stamps), default=0)
        if silence < _LIFE_SECONDS:
            return f"its kubelet was heard from {max(0, silence):.0f} s ago"
    return None
