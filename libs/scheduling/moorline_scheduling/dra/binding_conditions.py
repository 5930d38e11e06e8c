"""Devices that have to be made ready, after their allocation and before the pod is bound."""

from collections.abc import Iterator
from typing import NamedTuple

from moorline_model.k8s.claims import ResourceClaim


class UnmetCondition(NamedTuple):
    device: str
    condition: str
    has_failed: bool = False
    """The driver has set this failure condition. Otherwise it has yet to set this binding condition."""


def unmet_conditions(claim: ResourceClaim) -> Iterator[UnmetCondition]:
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    for result in (result for result in results if result.binding_conditions):
        device = result.driver, result.pool, result.device
        statuses = (
            status
            for status in claim.status.devices
            if (status.driver, status.pool, status.device) == device and status.share_id == result.share_id
        )
        conditions = (condition for status in statuses for condition in status.conditions or ())
        true = {condition.type for condition in conditions if condition.status == "True"}
        name = "/".join(device)
        yield from (UnmetCondition(name, one, True) for one in result.binding_failure_conditions if one in true)
        yield from (UnmetCondition(name, one) for one in result.binding_conditions if one not in true)
