"""What the API server's admission would add to a pod, for `plan`, which has no API server."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorline_model import kinds
from moorline_model.k8s.disruption import PriorityClass, with_priority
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


POLICIES: dict[tuple[str, str], type[Object]] = {
    ("node.k8s.io", "RuntimeClass"): RuntimeClass,
    ("", "LimitRange"): LimitRange,
    **{(kind.api_version.partition("/")[0], kind.name): kind.type for kind in kinds.POLICIES},
}


def admit(pod: Pod, policies: Sequence[Object]) -> Pod:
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
        elif isinstance(policy, LimitRange) and (policy.namespace or "default") == pod.namespace:
            for limit in policy.spec.limits:
                if limit.type == "Container":
                    containers = tuple(_with_defaults(container, limit) for container in spec.containers)
                    init_containers = tuple(_with_defaults(container, limit) for container in spec.init_containers)
                    spec = replace(spec, containers=containers, init_containers=init_containers)
    return with_class(replace(pod, spec=spec), policies)


def with_class(pod: Pod, policies: Iterable[Object]) -> Pod:
    """Returns the pod with what its PriorityClass says. One that is stored, or states a priority, gets no default."""
    if not pod.spec.priority_class_name and (pod.spec.priority or pod.uid):
        return pod
    spec = with_priority(pod.spec, (policy for policy in policies if isinstance(policy, PriorityClass)))
    return replace(pod, spec=spec) if spec else pod


def _with_defaults(container: Container, limit: _Limit) -> Container:
    resources = container.resources
    default_limits = limit.max | limit.default
    requests = limit.min | default_limits | limit.default_request | resources.limits | resources.requests
    return replace(container, resources=Resources(requests=requests, limits=default_limits | resources.limits))
