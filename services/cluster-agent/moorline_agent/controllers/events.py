"""Writes the events of pods and Services."""

import asyncio
import contextlib
import uuid
from collections import deque
from typing import NamedTuple

from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController, Requeue
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.services import Service

_LULL_SECONDS = 0.1
_LATEST_SECONDS = 30.0
_AT_ONCE = 16
_MOST_WAITING = 20_000
"""If the API server takes events more slowly than pods are bound, the oldest are dropped."""


class _Deferred(NamedTuple):
    pod: Pod
    reason: str
    message: str
    timestamp: str
    at: float


class EventRecorder:
    """An event costs the API server as much as a bind, so in a burst the `Normal` events wait."""

    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._waiting: deque[_Deferred] = deque(maxlen=_MOST_WAITING)
        self._controller = PeriodicController("the writing of events", self._write_all_due, clock, period=None)

    async def run(self) -> None:
        await self._controller.run()

    def normal(self, pod: Pod, reason: str, message: str) -> None:
        if not self._waiting:
            self._controller.trigger()
        self._waiting.append(_Deferred(pod, reason, message, self._clock.timestamp(), self._clock.monotonic()))

    async def warning(self, subject: Pod | Service, reason: str, message: str) -> None:
        await self._create(subject, "Warning", reason, message, self._clock.timestamp())

    async def _write_all_due(self) -> Requeue | None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_AT_ONCE):
                tasks.create_task(self._write_while_due())
        return Requeue(max(self._seconds_until_due(), 0)) if self._waiting else None

    async def _write_while_due(self) -> None:
        while self._waiting and self._seconds_until_due() <= 0:
            event = self._waiting.popleft()
            await self._create(event.pod, "Normal", event.reason, event.message, event.timestamp)

    def _seconds_until_due(self) -> float:
        due_at = min(self._waiting[-1].at + _LULL_SECONDS, self._waiting[0].at + _LATEST_SECONDS)
        return due_at - self._clock.monotonic()

    async def _create(self, subject: Pod | Service, severity: str, reason: str, message: str, timestamp: str) -> None:
        name = f"{subject.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"
        event = {
            "metadata": {"namespace": subject.namespace, "name": name},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": type(subject).__name__,
                "namespace": subject.namespace,
                "name": subject.name,
                "uid": subject.uid,
            },
            "type": severity,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": names.SCHEDULER},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        with contextlib.suppress(RemoteError):
            await self._client.create(kinds.EVENT, event)
