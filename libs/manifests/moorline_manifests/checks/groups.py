"""Checks node groups' annotations, and the templates that go with a group."""

from moorline_manifests.node_groups import NodeGroupObjects
from moorline_manifests.yaml.documents import Document
from moorline_model.field_errors import nearest, suggestion
from moorline_model.k8s.clusterapi import DeviceTemplate, NodeGroup
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.node_groups.templates import CAPACITY, MAX_SIZE, MIN_SIZE, UnusableGroup, annotation_faults

_ANNOTATIONS = ("metadata", "annotations")


def check(scaling: NodeGroupObjects, unusable: list[UnusableGroup]) -> None:
    """Checks every node group and DeviceTemplate.

    `unusable` are the groups that cannot grow even with what their nodes in the files show.
    """
    reasons = {group.group: group.reason for group in unusable}
    groups = {value.key for value in scaling.objects if isinstance(value, NodeGroup)}
    for value, document in zip(scaling.objects, scaling.documents, strict=True):
        if isinstance(value, NodeGroup) and not value.is_owned:
            if _check_annotations(document, value) and value.id in reasons:
                document.warn(_ANNOTATIONS, f"it cannot grow from zero: {reasons[value.id]}")
        elif isinstance(value, DeviceTemplate):
            _check_interfaces(document, value)
            if value.key not in groups:
                hint = suggestion(value.name, (name for namespace, name in groups if namespace == value.namespace))
                problem = f"no node group {'/'.join(value.key)} is in the files, so it must be in the cluster{hint}"
                document.warn(("metadata", "name"), problem)


def _check_annotations(document: Document, group: NodeGroup) -> bool:
    """Reports what is wrong with the group's annotations, and returns whether they are valid."""
    annotations = group.metadata.annotations
    faults, known = annotation_faults(group)
    min_key, max_key = (group.own_key(key.partition("/")[2]) for key in (MIN_SIZE, MAX_SIZE))
    misspelt = set()
    for key in annotations:
        if key in known:
            continue
        meant = _intended_key(key, known - annotations.keys())
        if meant:
            document.error((*_ANNOTATIONS, key), f"it has no effect; did you mean {meant!r}?")
            misspelt.add(meant)
        elif key.startswith((CAPACITY, "moorline.dev/")):
            document.warn((*_ANNOTATIONS, key), "it has no effect")
    for fault in faults:
        key = fault.annotation
        if key == group.own_key("paused") or (key == max_key and not annotations.keys() & {min_key, max_key}):
            document.warn((*_ANNOTATIONS, key), f"it will not be scaled: {fault.problem}")  # which may well be meant
        elif key not in misspelt:
            document.error((*_ANNOTATIONS, key), fault.value_problem or fault.problem)
    count_key = CAPACITY + "gpu-count"
    gpu_keys = {CAPACITY + "gpu-type", CAPACITY + "dra-driver"}
    if annotations.get(count_key, "0").strip() != "0" and not gpu_keys & (annotations.keys() | misspelt):
        document.warn((*_ANNOTATIONS, count_key), "it has no effect without gpu-type or dra-driver")
    return not faults and not misspelt


def _intended_key(key: str, known: set[str]) -> str | None:
    """Returns the known key that `key` is a misspelling of, if any.

    Prefix and name are compared apart, since a long prefix would make all names look alike.
    """
    prefix, _, name = key.rpartition("/")
    candidates = {}
    for known_key in known:
        known_prefix, _, known_name = known_key.rpartition("/")
        if nearest(prefix, [known_prefix], 0.8):
            candidates[known_name] = known_key
    return candidates.get(nearest(name, candidates, 0.8) or "")


def _check_interfaces(document: Document, template: DeviceTemplate) -> None:
    for index, interface in enumerate(template.spec.interfaces):
        for number, plugin in enumerate(interface.capabilities or ()):
            if plugin not in PARENT_KEYS:
                problem = f"{plugin!r} is not one of {', '.join(PARENT_KEYS)}{suggestion(plugin, PARENT_KEYS)}"
                document.error(("spec", "interfaces", index, "capabilities", number), problem)
