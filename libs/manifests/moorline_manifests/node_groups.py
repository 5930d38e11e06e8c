"""The objects that bear only on new nodes: node groups, their templates, and DaemonSets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json
from moorline_model.k8s import clusterapi
from moorline_model.k8s.clusterapi import DeviceTemplate, InfrastructureTemplate, Machine, NodeGroup
from moorline_model.k8s.meta import Object
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import DaemonSet, Pod
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.node_groups.members import members_of, rolling_out
from moorline_model.node_groups.observed_template import ObservedNode, observe_template, with_observed
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, complete, declared


def type_for(group: str, kind: str) -> type[Object] | None:
    if group == clusterapi.INFRASTRUCTURE_GROUP and kind.endswith(("Template", "MachinePool")):
        return InfrastructureTemplate
    if group == clusterapi.API_GROUP and kind in clusterapi.GROUP_KINDS:
        return NodeGroup
    others: dict[tuple[str, str], type[Object]] = {
        ("moorline.dev", "DeviceTemplate"): DeviceTemplate,
        ("apps", "DaemonSet"): DaemonSet,
        (clusterapi.API_GROUP, "Machine"): Machine,
    }
    return others.get((group, kind))


@dataclass
class NodeGroupObjects:
    objects: list[Object] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    """One for each object."""

    def take(self, document: Document, value: Object) -> None:
        self.objects.append(replace(value, metadata=replace(value.metadata, namespace=value.namespace or "default")))
        self.documents.append(document)

    def clusters(self) -> set[str]:
        return {_cluster(each) or names.DEFAULT_CLUSTER for each in self.objects if isinstance(each, NodeGroup)}

    def groups(self, cluster: str, contents: Sequence[Object] = ()) -> list[NodeTemplate | UnusableGroup]:
        """A group learns from its nodes among `contents`, as a running agent's would."""
        here = [each for each in self.objects if _is_in(each, cluster)]
        machines = {(each.kind, *each.key): each for each in here if isinstance(each, InfrastructureTemplate)}
        devices = {each.key: each for each in here if isinstance(each, DeviceTemplate)}
        sets = [each for each in here if isinstance(each, NodeGroup)]
        nodes = [each for each in contents if isinstance(each, Node)]
        members = members_of(sets, [each for each in here if isinstance(each, Machine)], nodes)
        slices: dict[str, list[ResourceSlice]] = {}
        for each in contents:
            if isinstance(each, ResourceSlice):
                slices.setdefault(each.spec.node_name, []).append(each)
        found = []
        for group in (each for each in sets if not each.is_owned):
            reference = group.spec.template.spec.infrastructure_ref
            machine = machines.get((reference.kind, group.namespace, reference.name))
            template = declared(group, machine, devices.get(group.key))
            if isinstance(template, NodeTemplate) and not rolling_out(group, sets):
                hosts = [ObservedNode.of(node, slices.get(node.name, ())) for _, node in members[group.id] if node]
                template = with_observed(template, observe_template(template, hosts))
            found.append(complete(template))
        return found

    def daemons(self, cluster: str) -> list[Pod]:
        return [each.pod for each in self.objects if isinstance(each, DaemonSet) and _is_in(each, cluster)]

    def bodies(self, cluster: str) -> list[Json]:
        """For a simulated cluster."""
        return [
            document.data | {"metadata": document.data["metadata"] | {"namespace": each.namespace}}
            for each, document in zip(self.objects, self.documents, strict=True)
            if _is_in(each, cluster)
        ]


def _is_in(value: Object, cluster: str) -> bool:
    """A group is in one cluster. The rest is in all, unless its label says otherwise."""
    return (_cluster(value) or (names.DEFAULT_CLUSTER if isinstance(value, NodeGroup) else cluster)) == cluster


def _cluster(value: Object) -> str | None:
    return value.metadata.labels.get(names.CLUSTER_LABEL)
