"""A claim that is already allocated ties the pod to the nodes that reach its devices."""

from collections.abc import Iterator

from moorline_model import names
from moorline_model.network.leases import lease_of
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.framework.interface import CycleState, Rejection, rejection

_MOST_CONSUMERS = 256


def check(cycle: CycleState) -> Iterator[Rejection]:
    for _, label, claim in cycle.resolved.claims:
        status = claim.status
        if claim.metadata.deletion_timestamp:
            raise PodRejected.pending("claim-missing", f"ResourceClaim {claim.name}, which is being deleted,")
        if not status.allocation:
            continue
        results, lease = status.allocation.devices.results, lease_of(claim)
        if any(result.binding_conditions for result in results):
            raise PodRejected.invalid(f"{label}: bindingConditions are not supported")
        others = sum(consumer.uid != cycle.pod.uid for consumer in status.reserved_for)
        if others >= _MOST_CONSUMERS or (
            any(result.driver == names.DRIVER for result in results)  # an interface is in one pod only
            and not (lease and lease.pod_uid == cycle.pod.uid)
        ):
            raise PodRejected.pending("claim-in-use", claim.name)
        if reach := status.allocation.node_selector:
            away = ~cycle.nodes_where("claim", reach, reach.matches)
            yield rejection(away, "claim-elsewhere", claim.name)._replace(resolvable=reach.only_node is None)
