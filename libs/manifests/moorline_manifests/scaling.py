"""The objects that bear only on new nodes: node groups, their templates, and DaemonSets."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from moorline_manifests.conforming import conform
from moorline_manifests.documents import Document
from moorline_model import groups, names
from moorline_model.groups import DeviceTemplate, InfrastructureTemplate, NodeGroup
from moorline_model.meta import Object, Open, check_name
from moorline_model.network_devices import parse_vlans
from moorline_model.node_templates import NodeTemplate, Unusable, template_of
from moorline_model.pods import Pod, PodTemplate
from moorline_model.problems import at


class _DaemonSetSpec(Open, frozen=True):
    template: PodTemplate


class DaemonSet(Object, frozen=True, kw_only=True):
    spec: _DaemonSetSpec


def type_for(group: str, kind: str) -> type[Object] | None:
    if group == groups.INFRASTRUCTURE_GROUP and kind.endswith(("Template", "MachinePool")):
        return InfrastructureTemplate
    if group == groups.API_GROUP and kind in groups.GROUP_KINDS:
        return NodeGroup
    others: dict[tuple[str, str], type[Object]] = {
        ("moorline.dev", "DeviceTemplate"): DeviceTemplate,
        ("apps", "DaemonSet"): DaemonSet,
    }
    return others.get((group, kind))


@dataclass
class Scaling:
    objects: list[Object] = field(default_factory=list)

    def take(self, document: Document, kind: type[Object]) -> None:
        """Raises FieldError."""
        value = conform(document, kind)
        with at("metadata", "name"):
            check_name(value.name)
        for index, interface in enumerate(value.spec.interfaces if isinstance(value, DeviceTemplate) else ()):
            with at("spec", "interfaces", index, "vlans"):
                parse_vlans(interface.vlans)
        self.objects.append(replace(value, metadata=replace(value.metadata, namespace=value.namespace or "default")))

    def clusters(self) -> set[str]:
        return {_cluster(each) or names.DEFAULT_CLUSTER for each in self.objects if isinstance(each, NodeGroup)}

    def groups(self, cluster: str) -> list[NodeTemplate | Unusable]:
        here = [each for each in self.objects if _cluster(each) in (None, cluster)]
        machines = {(each.kind, *each.key): each for each in here if isinstance(each, InfrastructureTemplate)}
        devices = {each.key: each for each in here if isinstance(each, DeviceTemplate)}
        found = []
        for group in here:
            if (
                isinstance(group, NodeGroup)
                and not group.is_owned
                and (_cluster(group) or names.DEFAULT_CLUSTER) == cluster
            ):
                reference = group.spec.template.spec.infrastructure_ref
                machine = machines.get((reference.kind, group.namespace, reference.name))
                found.append(template_of(group, machine, devices.get(group.key)))
        return found

    def daemons(self, cluster: str) -> list[Pod]:
        sets = (each for each in self.objects if isinstance(each, DaemonSet) and _cluster(each) in (None, cluster))
        return [
            Pod(
                replace(each.spec.template.metadata, name=each.name, namespace=each.namespace),
                spec=each.spec.template.spec,
            )
            for each in sets
        ]


def _cluster(value: Object) -> str | None:
    return value.metadata.labels.get(names.CLUSTER_LABEL)
