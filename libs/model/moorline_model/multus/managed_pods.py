"""What a pod in a managed namespace is given: Moorline as its scheduler, one claim, and its definitions' resources."""

from collections import Counter
from collections.abc import Container, Iterable, Mapping

from moorline_model import names
from moorline_model.field_errors import FieldError
from moorline_model.k8s.claims import MAX_RESULTS, ClaimSpec, Config, DeviceClaim, Exactly, Opaque, Request
from moorline_model.k8s.gangs import gang_markers
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import Pod, PodSpec
from moorline_model.multus.annotation import Selection, selections_in
from moorline_model.multus.interfaces import parameters_for

DEFAULT_SCHEDULER = "default-scheduler"
MOST_NETWORKS = MAX_RESULTS


def is_managed(namespace: Object | None) -> bool:
    return namespace is not None and namespace.metadata.labels.get(names.MANAGED) == "true"


def selections_of(pod: Pod) -> list[Selection]:
    """Returns the items of the pod's annotation. Raises ValueError if Multus could not read it."""
    try:
        return selections_in(pod.metadata.annotations.get(names.MULTUS_NETWORKS, ""), pod.namespace)
    except (FieldError, ValueError) as error:
        raise ValueError(f"the annotation {names.MULTUS_NETWORKS}: {error}") from None


def readable_selections(pod: Pod) -> list[Selection]:
    """Returns the items of the pod's annotation, or none if it cannot be read."""
    try:
        return selections_of(pod)
    except ValueError:
        return []


def asks_for_networks(pod: Pod) -> bool:
    """Returns whether Multus would read an annotation of the pod. The runtime does not call it for `hostNetwork`."""
    text = pod.metadata.annotations.get(names.MULTUS_NETWORKS, "")
    return "".join(text.split()) not in ("", "[]") and not pod.spec.host_network


def why_left_alone(pod: Pod) -> str | None:
    """Says why Moorline does not take a pod that asks for networks, although its namespace is managed."""
    if pod.spec.scheduler_name not in ("", DEFAULT_SCHEDULER, names.SCHEDULER):
        return f"it has chosen the scheduler {pod.spec.scheduler_name}"
    if names.MIRROR in pod.metadata.annotations:
        return "it is a static pod"
    if pod.spec.scheduler_name != names.SCHEDULER and (marker := next(gang_markers(pod), None)):
        return f"it is one of a gang, by {marker}"
    if len(readable_selections(pod)) > MOST_NETWORKS:
        return f"it has more than {MOST_NETWORKS} networks, which is all that a claim holds"
    return None


def has_own_claims(spec: PodSpec) -> bool:
    return any(entry.name != names.NETWORKS_ENTRY for entry in spec.resource_claims)


def lacking_resources(
    spec: PodSpec, definitions: Iterable[NetworkAttachmentDefinition], advertised: Container[str]
) -> Counter[str]:
    """Counts the uses of each `resourceName` that the pod has yet to request. `definitions` has one for each use.

    Multus also takes a device from a pod's own claim. Its `resourceName` is then one that no node has `advertised`.
    """
    named = {name for one in spec.containers for name in (*one.resources.requests, *one.resources.limits)}
    lacking = (one.resource_name for one in definitions if one.resource_name and one.resource_name not in named)
    return Counter(name for name in lacking if name in advertised or not has_own_claims(spec))


def claim_spec(
    pod: Pod,
    selections: list[Selection],
    definitions: Mapping[Key, NetworkAttachmentDefinition],
    *,
    serve_host_local: bool,
) -> ClaimSpec:
    """Returns the claim for the pod's annotation, with one request for each item. Raises ValueError."""
    replaces_eth0 = pod.metadata.annotations.get(names.MULTUS_DEFAULT_NETWORK)
    objection = f"the pod also has the annotation {names.MULTUS_DEFAULT_NETWORK}" if replaces_eth0 else ""
    requests, configs = [], []
    for position, selection in enumerate(selections, start=1):
        definition = definitions[selection.definition]
        try:
            parameters = parameters_for(definition, selection, serve_host_local=serve_host_local, objection=objection)
        except (FieldError, ValueError) as error:
            raise ValueError(f"NetworkAttachmentDefinition {selection.label}: {error}") from None
        name = f"network-{position}"
        requests.append(Request(name, Exactly(names.DEVICE_CLASS)))
        configs.append(Config(Opaque(names.DRIVER, parameters), (name,)))
    return ClaimSpec(DeviceClaim(tuple(requests), config=tuple(configs)))
