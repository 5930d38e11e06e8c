"""Puts why a local pod waits where `kubectl describe pod` shows it: in its `PodScheduled` condition and in events."""

from collections.abc import Callable
from typing import NamedTuple

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_common.errors import Conflict
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import ApiError
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.meta import Condition, Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.text import clause, sentence
from moorline_model.reasons.verdicts import (
    LONGEST_REASON,
    ScaleUpStatus,
    Verdict,
    codes_of,
    may_need_new_node,
    same_cause,
)
from moorline_model.texts import cut

_CONDITION = "PodScheduled"
_REST_SECONDS = 1.0
"""A pod's reason is rewritten at most this often."""
_log = DecisionLog(__name__)


class _Status(NamedTuple):
    verdict: Verdict
    scale_up: ScaleUpStatus | None = None


class _Unwritten(NamedTuple):
    pod: Pod
    message: str
    nominated_node: str


def written_reason(pod: Pod) -> str | None:
    condition = pod.condition(_CONDITION)
    return condition.message if condition else None


class PodStatusWriter:
    def __init__(
        self, cluster: Cluster, events: EventRecorder, on_unschedulable: Callable[[Pod, Verdict], None], clock: Clock
    ) -> None:
        self._on_unschedulable = on_unschedulable
        self._cluster = cluster
        self._events = events
        self._clock = clock
        self._statuses: dict[Key, _Status] = {}
        self._unwritten: dict[Key, _Unwritten] = {}
        self._told: dict[Key, str] = {}
        """For the pods that name their node. Their condition is the kubelet's, so they get only events."""
        self._resting_until: dict[Key, float] = {}
        self._controller = Controller("the status of pod", self._reconcile, clock, workers=4)

    async def run(self) -> None:
        await self._controller.run()

    def unschedulable(self, pod: Pod, verdict: Verdict, nominated_node: str = "") -> None:
        earlier = self._statuses.get(pod.key)
        if (earlier is None or earlier.verdict != verdict) and not nominated_node:
            write = _log.debug if earlier and same_cause(earlier.verdict, verdict) else _log.info
            codes = sorted(codes_of(verdict))
            write("unschedulable", pod.key, cluster=self._cluster.name, codes=codes, reason=clause(verdict))
        self._on_unschedulable(pod, verdict)
        scale_up = earlier.scale_up if earlier and may_need_new_node(verdict) else None
        self._statuses[pod.key] = _Status(verdict, scale_up)
        self._write_soon(pod, sentence(verdict, scale_up), nominated_node)

    def set_scale_up(self, pod: Pod, scale_up: ScaleUpStatus) -> None:
        """Adds to an unschedulable pod's reason what the node groups can do for it."""
        status = self._statuses.get(pod.key)
        if status is None or status.scale_up == scale_up or not may_need_new_node(status.verdict):
            return
        if scale_up.cluster:
            _log.info("scale-up-assigned", pod.key, cluster=scale_up.cluster, group=scale_up.group)
        self._statuses[pod.key] = _Status(status.verdict, scale_up)
        self._write_soon(pod, sentence(status.verdict, scale_up))

    def verdict(self, key: Key) -> Verdict | None:
        return self._statuses[key].verdict if key in self._statuses else None

    def scale_up(self, key: Key) -> ScaleUpStatus | None:
        return self._statuses[key].scale_up if key in self._statuses else None

    def failed(self, pod: Pod, message: str) -> None:
        self._statuses.pop(pod.key, None)
        self._write_soon(pod, cut(message, LONGEST_REASON))

    def scheduled(self, pod: Pod, node: str) -> None:
        """Records the event. The bind itself sets the condition."""
        self.forget(pod.key)
        self._events.normal(pod, "Scheduled", f"Successfully assigned {'/'.join(pod.key)} to {node}")

    def forget(self, key: Key) -> None:
        self._statuses.pop(key, None)
        self._unwritten.pop(key, None)
        self._told.pop(key, None)

    def _write_soon(self, pod: Pod, message: str, nominated_node: str = "") -> None:
        self._unwritten[pod.key] = _Unwritten(pod, message, nominated_node)
        self._controller.add(pod.key)

    async def _reconcile(self, key: Key) -> Requeue | None:
        rest = self._resting_until.get(key, 0) - self._clock.monotonic()
        if rest > 0:
            return Requeue(rest)
        self._resting_until.pop(key, None)
        if (entry := self._unwritten.get(key)) is None:
            return None
        try:
            is_news = await self._set_condition(*entry)
        except ApiError as error:
            if isinstance(error, Conflict):
                raise
            is_news = False  # the API server would refuse it again
        if self._unwritten.get(key) is entry:
            del self._unwritten[key]
        if not is_news:
            return None
        if entry.nominated_node:
            self._events.normal(entry.pod, "Nominated", entry.message)
        else:
            await self._events.warning(entry.pod, "FailedScheduling", entry.message)
        self._resting_until[key] = self._clock.monotonic() + _REST_SECONDS
        return Requeue(_REST_SECONDS)

    async def _set_condition(self, subject: Pod, message: str, nominated_node: str) -> bool:
        """Writes the condition and the nominated node, and returns whether the message is news."""
        pod = self._cluster.pod(subject.key)
        if subject.spec.node_name:
            is_news = self._told.get(subject.key) != message
            self._told[subject.key] = message
            return is_news
        placed = self._cluster.state.pods.by_uid.get(subject.uid)
        if not pod or pod.uid != subject.uid or pod.spec.node_name or (placed and not placed.assumed):
            return False
        old = pod.condition(_CONDITION)
        if old and old.message == message and pod.status.nominated_node_name == nominated_node:
            return False
        since = (old and old.last_transition_time) or self._clock.timestamp()
        others = [condition for condition in pod.status.conditions if condition is not old]
        conditions = [*others, Condition(_CONDITION, "False", "Unschedulable", message, since)]
        status = {"conditions": plain(conditions), "nominatedNodeName": nominated_node or None}
        await self._cluster.update(kinds.POD, pod, {"status": status}, status=True)
        return True
