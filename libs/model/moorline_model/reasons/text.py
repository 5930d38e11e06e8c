"""Turns verdicts into English, for display. Nothing reads that text back."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_model.node_groups.templates import CAPACITY
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import LONGEST_REASON, Invalid, ScaleUpStatus, Shortage, Verdict, is_nominated
from moorline_model.texts import cut

_LONGEST_SUMMARY = 1000
TEXTS = {
    ReasonCode.SUBNET_EXHAUSTED: "subnet {what} is exhausted",
    ReasonCode.SUBNET_UNDECLARED: "no Subnet declares {what}",
    ReasonCode.SUBNET_UNREACHABLE: "subnet {what} is out of reach",
    ReasonCode.GRANT_PENDING: "addresses of {what} are still to be granted to the cluster",
    ReasonCode.ADDRESS_TAKEN: "address {what} is taken",
    ReasonCode.ADDRESS_RESERVED: "address {what}, and is never given",
    ReasonCode.NAMESPACE_LIMIT: "the namespace has all the addresses that it may have of subnet {what}",
    ReasonCode.STILL_ATTACHED: "the addresses of {what}",
    ReasonCode.OWNER_UNVERIFIED: "{what}",
    ReasonCode.MIGRATION_REFUSED: "the VM cannot migrate: {what}",
    ReasonCode.VLAN_RESERVED: "{what} is reserved for other namespaces",
    ReasonCode.MAC_TAKEN: "MAC address {what} is taken",
    ReasonCode.VLAN_TAKEN: "{what} is taken",
    ReasonCode.NO_PARENT: "no NIC offers {what}",
    ReasonCode.PARENT_TAKEN: "NIC {what} is in use",
    ReasonCode.NO_CARRIER: "{what} has no carrier",
    ReasonCode.MTU_TOO_SMALL: "the MTU of {what} is too small",
    ReasonCode.BRIDGE_MISSING: "bridge {what} does not exist, and a new one would have no uplink",
    ReasonCode.NODE_FORBIDS: "the node lacks or does not allow {what}",
    ReasonCode.HOST_NIC: (
        "{what} carries the host's address, so definitions may use it only with the node driver's --share-host-nic"
    ),
    ReasonCode.NEEDS_MULTUS: "the node has no Multus, and Moorline cannot make {what}",
    ReasonCode.DEFINITION_MISSING: "NetworkAttachmentDefinition {what} does not exist",
    ReasonCode.RESOURCE_UNREQUESTED: (
        "the pod does not request {what}, its definition's resourceName, which Moorline's webhook adds only to new pods"
    ),
    ReasonCode.CLAIM_UNLISTED: (
        "container {what} does not list the pod's network claim in resources.claims, which Moorline's webhook adds "
        "only to new pods"
    ),
    ReasonCode.INSUFFICIENT_BANDWIDTH: "too little bandwidth on {what}",
    ReasonCode.INSUFFICIENT_CPU: "too little CPU",
    ReasonCode.INSUFFICIENT_MEMORY: "too little memory",
    ReasonCode.INSUFFICIENT_RESOURCE: "too little {what}",
    ReasonCode.TOO_MANY_PODS: "no pod slot is left",
    ReasonCode.INSUFFICIENT_DEVICES: "too few devices for {what}",
    ReasonCode.DEVICE_TAINT: "device taint {what} is not tolerated",
    ReasonCode.DEVICE_CONFLICT: "no combination of devices meets {what}",
    ReasonCode.SEARCH_BUDGET: "the search for {what} ran out of steps, so a fit may exist",
    ReasonCode.WORK_BUDGET: "fitting the pod ran out of CPU time, so a fit may exist",
    ReasonCode.UNREADABLE: "the node holds {what}, which cannot be read",
    ReasonCode.POOL_INCOMPLETE: "device pool {what} is incomplete or invalid",
    ReasonCode.CLASS_MISSING: "DeviceClass {what} does not exist",
    ReasonCode.CLAIM_MISSING: "{what} does not exist",
    ReasonCode.CLAIM_IN_USE: "ResourceClaim {what} is held by another pod",
    ReasonCode.CLAIM_ELSEWHERE: "ResourceClaim {what} is allocated elsewhere",
    ReasonCode.CORDONED: "cordoned",
    ReasonCode.TAINT: "taint {what} is not tolerated",
    ReasonCode.NODE_AFFINITY: "the node selector or affinity does not match",
    ReasonCode.HOST_PORT: "host port {what} is taken",
    ReasonCode.POD_AFFINITY: "pod affinity is not met",
    ReasonCode.POD_ANTI_AFFINITY: "pod anti-affinity is not met",
    ReasonCode.TOPOLOGY_SPREAD: "the spread over {what} would be too uneven",
    ReasonCode.VOLUME_UNBOUND: "{what}",
    ReasonCode.VOLUME_AFFINITY: "volume {what} is out of reach",
    ReasonCode.VOLUME_IN_USE: "volume claim {what} is ReadWriteOncePod and in use",
    ReasonCode.VOLUME_LIMIT: "too few volume slots of {what}",
    ReasonCode.VOLUME_UNAVAILABLE: "no volume can be bound or provisioned there for volume claim {what}",
    ReasonCode.VOLUME_CAPACITY: "too little storage capacity for volume claim {what}",
    ReasonCode.NODE_FEATURE: "the node does not declare the feature {what}",
    ReasonCode.AWAITING_VICTIMS: "waiting for {what}",
    ReasonCode.AWAITING_VOLUME: "waiting for {what}",
    ReasonCode.AWAITING_DEVICE: "waiting for {what}",
    ReasonCode.OLDER_REVISION: "a pod of an older revision has its VLAN or address, and {what}",
    ReasonCode.TOO_FAR: "farther than {what} km from the target location",
    ReasonCode.BATTERY: "the battery is too low or too small",
    ReasonCode.GATED: "waiting for scheduling gate {what}",
    ReasonCode.NO_NODES: "there are no nodes",
    ReasonCode.NO_CLUSTERS: "no cluster is connected",
    ReasonCode.CLUSTER_EXCLUDED: "the pod does not allow cluster {what}",
    ReasonCode.CLUSTER_CORDONED: "cluster {what} is cordoned",
    ReasonCode.TIED_ELSEWHERE: "it has to share a cluster with pods that run in {what}",
    ReasonCode.CLUSTER_SILENT: "cluster {what} does not answer",
    ReasonCode.CLUSTER_REFUSED: "{what}",
    ReasonCode.HUB_RECOVERING: "the hub is recovering, and cluster {what} has yet to say whether it runs the pod",
    ReasonCode.OTHER: "other reasons",
}
_NO_DEVICES = f"describe its nodes' devices in a DeviceTemplate, or with {CAPACITY}dra-driver and gpu-count"
_OTHER_LABELS = f"if its nodes have other labels, name them in {CAPACITY}labels"
_OTHER_ZONE = f"if its nodes are where the volume is, say so in its failureDomain or in {CAPACITY}labels"
_GROUP_REMEDIES = {
    ReasonCode.NO_PARENT: "list its nodes' interfaces in a DeviceTemplate of the same name",
    ReasonCode.INSUFFICIENT_DEVICES: _NO_DEVICES,
    ReasonCode.NODE_AFFINITY: _OTHER_LABELS,
    ReasonCode.SUBNET_UNREACHABLE: _OTHER_LABELS,
    ReasonCode.VOLUME_AFFINITY: _OTHER_ZONE,
    ReasonCode.VOLUME_UNAVAILABLE: _OTHER_ZONE,
    ReasonCode.TOO_MANY_PODS: f"if its nodes take more pods, give their number in {CAPACITY}maxPods",
}


def sentence(verdict: Verdict, scale_up: ScaleUpStatus | None = None) -> str:
    """Returns what a pending pod's owner is told: what is short, and whether more nodes would help or are coming."""
    if isinstance(verdict, Invalid):
        return verdict.reason
    short = summary(verdict.shortages)
    if is_nominated(verdict):
        return f"{short}."
    if scale_up and scale_up.cluster:
        return f"{short}. It fits a node that is to be added to {scale_up.group}."
    if not (scale_up and scale_up.verdicts and verdict.more_nodes_help):
        return f"{short}. More nodes would {'help' if verdict.more_nodes_help else 'not help'}."
    several_clusters = len({group.cluster for group in scale_up.verdicts}) > 1
    text = f"{short}. More nodes would help, but no group can add a suitable one."
    for group in scale_up.verdicts:
        name = f"{group.group} in {group.cluster}" if several_clusters else group.group
        text += f" {name}: {group.reason}."
    return cut(text, LONGEST_REASON)


def clause(verdict: Verdict) -> str:
    """Returns only the cause of a verdict, for use inside another sentence."""
    return verdict.reason if isinstance(verdict, Invalid) else summary(verdict.shortages)


def summary(shortages: Iterable[Shortage]) -> str:
    return cut("; ".join(map(_describe, shortages)), _LONGEST_SUMMARY)


def why_no_new_node(verdict: Verdict) -> str:
    """Says why a group's new node would not take a pod, and how to mend the group's description if that is wrong."""
    if isinstance(verdict, Invalid):
        return f"on a new node, {verdict.reason}; {_NO_DEVICES}"
    remedies = dict.fromkeys(filter(None, map(_group_remedy, verdict.shortages)))
    short = summary(replace(shortage, nodes=0) for shortage in verdict.shortages)
    return "; ".join([f"on a new node, {short}", *remedies])


def _group_remedy(shortage: Shortage) -> str | None:
    if shortage.code != ReasonCode.INSUFFICIENT_RESOURCE:
        return _GROUP_REMEDIES.get(shortage.code)
    if shortage.what == "ephemeral-storage":
        return f"if its nodes have it, give its size in {CAPACITY}ephemeral-disk"
    if shortage.what.startswith("hugepages-"):
        return "if its nodes have them, name them in the status.capacity of its infrastructure template"
    return f"if its nodes have it, name it in {CAPACITY}gpu-type and gpu-count"


def readable(resource: str, number: float) -> str:
    """Writes an amount of a resource, with a binary suffix if it is in bytes."""
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if number >= 2**power:
                return f"{round(number / 2**power, 3):g}{suffix}"
    return str(number)


def _describe(shortage: Shortage) -> str:
    details = []
    if shortage.nodes:
        details.append("1 node" if shortage.nodes == 1 else f"{shortage.nodes} nodes")
    if shortage.needed is not None and shortage.free is not None:
        needed = readable(shortage.what, shortage.needed)
        free = readable(shortage.what, shortage.free)
        details.append(
            f"needs {needed}, " + (f"has {free}" if shortage.code == ReasonCode.MTU_TOO_SMALL else f"{free} free")
        )
    text = TEXTS[shortage.code].format(what=shortage.what)
    return f"{text} ({': '.join(details)})" if details else text
