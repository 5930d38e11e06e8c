"""What the API server's admission would add to a pod, for `plan`, which has no API server."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_model.k8s.meta import Object, Open
from moorline_model.k8s.nodes import Toleration
from moorline_model.k8s.pods import Container, Pod, Resources
from moorline_model.k8s.quantity import Quantity


class _Overhead(Open, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class _Scheduling(Open, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    UNREAD = None
    overhead: _Overhead = _Overhead()
    scheduling: _Scheduling = _Scheduling()


class _Limit(Open, frozen=True):
    type: str
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class _Limits(Open, frozen=True):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Object, frozen=True):
    spec: _Limits = _Limits()


class PriorityClass(Object, frozen=True):
    UNREAD = None
    value: int = 0


POLICIES: dict[tuple[str, str], type[Object]] = {
    ("node.k8s.io", "RuntimeClass"): RuntimeClass,
    ("", "LimitRange"): LimitRange,
    ("scheduling.k8s.io", "PriorityClass"): PriorityClass,
}


def admit(pod: Pod, policies: Iterable[Object]) -> Pod:
    """Returns the pod with the default tolerations, and with what the `POLICIES` among `policies` add to it."""
    spec = pod.spec
    for key in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
        if not any(
            toleration.key in ("", key) and toleration.effect in ("", "NoExecute") for toleration in spec.tolerations
        ):
            default = Toleration(key=key, operator="Exists", effect="NoExecute", toleration_seconds=300)
            spec = replace(spec, tolerations=(*spec.tolerations, default))
    for policy in policies:
        if isinstance(policy, RuntimeClass) and policy.name == spec.runtime_class_name:
            spec = replace(
                spec,
                overhead=spec.overhead or policy.overhead.pod_fixed,
                node_selector=spec.node_selector | policy.scheduling.node_selector,
                tolerations=spec.tolerations + policy.scheduling.tolerations,
            )
        elif isinstance(policy, PriorityClass) and policy.name == spec.priority_class_name:
            spec = replace(spec, priority=policy.value)
        elif isinstance(policy, LimitRange) and (policy.namespace or "default") == pod.namespace:
            for limit in policy.spec.limits:
                if limit.type == "Container":
                    containers = tuple(_with_defaults(container, limit) for container in spec.containers)
                    init_containers = tuple(_with_defaults(container, limit) for container in spec.init_containers)
                    spec = replace(spec, containers=containers, init_containers=init_containers)
    return replace(pod, spec=spec)


def _with_defaults(container: Container, limit: _Limit) -> Container:
    resources = container.resources
    default_limits = limit.max | limit.default
    requests = limit.min | default_limits | limit.default_request | resources.limits | resources.requests
    return replace(container, resources=Resources(requests=requests, limits=default_limits | resources.limits))
