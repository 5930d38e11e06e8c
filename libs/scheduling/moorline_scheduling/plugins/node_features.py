"""A pod goes only where the kubelet declares the features that it uses, since any other would fail it."""

from collections.abc import Iterator

from moorline_model.k8s.nodes import ANY_FEATURE, Node
from moorline_model.k8s.pods import PodSpec
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import CycleState, Plugin, Rejection, rejection


def _features_used(spec: PodSpec) -> Iterator[str]:
    containers = (*spec.init_containers, *spec.containers)
    if any(rule.action == "RestartAllContainers" for one in containers for rule in one.restart_policy_rules):
        yield "RestartAllContainersOnContainerExits"
    if spec.host_network and not spec.host_users:
        yield "UserNamespacesHostNetworkSupport"
    if any(mount.bind_mount_options for one in containers for mount in one.volume_mounts):
        yield "VolumeBindMountOptions"


def _filter(cycle: CycleState) -> Iterator[Rejection]:
    """Where no node declares any feature, the cluster does not have that turned on."""
    for feature in _features_used(cycle.pod.spec):

        def lacks_it(node: Node, feature: str = feature) -> bool:
            return {feature, ANY_FEATURE}.isdisjoint(node.status.declared_features)

        if any(set(node.status.declared_features) - {ANY_FEATURE} for node in cycle.state.table):
            yield rejection(cycle.nodes_where("feature", feature, lacks_it), ReasonCode.NODE_FEATURE, feature)


PLUGIN = Plugin(
    name="NodeDeclaredFeatures", node_filter=_filter, wakes_on={ReasonCode.NODE_FEATURE: {ClusterEvent.NODE_CHANGED}}
)
