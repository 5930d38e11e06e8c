"""What a pod takes from its node, summed as Kubernetes sums it. CPU is in thousandths, the rest in whole units."""

from collections import Counter
from collections.abc import Mapping

from moorline_model.k8s.pods import Container, ContainerStatus, Pod
from moorline_model.k8s.quantity import Quantity

UNLIMITED = 2**53
"""Amounts are capped here, so that sums of them stay within 64 bits."""


def amount(resource: str, quantity: Quantity) -> int:
    return min(quantity.millis if resource == "cpu" else quantity.units, UNLIMITED)


def _nanos(quantities: Mapping[str, Quantity]) -> Counter[str]:
    return Counter({resource: quantity.nanos for resource, quantity in quantities.items()})


def _container_requests(container: Container, status: ContainerStatus | None) -> Counter[str]:
    requests = _nanos(container.resources.limits | container.resources.requests)
    if status and status.resources:  # during an in-place resize, the larger of the old and the new size counts
        requests |= _nanos(status.resources.requests) | _nanos(status.allocated_resources)
    return requests


def requests_of(pod: Pod) -> dict[str, int]:
    spec = pod.spec
    statuses = {s.name: s for s in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += _container_requests(container, statuses.get(container.name))
        else:
            peak |= running + _container_requests(container, None)
    for container in spec.containers:
        running += _container_requests(container, statuses.get(container.name))
    total = running | peak
    if spec.resources:
        containers = (*spec.containers, *spec.init_containers)
        named = {name for container in containers for name in container.resources.limits | container.resources.requests}
        # A pod-level limit stands in for a request only where no container names the resource; huge pages always.
        limits = {r: q for r, q in spec.resources.limits.items() if r not in named or r.startswith("hugepages-")}
        for resource, nanos in _nanos(limits | spec.resources.requests).items():
            total[resource] = nanos
    total += _nanos(spec.overhead)
    return {resource: amount(resource, Quantity(nanos)) for resource, nanos in total.items()} | {"pods": 1}
