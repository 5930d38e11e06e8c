"""The agent's scheduling cycle. Fleet pods and local pods leave one queue, by priority and then age.

A pod is reserved before the next one is popped. Its writes then run in the background.
"""

import asyncio
import logging

from moorline_agent.cluster import POD_LOCK_SECONDS, Cluster
from moorline_agent.metrics import Stopwatch
from moorline_agent.scheduler.attempt import Attempt, PodQueue, QueueKey, Writes
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_common.errors import RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.tasks import task_scope
from moorline_model.k8s.meta import Key
from moorline_scheduling.queue.news import NewsCollector
from moorline_scheduling.queue.scheduling_queue import RETRY_ALL_SECONDS

_IDLE_SECONDS = 0.1
_REST_FACTOR = 3
_MOST_CHARGED_SECONDS = 0.02
"""For one pod. The evaluator makes a costlier one rest by itself."""
log = logging.getLogger(__name__)


class SchedulingCycle:
    def __init__(
        self, cluster: Cluster, queue: PodQueue, evaluator: Evaluator, pod_locks: KeyedLock[Key], clock: Clock
    ) -> None:
        self._queue = queue
        self._evaluator = evaluator
        self._pod_locks = pod_locks
        self._clock = clock
        self._pipelines = asyncio.Semaphore(cluster.config.pipelines)
        self._ready = asyncio.Event()
        self._news = NewsCollector(cluster.state)
        self._no_waking_until = 0.0
        self._retry_all_at = clock.monotonic() + RETRY_ALL_SECONDS
        queue.on_ready(self._ready.set)

    async def run(self) -> None:
        async with task_scope() as tasks:
            while True:
                await self._pipelines.acquire()
                await self._evaluator.let_others_run()
                self._wake_parked_pods()
                if popped := self._queue.pop():
                    stopwatch = Stopwatch(self._clock, started=popped[0].queued_at)
                    stopwatch.lap("queue_time")
                    self._begin(Attempt(popped[0], stopwatch, self._pipelines), tasks)
                else:
                    self._pipelines.release()
                    await self._wait_for_pods()

    async def _wait_for_pods(self) -> None:
        self._ready.clear()
        seconds = self._queue.seconds_until_ready()
        if self._queue.has_parked:
            seconds = _IDLE_SECONDS if seconds is None else min(seconds, _IDLE_SECONDS)
        await self._clock.wait_for(self._ready, seconds)

    def _wake_parked_pods(self) -> None:
        """Passes events on before each pop, so that a parked pod gets the room that has opened before a lesser one.

        Retries that find nothing are followed by a rest, so that they take only about a quarter of the time.
        """
        now = self._clock.monotonic()
        if now >= self._retry_all_at:
            self._retry_all_at = now + RETRY_ALL_SECONDS
            self._queue.refresh()
        if self._news and now >= self._no_waking_until:
            self._queue.notify(self._news.take())
            self._charge(now)

    def _charge(self, since: float) -> None:
        if self._queue.has_parked:
            now = self._clock.monotonic()
            rest = _REST_FACTOR * min(now - since, _MOST_CHARGED_SECONDS)
            self._no_waking_until = max(self._no_waking_until + now - since, now) + rest

    def _begin(self, attempt: Attempt, tasks: asyncio.TaskGroup) -> None:
        key: QueueKey = attempt.entry.key
        if self._pod_locks.try_acquire(key.pod):
            self._reserve(attempt, tasks)
        else:
            tasks.create_task(self._reserve_once_unlocked(attempt, tasks))

    async def _reserve_once_unlocked(self, attempt: Attempt, tasks: asyncio.TaskGroup) -> None:
        key: QueueKey = attempt.entry.key
        try:
            await self._pod_locks.acquire(key.pod, POD_LOCK_SECONDS)
        except Unavailable as error:
            attempt.free_pipeline()
            key.source.fail(attempt, error)
        else:
            self._reserve(attempt, tasks)

    def _reserve(self, attempt: Attempt, tasks: asyncio.TaskGroup) -> None:
        key: QueueKey = attempt.entry.key
        attempt.stopwatch.lap("node_lock_time")
        started = self._clock.monotonic()
        writes = None
        try:
            writes = key.source.reserve(attempt)
        except Exception as error:
            _fail(attempt, error)
        if writes:
            tasks.create_task(self._write(attempt, writes))
            return
        self._end(attempt)
        if attempt.entry.signature:  # it had been parked
            self._charge(started)

    async def _write(self, attempt: Attempt, writes: Writes) -> None:
        try:
            await writes()
        except Exception as error:
            _fail(attempt, error)
        self._end(attempt)

    def _end(self, attempt: Attempt) -> None:
        self._pod_locks.release(attempt.entry.key.pod)
        attempt.free_pipeline()
        if self._queue.has_parked:
            self._ready.set()  # the attempt may have parked the first pod, or freed room, while the loop slept


def _fail(attempt: Attempt, error: Exception) -> None:
    key: QueueKey = attempt.entry.key
    if not isinstance(error, RemoteError):
        log.error("cannot schedule pod %s", "/".join(key.pod), exc_info=error)
    key.source.fail(attempt, error)
