"""Sorts what was read into clusters, Subnets and pods to place."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from moorline_manifests.admission import admit, with_class
from moorline_manifests.budgets import with_status
from moorline_manifests.contents import Item, Manifests
from moorline_model import kinds, names
from moorline_model.applications.objects import Reference
from moorline_model.codec import digest
from moorline_model.k8s.claims import ClaimState, ResourceClaim
from moorline_model.k8s.disruption import PodDisruptionBudget
from moorline_model.k8s.meta import Key, Object, ObjectMeta
from moorline_model.k8s.nodes import Node, NodeStatus
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.kinds import Kind
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool

_UNLIMITED = dict.fromkeys(("cpu", "memory", "pods"), Quantity.of(2**62))
_SHARED = {*kinds.PLACEMENT_INPUTS, kinds.TAINT_RULE} - {kinds.POD}


@dataclass
class ClusterContents:
    labels: dict[str, str] = field(default_factory=dict)
    objects: list[tuple[Kind[Any], Object]] = field(default_factory=list)


@dataclass
class FleetContents:
    clusters: dict[str, ClusterContents]
    subnets: list[Subnet]
    pods: list[Pod]
    """The unbound pods, in file order, as the API server would store them."""
    vlan_pools: list[VlanPool] = field(default_factory=list)
    workload_of: dict[Key, Reference] = field(default_factory=dict)
    """For each of the pods that a workload stands for."""


def is_local(item: Item) -> bool:
    """Returns whether only a cluster can provide the object."""
    if item.kind is kinds.POD:
        return bool(item.value.spec.node_name)
    return item.kind in (kinds.NODE, kinds.SLICE, kinds.CSI_NODE, kinds.VOLUME_ATTACHMENT)


def fleet_of(manifests: Manifests) -> FleetContents:
    """Puts each local object in its own cluster, and each shared one in every cluster."""
    clusters = {item.value.name: ClusterContents(item.value.metadata.labels) for item in manifests.of(kinds.CLUSTER)}
    clusters = {name: ClusterContents() for name in manifests.scaling.clusters()} | clusters
    for item in filter(is_local, manifests.items):
        cluster = item.cluster or names.DEFAULT_CLUSTER
        value = _with_uid(with_class(item.value, manifests.policies), cluster) if item.kind is kinds.POD else item.value
        if item.kind is not kinds.SLICE or not _had_only_subnets(item.value):
            clusters.setdefault(cluster, ClusterContents()).objects.append((item.kind, value))
    clusters = dict(sorted(clusters.items())) or {names.DEFAULT_CLUSTER: ClusterContents()}
    for contents in clusters.values():
        contents.objects += [(kinds.NODE, node) for node in _implied_nodes(contents)]
    homes = _claim_homes(clusters)
    labelled = {(item.cluster, item.kind, item.value.key) for item in manifests.items if item.cluster}
    for item in manifests.items:
        if not is_local(item) and item.kind in _SHARED:
            for name, contents in clusters.items():
                if item.cluster != name and (name, item.kind, item.value.key) in labelled:
                    continue  # the cluster has its own of that name
                if item.kind is kinds.TAINT_RULE and item.cluster not in (None, name):
                    continue
                value = item.value
                if isinstance(value, ResourceClaim) and value.status.allocation and _home(item, homes, name) != name:
                    value = replace(value, status=ClaimState())
                contents.objects.append((item.kind, value))
    for name, contents in clusters.items():
        contents.objects += list(_policies(manifests, name, contents))
    unbound = [item.value for item in manifests.of(kinds.POD) if not is_local(item)]
    pods = [_with_uid(admit(pod, manifests.policies), "") for pod in unbound if not pod.finished]
    subnets, pools = ([item.value for item in manifests.of(kind)] for kind in (kinds.SUBNET, kinds.VLAN_POOL))
    workload_of = {item.value.key: item.workload for item in manifests.items if item.workload}
    return FleetContents(clusters, subnets, pods, pools, workload_of)


def _policies(manifests: Manifests, cluster: str, contents: ClusterContents) -> Iterator[tuple[Kind[Any], Object]]:
    pods = [value for _, value in contents.objects if isinstance(value, Pod)]
    for kind in kinds.POLICIES:
        for policy in manifests.policies:
            if isinstance(policy, kind.type) and policy.metadata.labels.get(names.CLUSTER_LABEL, cluster) == cluster:
                namespace = (policy.namespace or "default") if kind.namespaced else ""
                value = replace(policy, metadata=replace(policy.metadata, namespace=namespace))
                yield kind, with_status(value, pods) if isinstance(value, PodDisruptionBudget) else value


def _had_only_subnets(published: ResourceSlice) -> bool:
    """Returns whether nothing is left of the slice now that its subnet devices have become Subnets."""
    return published.spec.driver == names.DRIVER and not published.spec.devices and not published.spec.node_name


def _with_uid(pod: Pod, cluster: str) -> Pod:
    return pod if pod.uid else replace(pod, metadata=replace(pod.metadata, uid=digest((cluster, pod.key))))


def _implied_nodes(contents: ClusterContents) -> list[Node]:
    """Returns a node with unlimited CPU and memory for each one that only a slice names."""
    objects: list[tuple[Kind[Any], Any]] = contents.objects
    specs = [value.spec for kind, value in objects if kind is kinds.SLICE]
    node_names = {owner.node_name for spec in specs for owner in (spec, *spec.devices)}
    missing = node_names - {value.name for kind, value in objects if kind is kinds.NODE} - {""}
    status = NodeStatus(capacity=_UNLIMITED, allocatable=_UNLIMITED)
    return [Node(ObjectMeta(name, labels={"kubernetes.io/hostname": name}), status=status) for name in sorted(missing)]


def _claim_homes(clusters: dict[str, ClusterContents]) -> dict[object, str]:
    """Returns the cluster of each node, by name, and of each claim that a bound pod uses, by key."""
    homes: dict[object, str] = {}
    for name, contents in clusters.items():
        for _, value in contents.objects:
            if isinstance(value, Node):
                homes.setdefault(value.name, name)
            elif isinstance(value, Pod):
                homes |= {(value.namespace, claim): name for claim in value.claim_names}
    return homes


def _home(item: Item, homes: dict[object, str], default: str) -> str:
    """Returns the cluster in which a claim's allocation counts. Where the files do not show one, it counts in all."""
    selector = item.value.status.allocation.node_selector
    return item.cluster or homes.get(item.value.key) or homes.get(selector and selector.only_node) or default
