"""A claim that is already allocated ties the pod to the nodes that reach its devices."""

from collections.abc import Iterator

from moorline_model import names
from moorline_model.leases import lease_of
from moorline_placement.filters.base import Question, Rejection, rejection
from moorline_placement.verdicts import Refusal

_MOST_CONSUMERS = 256


def check(question: Question) -> Iterator[Rejection]:
    for _, label, claim in question.ask.claims:
        status = claim.status
        if claim.metadata.deletion_timestamp:
            raise Refusal.pending("claim-missing", f"ResourceClaim {claim.name}, which is being deleted,")
        if not status.allocation:
            continue
        results, lease = status.allocation.devices.results, lease_of(claim)
        if any(result.binding_conditions for result in results):
            raise Refusal.invalid(f"{label}: bindingConditions are not supported")
        others = sum(consumer.uid != question.pod.uid for consumer in status.reserved_for)
        if others >= _MOST_CONSUMERS or (
            any(result.driver == names.DRIVER for result in results)  # an interface is in one pod only
            and not (lease and lease.pod_uid == question.pod.uid)
        ):
            raise Refusal.pending("claim-in-use", claim.name)
        if reach := status.allocation.node_selector:
            away = ~question.nodes_where("claim", reach, reach.matches)
            yield rejection(away, "claim-elsewhere", claim.name)._replace(curable=reach.only_node is None)
