"""Deletes a pod as Kubernetes' own controllers do: with a `DisruptionTarget` condition and an event."""

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.rollback import drop_pod_finalizer
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.meta import Condition
from moorline_model.k8s.pods import Pod

_CONDITION = "DisruptionTarget"
_JOB_TRACKING = "batch.kubernetes.io/job-tracking"
"""A Job counts a deleted pod against its `backoffLimit` only if it has this. One that had no node must not count."""
_log = DecisionLog(__name__)


class Evictor:
    def __init__(self, cluster: Cluster, events: EventRecorder, clock: Clock) -> None:
        self._cluster = cluster
        self._events = events
        self._clock = clock

    async def evict(self, pod: Pod, reason: str, message: str) -> None:
        """Raises Conflict, and deletes nothing, if the pod is no longer as it was when that was decided."""
        others = [condition for condition in pod.status.conditions if condition.type != _CONDITION]
        conditions = [*others, Condition(_CONDITION, "True", reason, message, self._clock.timestamp())]
        pod = await self._cluster.update(kinds.POD, pod, {"status": {"conditions": plain(conditions)}}, status=True)
        if not pod.spec.node_name:
            pod = await drop_pod_finalizer(self._cluster, pod, _JOB_TRACKING)
        await self._cluster.client.delete(kinds.POD, pod, unchanged=True)
        await self._cluster.refresh(kinds.POD, pod.key)
        _log.info("evicted", pod.key, cluster=self._cluster.name, node=pod.spec.node_name, reason=message)
        await self._events.warning(pod, reason, message)
