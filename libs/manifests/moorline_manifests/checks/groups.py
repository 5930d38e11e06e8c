"""Node groups' annotations, and the templates that go with a group."""

from moorline_manifests.node_groups import NodeGroupObjects
from moorline_manifests.yaml.documents import Document
from moorline_model.field_errors import nearest, suggestion
from moorline_model.k8s.clusterapi import DeviceTemplate, NodeGroup
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.node_groups.templates import CAPACITY, MAX_SIZE, MIN_SIZE, UnusableGroup, annotation_faults

_ANNOTATIONS = ("metadata", "annotations")


def check(scaling: NodeGroupObjects, unusable: list[UnusableGroup]) -> None:
    """`unusable` are the groups that cannot grow even with what their nodes in the files teach."""
    reasons = {each.group: each.reason for each in unusable}
    groups = {each.key for each in scaling.objects if isinstance(each, NodeGroup)}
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
    """Says whether they are sound."""
    annotations, (faults, known) = group.metadata.annotations, annotation_faults(group)
    low, high = (group.own_key(key.partition("/")[2]) for key in (MIN_SIZE, MAX_SIZE))
    misspelt = set()
    for key in (key for key in annotations if key not in known):
        meant = _meant(key, known - annotations.keys())
        if meant or key.startswith((CAPACITY, "moorline.dev/")):
            hint = f"; did you mean {meant!r}?" if meant else ""
            document.report("error" if meant else "warning", (*_ANNOTATIONS, key), f"it has no effect{hint}")
            misspelt.add(meant)
    for fault in faults:
        key = str(fault.path[-1])
        if key == group.own_key("paused") or (key == high and not annotations.keys() & {low, high}):
            document.warn(fault.path, f"it will not be scaled: {fault.problem}")  # which may well be meant
        elif key not in misspelt:
            document.error(fault.path, fault.problem.removeprefix(f"annotation {key} "))
    count, users = CAPACITY + "gpu-count", {CAPACITY + "gpu-type", CAPACITY + "dra-driver"}
    if annotations.get(count, "0").strip() != "0" and not users & (annotations.keys() | misspelt):
        document.warn((*_ANNOTATIONS, count), "it has no effect without gpu-type or dra-driver")
    return not faults and not misspelt - {None}


def _meant(key: str, known: set[str]) -> str | None:
    """Prefix and name are compared apart, since a long prefix would make all names look alike."""
    prefix, _, name = key.rpartition("/")
    near = {each.rpartition("/")[2]: each for each in known if nearest(prefix, [each.rpartition("/")[0]], 0.8)}
    return near.get(nearest(name, near, 0.8) or "")


def _check_interfaces(document: Document, template: DeviceTemplate) -> None:
    for index, interface in enumerate(template.spec.interfaces):
        for number, plugin in enumerate(interface.capabilities or ()):
            if plugin not in PARENT_KEYS:
                problem = f"{plugin!r} is not one of {', '.join(PARENT_KEYS)}{suggestion(plugin, PARENT_KEYS)}"
                document.error(("spec", "interfaces", index, "capabilities", number), problem)
