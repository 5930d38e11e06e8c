"""The objects that bear only on new nodes: node groups, their templates, and DaemonSets."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json
from moorline_model.k8s import clusterapi
from moorline_model.k8s.clusterapi import DeviceTemplate, InfrastructureTemplate, Machine, NodeGroup, WorkloadCluster
from moorline_model.k8s.meta import Object
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import DaemonSet, Pod
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.node_groups.members import members_of, rolling_out
from moorline_model.node_groups.observed_template import ObservedNode, observe_template, with_observed
from moorline_model.node_groups.templates import NodeTemplate, UnusableGroup, complete, declared
from moorline_scheduling.fleet.affinity import allows


def type_for(group: str, kind: str) -> type[Object] | None:
    """Returns the type for an API group and kind that bears only on new nodes, or None for any other."""
    if group == clusterapi.INFRASTRUCTURE_GROUP and kind.endswith(("Template", "MachinePool")):
        return InfrastructureTemplate
    if group == clusterapi.API_GROUP and kind in clusterapi.GROUP_KINDS:
        return NodeGroup
    others: dict[tuple[str, str], type[Object]] = {
        ("moorline.dev", "DeviceTemplate"): DeviceTemplate,
        ("apps", "DaemonSet"): DaemonSet,
        (clusterapi.API_GROUP, "Machine"): Machine,
        (clusterapi.API_GROUP, "Cluster"): WorkloadCluster,
    }
    return others.get((group, kind))


@dataclass
class NodeGroupObjects:
    """The node groups, Machines, templates and DaemonSets that were read from the files."""

    objects: list[Object] = field(default_factory=list)
    documents: list[Document] = field(default_factory=list)
    """The document of each object, in the same order."""

    def take(self, document: Document, value: Object) -> None:
        """Adds an object, in the default namespace if it names none."""
        self.objects.append(replace(value, metadata=replace(value.metadata, namespace=value.namespace or "default")))
        self.documents.append(document)

    def clusters(self) -> set[str]:
        """Returns the names of the clusters that have a node group."""
        return {_cluster(value) or names.DEFAULT_CLUSTER for value in self.objects if isinstance(value, NodeGroup)}

    def groups(self, cluster: str, contents: Sequence[Object] = ()) -> list[NodeTemplate | UnusableGroup]:
        """Returns each group's template, corrected from its nodes among `contents` as a running agent would."""
        objects = [value for value in self.objects if _is_in(value, cluster)]
        infrastructure = {
            (value.kind, *value.key): value for value in objects if isinstance(value, InfrastructureTemplate)
        }
        devices = {value.key: value for value in objects if isinstance(value, DeviceTemplate)}
        clusters = {value.key: value for value in objects if isinstance(value, WorkloadCluster)}
        sets = [value for value in objects if isinstance(value, NodeGroup)]
        machines = [value for value in objects if isinstance(value, Machine)]
        nodes = [value for value in contents if isinstance(value, Node)]
        members = members_of(sets, machines, nodes)
        slices: dict[str, list[ResourceSlice]] = {}
        for value in contents:
            if isinstance(value, ResourceSlice):
                slices.setdefault(value.spec.node_name, []).append(value)
        templates = []
        for group in sets:
            if group.is_owned:
                continue
            reference = group.spec.template.spec.infrastructure_ref
            machine_template = infrastructure.get((reference.kind, group.namespace, reference.name))
            owner = clusters.get((group.namespace, group.cluster_name))
            template = declared(group, machine_template, devices.get(group.key), owner)
            if isinstance(template, NodeTemplate) and not rolling_out(group, sets):
                hosts = [ObservedNode.of(node, slices.get(node.name, ())) for _, node in members[group.id] if node]
                template = with_observed(template, observe_template(template, hosts))
            templates.append(complete(template))
        return templates

    def daemons(self, cluster: str, labels: dict[str, str]) -> list[Pod]:
        """Returns the pod of each DaemonSet in the cluster."""
        sets = (value for value in self.objects if isinstance(value, DaemonSet) and _is_in(value, cluster))
        return [
            one.pod
            for one in sets
            if allows(one.metadata, cluster, labels) and allows(one.pod.metadata, cluster, labels)
        ]

    def bodies(self, cluster: str) -> list[Json]:
        """Returns the cluster's objects as manifests, with which to fill a simulated cluster."""
        return [
            document.data | {"metadata": document.data["metadata"] | {"namespace": value.namespace}}
            for value, document in zip(self.objects, self.documents, strict=True)
            if _is_in(value, cluster)
        ]


def _is_in(value: Object, cluster: str) -> bool:
    """Returns whether the object is in the cluster. With no label, a group is in the default one, the rest in all."""
    if label := _cluster(value):
        return label == cluster
    return cluster == names.DEFAULT_CLUSTER or not isinstance(value, NodeGroup)


def _cluster(value: Object) -> str | None:
    return value.metadata.labels.get(names.CLUSTER_LABEL)
