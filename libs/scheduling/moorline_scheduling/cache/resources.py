"""What a pod takes from its node, summed as Kubernetes sums it. CPU is in thousandths, the rest in whole units."""

from collections import Counter
from collections.abc import Mapping

from moorline_model.k8s.pods import Container, ContainerStatus, Pod, PodStatus
from moorline_model.k8s.quantity import Quantity

UNLIMITED = 2**53
"""Amounts are capped here, so that sums of them stay within 64 bits."""


def amount(resource: str, quantity: Quantity) -> int:
    return min(quantity.millis if resource == "cpu" else quantity.units, UNLIMITED)


def _nanos(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({resource: quantity.nanos for resource, quantity in quantities.items()})


def _resized(asked: Counter[str], status: ContainerStatus | PodStatus | None, *, infeasible: bool) -> Counter[str]:
    """During an in-place resize, the larger of the old and the new size counts, unless the new one can never be had."""
    if status is None or status.resources is None:
        return asked
    held = _nanos(status.resources.requests) | _nanos(status.allocated_resources)
    return held if infeasible else asked | held


def _claimed(status: PodStatus) -> Counter[str]:
    """Returns what the pod's devices take of the node's own resources."""
    total: Counter[str] = Counter()
    for claim in status.node_allocatable_resource_claim_statuses:
        for entry in (*claim.mapping, *claim.overhead):
            per_containers = entry.per_container.nanos * len(claim.containers)
            total[entry.name] += entry.quantity.nanos + entry.per_pod.nanos + per_containers
    return total


def asked_by(container: Container) -> dict[str, Quantity]:
    """Returns the container's requests. A limit stands in for a request that is missing."""
    return container.resources.limits | container.resources.requests


def requests_of(pod: Pod) -> dict[str, int]:
    spec = pod.spec
    statuses = {s.name: s for s in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    infeasible = pod.is_resize_infeasible

    def held_by(container: Container) -> Counter[str]:
        return _resized(_nanos(asked_by(container)), statuses.get(container.name), infeasible=infeasible)

    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += held_by(container)
        else:
            peak |= running + _nanos(asked_by(container))
    for container in spec.containers:
        running += held_by(container)
    total = (running | peak) + _claimed(pod.status)
    if spec.resources:
        containers = (*spec.containers, *spec.init_containers)
        named = {name for container in containers for name in asked_by(container)}
        # A pod-level limit stands in for a request only where no container names the resource; huge pages always.
        limits = {r: q for r, q in spec.resources.limits.items() if r not in named or r.startswith("hugepages-")}
        asked = _nanos(limits | spec.resources.requests)
        held = _resized(asked, pod.status, infeasible=infeasible)
        for resource, nanos in asked.items():
            total[resource] = held.get(resource, nanos)
    total += _nanos(spec.overhead)
    return {resource: amount(resource, Quantity(nanos)) for resource, nanos in total.items()} | {"pods": 1}
