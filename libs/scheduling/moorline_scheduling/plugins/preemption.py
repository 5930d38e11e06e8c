"""Says when a pod that waits for other pods to leave is tried again. The package `preemption` picks those pods."""

from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.framework.interface import Plugin

PLUGIN = Plugin(
    name="Preemption",
    wakes_on={
        # The agent wakes each such pod itself, when one of its own victims has left.
        ReasonCode.AWAITING_VICTIMS: {ClusterEvent.NODE_CHANGED, ClusterEvent.ADDRESSES_CHANGED},
        ReasonCode.OLDER_REVISION: {
            ClusterEvent.POD_REMOVED,
            ClusterEvent.NAMESPACE_CHANGED,
            ClusterEvent.POLICY_CHANGED,
        },
    },
)
