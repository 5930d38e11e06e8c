"""Puts a pod's fate where `kubectl describe pod` shows it: in its `PodScheduled` condition and in events."""

import time
import uuid

from moorline_agent.cluster import Cluster
from moorline_common.tasks import WorkQueue
from moorline_kube.port import CONFLICT, FAILURES, ApiError, timestamp
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.meta import Condition, Key
from moorline_model.pods import Pod

_CONDITION = "PodScheduled"
_REST_SECONDS = 1.0
"""A pod's reason is rewritten at most this often."""


class Reasons:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unwritten: dict[Key, tuple[Pod, str, bool]] = {}
        self._resting: dict[Key, float] = {}
        self._queue = WorkQueue(self._write, workers=4)

    async def run(self) -> None:
        await self._queue.run()

    def unschedulable(self, pod: Pod, reason: str) -> None:
        self._unwritten[pod.key] = pod, reason, False
        self._queue.add(pod.key)

    def scheduled(self, pod: Pod, node: str) -> None:
        """The bind itself sets the condition."""
        self._unwritten[pod.key] = pod, f"Successfully assigned {'/'.join(pod.key)} to {node}", True
        self._queue.add(pod.key)

    async def _write(self, key: Key) -> float | None:
        if (rest := self._resting.get(key, 0) - time.monotonic()) > 0:
            return rest
        self._resting.pop(key, None)
        if key not in self._unwritten:
            return None
        subject, message, placed = entry = self._unwritten.pop(key)
        try:
            if placed or await self._set_condition(subject, message):
                await self._add_event(subject, message, placed=placed)
                self._resting[key] = time.monotonic() + _REST_SECONDS
        except FAILURES as error:
            if isinstance(error, ApiError) and error.status != CONFLICT:
                return None
            self._unwritten.setdefault(key, entry)
        return _REST_SECONDS

    async def _set_condition(self, subject: Pod, message: str) -> bool:
        """Says whether that was news."""
        pod = self._cluster.cache.of(kinds.POD).get(subject.key)
        if not pod or pod.uid != subject.uid or pod.spec.node_name or pod.uid in self._cluster.state.residents.by_uid:
            return False
        old = next((each for each in pod.status.conditions if each.type == _CONDITION), None)
        if old and old.message == message:
            return False
        new = Condition(
            _CONDITION, "False", "Unschedulable", message, (old and old.last_transition_time) or timestamp()
        )
        conditions = [*(each for each in pod.status.conditions if each is not old), new]
        await self._cluster.update(kinds.POD, pod, {"status": {"conditions": plain(conditions)}}, status=True)
        return True

    async def _add_event(self, pod: Pod, message: str, *, placed: bool) -> None:
        now = timestamp()
        event = {
            "metadata": {"namespace": pod.namespace, "name": f"{pod.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": pod.namespace,
                "name": pod.name,
                "uid": pod.uid,
            },
            "type": "Normal" if placed else "Warning",
            "reason": "Scheduled" if placed else "FailedScheduling",
            "message": message[:1024],
            "source": {"component": names.SCHEDULER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._cluster.port.create(kinds.EVENT, event)
