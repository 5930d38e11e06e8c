"""The changes to a cluster that can let a waiting pod fit. Each plugin says which of them matter to its reasons."""

from enum import StrEnum


class ClusterEvent(StrEnum):
    """The values travel in heartbeats."""

    NODE_CHANGED = "node-changed"
    """A node came, went, or changed its labels, taints or size."""
    POD_ADDED = "pod-added"
    """A pod was put on a node. One that changes there counts as removed and added."""
    POD_REMOVED = "pod-removed"
    DEVICES_CHANGED = "devices-changed"
    """A ResourceSlice, DeviceClass or DeviceTaintRule changed."""
    CLAIM_CHANGED = "claim-changed"
    """A template, a definition or a claim that pods can name came or went, or such a claim gave something back."""
    CLAIM_RELEASED = "claim-released"
    """A claim that was made for one pod gave something back or went, or another cluster freed addresses."""
    ADDRESSES_CHANGED = "addresses-changed"
    """A Subnet or a grant changed, or an address that Moorline had not given out became free."""
    VOLUME_CHANGED = "volume-changed"
    NAMESPACE_CHANGED = "namespace-changed"
    POLICY_CHANGED = "policy-changed"
    """A PriorityClass or PodDisruptionBudget changed."""


ALL_EVENTS = frozenset(ClusterEvent)
OPENINGS = ALL_EVENTS - {ClusterEvent.POD_ADDED}
"""Every event that can make room. A reason that no plugin declares waits for any of these."""
