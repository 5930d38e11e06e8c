"""Keeps a pod off real nodes unless all its containers list its network claims, for only those run the hook."""

from collections.abc import Iterator

from moorline_model.network.claim_references import containers_without
from moorline_model.network.leases import lease_of
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, rejection


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    if not cycle.state.runs_containers:
        return
    entries = {claim.entry for claim in cycle.resolved.claims if lease_of(claim.claim)}
    entries |= {sub.claim.entry for alternatives in cycle.demand.requests for sub in alternatives if sub.interface}
    unlisted = [name for entry in sorted(entries) for name in containers_without(cycle.pod.spec, [entry])]
    if unlisted:
        real = cycle.nodes_where("kubelet", None, lambda node: node.has_kubelet)
        if real.any():
            yield rejection(real, ReasonCode.CLAIM_UNLISTED, unlisted[0])._replace(resolvable=False)


PLUGIN = Plugin(
    name="ClaimReferences", node_filter=_filter, wakes_on={ReasonCode.CLAIM_UNLISTED: {ClusterEvent.NODE_CHANGED}}
)
