"""Deletes a pod as Kubernetes' own controllers do: with a `DisruptionTarget` condition and an event."""

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.rollback import drop_pod_finalizer
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_common.runtime.retry import retry_on_conflict
from moorline_kube.client import INVALID, api_error
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.k8s.meta import Condition
from moorline_model.k8s.pods import Pod

_CONDITION = "DisruptionTarget"
_PREEMPTING = "preempting to accommodate a higher priority pod"
_REPLACED = "ReplacedByRollout"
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
        pod = await self._mark_and_delete(pod, reason, message)
        await self._cluster.refresh(kinds.POD, pod.key)
        await self._events.warning(pod, reason, message)

    async def preempt(self, pod: Pod, message: str) -> None:
        """Deletes a victim as kube-scheduler does, whatever its PodDisruptionBudgets say."""

        async def attempt(is_retry: bool) -> None:
            current = await self._cluster.refresh(kinds.POD, pod.key) if is_retry else pod
            if current and current.uid == pod.uid and not current.metadata.deletion_timestamp:
                await self._mark_and_delete(current, "PreemptionByScheduler", f"{names.SCHEDULER}: {_PREEMPTING}")

        await retry_on_conflict(attempt)
        self._events.normal(pod, "Preempted", message)

    async def replace(self, pod: Pod, successor: Pod, *, was_ready: bool) -> None:
        """Evicts a pod of an older revision. Only one that is Ready counts against its PodDisruptionBudget."""
        message = f"Pod {successor.name} of the newest revision needs this pod's VLAN or address."
        if pod.is_ready and not was_ready:
            raise api_error(INVALID, f"pod {pod.name} has become Ready, and is not evicted")
        if pod.is_ready:
            await self._cluster.client.evict(pod)
            _log.info("evicted", pod.key, cluster=self._cluster.name, node=pod.spec.node_name, reason=message)
        else:
            await self._mark_and_delete(pod, _REPLACED, message)
        self._events.normal(pod, _REPLACED, message)

    async def _mark_and_delete(self, pod: Pod, reason: str, message: str) -> Pod:
        others = [condition for condition in pod.status.conditions if condition.type != _CONDITION]
        conditions = [*others, Condition(_CONDITION, "True", reason, message, self._clock.timestamp())]
        pod = await self._cluster.update(kinds.POD, pod, {"status": {"conditions": plain(conditions)}}, status=True)
        if not pod.spec.node_name:
            pod = await drop_pod_finalizer(self._cluster, pod, _JOB_TRACKING)
        await self._cluster.client.delete(kinds.POD, pod, unchanged=True)
        _log.info("evicted", pod.key, cluster=self._cluster.name, node=pod.spec.node_name, reason=message)
        return pod
