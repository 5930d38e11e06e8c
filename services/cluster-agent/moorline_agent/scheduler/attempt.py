"""One try at placing one pod, and what the scheduling cycle needs from each kind of pod."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from moorline_agent.metrics import Stopwatch
from moorline_common.errors import Conflict, RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_model.k8s.meta import Key
from moorline_scheduling.engine import internal_error
from moorline_scheduling.queue.heap import QueuedPod
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue

Writes: TypeAlias = Callable[[], Awaitable[None]]
"""The part of an attempt that waits for the API server. It runs beside other pods' attempts."""
_RACE_BACKOFF = Backoff(first=0.04, longest=120)
FAILURE_BACKOFF = Backoff(first=1, longest=120)


class PodSource(Protocol):
    """Puts pods into the queue, and carries out their attempts. It ends each attempt in the queue itself."""

    def reserve(self, attempt: "Attempt") -> Writes | None:
        """Decides, without waiting, so that pods take room in the queue's order. Returns what is left to do."""

    def fail(self, attempt: "Attempt", error: Exception) -> None:
        """Ends an attempt that has raised an error."""

    def warn(self, attempt: "Attempt", error: Exception) -> None:
        """Is told that a bind has failed, before the rollback, which can take long."""


class QueueKey(Protocol):
    """Stands for a pod in the queue."""

    def __hash__(self) -> int: ...

    @property
    def pod(self) -> Key: ...
    @property
    def source(self) -> PodSource: ...


@dataclass(frozen=True, slots=True)
class LocalPodKey:
    """Stands for a pod that is in the cluster."""

    pod: Key
    source: PodSource


PodQueue: TypeAlias = SchedulingQueue[QueueKey]


class Attempt:
    """It holds one of the `--pipelines`, which limit the binds that are in flight at once."""

    def __init__(self, entry: QueuedPod[Any], stopwatch: Stopwatch, pipelines: asyncio.Semaphore) -> None:
        self.entry = entry
        self.stopwatch = stopwatch
        self._pipelines: asyncio.Semaphore | None = pipelines

    def before_rollback(self, error: Exception) -> None:
        """Lets other pods go ahead while this one's failed bind is undone."""
        self.free_pipeline()
        self.entry.key.source.warn(self, error)

    @contextlib.asynccontextmanager
    async def stepping_aside(self) -> AsyncIterator[None]:
        """Lets other pods have the pipeline for the length of the block."""
        pipelines = self._pipelines
        self.free_pipeline()
        yield
        if pipelines:
            await pipelines.acquire()
            self._pipelines = pipelines

    def free_pipeline(self) -> None:
        if self._pipelines:
            self._pipelines.release()
            self._pipelines = None


def is_race(failure: Exception) -> bool:
    """Returns whether an attempt failed only because someone else wrote first."""
    return isinstance(failure, Conflict)


def back_off(queue: PodQueue, attempt: Attempt, error: Exception) -> None:
    queue.back_off(attempt.entry, (_RACE_BACKOFF if is_race(error) else FAILURE_BACKOFF).delay)


def failure_text(error: Exception) -> str:
    if isinstance(error, RemoteError):
        return f"the cluster refused the pod's claims or binding: {error}"
    return internal_error(error).reason
