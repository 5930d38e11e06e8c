"""The codes that say why a pod waits, and every property that code decides by.

A new code also needs its English in `reasons.text`, its row in docs/reference/reasons.md, and, if a plugin gives it,
the events that wake such a pod in that plugin's `wakes_on`. Its advice is in `explain.advice`.
"""

from enum import StrEnum


class ReasonCode(StrEnum):
    SUBNET_EXHAUSTED = "subnet-exhausted"
    SUBNET_UNDECLARED = "subnet-undeclared"
    SUBNET_UNREACHABLE = "subnet-unreachable"
    GRANT_PENDING = "grant-pending"
    ADDRESS_TAKEN = "address-taken"
    ADDRESS_RESERVED = "address-reserved"
    NAMESPACE_LIMIT = "namespace-limit"
    STILL_ATTACHED = "still-attached"
    OWNER_UNVERIFIED = "owner-unverified"
    MIGRATION_REFUSED = "migration-refused"
    MAC_TAKEN = "mac-taken"
    VLAN_RESERVED = "vlan-reserved"
    VLAN_TAKEN = "vlan-taken"
    NO_PARENT = "no-parent"
    PARENT_TAKEN = "parent-taken"
    NO_CARRIER = "no-carrier"
    MTU_TOO_SMALL = "mtu-too-small"
    BRIDGE_MISSING = "bridge-missing"
    NODE_FORBIDS = "node-forbids"
    HOST_NIC = "host-nic"
    NEEDS_MULTUS = "needs-multus"
    DEFINITION_MISSING = "definition-missing"
    RESOURCE_UNREQUESTED = "resource-unrequested"
    CLAIM_UNLISTED = "claim-unlisted"
    INSUFFICIENT_BANDWIDTH = "insufficient-bandwidth"
    INSUFFICIENT_CPU = "insufficient-cpu"
    INSUFFICIENT_MEMORY = "insufficient-memory"
    INSUFFICIENT_RESOURCE = "insufficient-resource"
    TOO_MANY_PODS = "too-many-pods"
    INSUFFICIENT_DEVICES = "insufficient-devices"
    DEVICE_TAINT = "device-taint"
    DEVICE_CONFLICT = "device-conflict"
    SEARCH_BUDGET = "search-budget"
    WORK_BUDGET = "work-budget"
    UNREADABLE = "unreadable"
    POOL_INCOMPLETE = "pool-incomplete"
    CLASS_MISSING = "class-missing"
    CLAIM_MISSING = "claim-missing"
    CLAIM_IN_USE = "claim-in-use"
    CLAIM_ELSEWHERE = "claim-elsewhere"
    CORDONED = "cordoned"
    TAINT = "taint"
    NODE_AFFINITY = "node-affinity"
    HOST_PORT = "host-port"
    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    TOPOLOGY_SPREAD = "topology-spread"
    VOLUME_UNBOUND = "volume-unbound"
    VOLUME_AFFINITY = "volume-affinity"
    VOLUME_IN_USE = "volume-in-use"
    VOLUME_LIMIT = "volume-limit"
    VOLUME_UNAVAILABLE = "volume-unavailable"
    VOLUME_CAPACITY = "volume-capacity"
    NODE_FEATURE = "node-feature"
    AWAITING_VICTIMS = "awaiting-victims"
    AWAITING_VOLUME = "awaiting-volume"
    AWAITING_DEVICE = "awaiting-device"
    OLDER_REVISION = "older-revision"
    TOO_FAR = "too-far"
    BATTERY = "battery"
    GATED = "gated"
    NO_NODES = "no-nodes"
    NO_CLUSTERS = "no-clusters"
    CLUSTER_EXCLUDED = "cluster-excluded"
    CLUSTER_CORDONED = "cluster-cordoned"
    TIED_ELSEWHERE = "tied-elsewhere"
    CLUSTER_SILENT = "cluster-silent"
    CLUSTER_REFUSED = "cluster-refused"
    HUB_RECOVERING = "hub-recovering"
    OTHER = "other"

    @classmethod
    def _missing_(cls, value: object) -> "ReasonCode":
        """Reads a code that a later release has added as OTHER, so that the message around it stays readable."""
        return cls.OTHER


SHORT_OF_ADDRESSES = frozenset({ReasonCode.SUBNET_EXHAUSTED, ReasonCode.ADDRESS_TAKEN, ReasonCode.NAMESPACE_LIMIT})
SHORT_OF_RESOURCES = frozenset(
    {
        ReasonCode.INSUFFICIENT_CPU,
        ReasonCode.INSUFFICIENT_MEMORY,
        ReasonCode.INSUFFICIENT_RESOURCE,
        ReasonCode.TOO_MANY_PODS,
    }
)
SHORT_OF_LINKS = frozenset({ReasonCode.VLAN_TAKEN, ReasonCode.PARENT_TAKEN, ReasonCode.INSUFFICIENT_BANDWIDTH})
LINK_UNFIT = frozenset(
    {
        ReasonCode.NO_CARRIER,
        ReasonCode.MTU_TOO_SMALL,
        ReasonCode.BRIDGE_MISSING,
        ReasonCode.NODE_FORBIDS,
        ReasonCode.HOST_NIC,
        ReasonCode.NEEDS_MULTUS,
    }
)
"""The node has the parent, and still could not make the interface."""
SHORT_OF_DEVICES = frozenset({ReasonCode.INSUFFICIENT_DEVICES, ReasonCode.DEVICE_CONFLICT})

NOMINATED = frozenset({ReasonCode.AWAITING_VICTIMS, ReasonCode.AWAITING_VOLUME, ReasonCode.AWAITING_DEVICE})
"""The pod has a node, and holds its room, devices and addresses there."""
FLEET_WIDE = SHORT_OF_ADDRESSES | {ReasonCode.SUBNET_UNDECLARED}
"""These are the same in every cluster, so they are listed first."""
NOT_FOR_NEW_NODES = NOMINATED | frozenset(
    {ReasonCode.HUB_RECOVERING, ReasonCode.WORK_BUDGET, ReasonCode.ADDRESS_TAKEN, ReasonCode.MAC_TAKEN}
)
"""No node group is asked to grow for a pod that has one of these."""
UNDECLARED = frozenset(
    {ReasonCode.CLAIM_MISSING, ReasonCode.CLASS_MISSING, ReasonCode.SUBNET_UNDECLARED, ReasonCode.DEFINITION_MISSING}
)
"""The pod names something that does not exist."""
_ABOUT_OWNERS = frozenset({ReasonCode.STILL_ATTACHED, ReasonCode.OWNER_UNVERIFIED, ReasonCode.MIGRATION_REFUSED})
HELD_BACK = _ABOUT_OWNERS | frozenset(
    {ReasonCode.GATED, ReasonCode.CLUSTER_REFUSED, ReasonCode.CLUSTER_CORDONED, ReasonCode.VOLUME_UNBOUND}
)
"""Something other than room keeps the pod waiting."""
QUOTING = (
    NOMINATED
    | _ABOUT_OWNERS
    | frozenset(
        {ReasonCode.NEEDS_MULTUS, ReasonCode.CLUSTER_REFUSED, ReasonCode.VOLUME_UNBOUND, ReasonCode.OLDER_REVISION}
    )
)
"""The subject is a whole message, such as the API server's, and may be longer than a name."""
