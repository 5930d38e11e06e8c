"""Puts a pod's fate where `kubectl describe pod` shows it: in its `PodScheduled` condition and in events."""

import asyncio
import contextlib
import time
import uuid
from collections import deque

from moorline_agent.cluster import Cluster
from moorline_common.runtime.tasks import WorkQueue, run_until_first
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError, timestamp
from moorline_model import kinds, names
from moorline_model.codec import plain
from moorline_model.k8s.meta import Condition, Key
from moorline_model.k8s.pods import Pod
from moorline_model.texts import cut

_LULL_SECONDS, _LATEST_SECONDS = 0.5, 30.0
_LONGEST_REASON = 2000
_CONDITION = "PodScheduled"
_REST_SECONDS = 1.0
"""A pod's reason is rewritten at most this often."""
_MOST_EVENTS = 20_000
"""Of those that wait. If the API server takes them more slowly than pods are bound, the oldest are dropped."""


def written_reason(pod: Pod) -> str | None:
    return next((each.message for each in pod.status.conditions if each.type == _CONDITION), None)


class PodStatusWriter:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._unwritten: dict[Key, tuple[Pod, str]] = {}
        self._resting: dict[Key, float] = {}
        self._queue = WorkQueue(self._write, workers=4)
        self._placed: deque[tuple[Pod, str, str, float]] = deque(maxlen=_MOST_EVENTS)

    async def run(self) -> None:
        await run_until_first(self._queue.run(), self._announce())

    def unschedulable(self, pod: Pod, reason: str) -> None:
        self._unwritten[pod.key] = pod, cut(reason, _LONGEST_REASON)
        self._queue.add(pod.key)

    def scheduled(self, pod: Pod, node: str) -> None:
        """The bind itself sets the condition."""
        self._unwritten.pop(pod.key, None)
        self._placed.append(
            (pod, f"Successfully assigned {'/'.join(pod.key)} to {node}", timestamp(), time.monotonic())
        )

    async def _announce(self) -> None:
        """An event costs the API server as much as a bind, so in a burst the events wait."""
        placed = self._placed
        while True:
            await asyncio.sleep(_LULL_SECONDS)
            while placed and (
                time.monotonic() - placed[-1][3] > _LULL_SECONDS or time.monotonic() - placed[0][3] > _LATEST_SECONDS
            ):
                due = [placed.popleft() for _ in range(min(len(placed), 8))]
                await asyncio.gather(*(self._add_event(*each[:3], placed=True) for each in due))

    async def _write(self, key: Key) -> float | None:
        if (rest := self._resting.get(key, 0) - time.monotonic()) > 0:
            return rest
        self._resting.pop(key, None)
        if key not in self._unwritten:
            return None
        subject, message = entry = self._unwritten.pop(key)
        try:
            if await self._set_condition(subject, message):
                await self._add_event(subject, message, timestamp(), placed=False)
                self._resting[key] = time.monotonic() + _REST_SECONDS
        except API_ERRORS as error:
            if isinstance(error, ApiError) and error.status != CONFLICT:
                return None
            self._unwritten.setdefault(key, entry)
        return _REST_SECONDS

    async def _set_condition(self, subject: Pod, message: str) -> bool:
        """Says whether that was news."""
        pod = self._cluster.informer.of(kinds.POD).get(subject.key)
        pod_info = self._cluster.state.pods.by_uid.get(subject.uid)
        if not pod or pod.uid != subject.uid or pod.spec.node_name or (pod_info and not pod_info.assumed):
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

    async def _add_event(self, pod: Pod, message: str, now: str, *, placed: bool) -> None:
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
        with contextlib.suppress(*API_ERRORS):
            await self._cluster.client.create(kinds.EVENT, event)
