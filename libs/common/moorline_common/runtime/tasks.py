"""Owned background tasks, and the few ways in which they wait."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator
from typing import Any, Generic, TypeVar

K = TypeVar("K", bound=Hashable)
_ERROR_SECONDS = 10
log = logging.getLogger(__name__)


class _Finished(Exception):
    pass


@contextlib.contextmanager
def keeping_cancellation() -> Iterator[None]:
    """Before Python 3.13, `wait_for` and a task group that is winding up can swallow a task's cancellation."""
    task = asyncio.current_task()
    before = task.cancelling() if task else 0
    try:
        yield
    except Exception:
        if task and task.cancelling() > before:
            raise asyncio.CancelledError from None
        raise
    if task and task.cancelling() > before:
        raise asyncio.CancelledError


@contextlib.asynccontextmanager
async def task_scope() -> AsyncIterator[asyncio.TaskGroup]:
    """A task group that cancels its tasks when the block ends. A task that fails ends the block with its error."""
    failures: list[BaseException] = []
    with keeping_cancellation():
        try:
            async with asyncio.TaskGroup() as group:
                yield group
                raise _Finished
        except BaseExceptionGroup as errors:
            failures = [error for error in errors.exceptions if not isinstance(error, _Finished)]
            if len(failures) > 1:
                raise
        if failures:
            raise failures[0]


async def run_until_first(*activities: Coroutine[Any, Any, object]) -> None:
    """Runs until one of the activities ends."""
    async with task_scope() as tasks:
        await asyncio.wait([tasks.create_task(each) for each in activities], return_when=asyncio.FIRST_COMPLETED)


async def nudged(event: asyncio.Event, seconds: float) -> None:
    """Waits for the event or for the time to pass, and clears the event."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()


class WorkQueue(Generic[K]):
    """Keys that need attention. One key is worked on once at a time, and again if it is added meanwhile."""

    def __init__(self, work: Callable[[K], Awaitable[float | None]], workers: int) -> None:
        """`work` returns the seconds after which to try the key again, or None. An error in it fails that key alone."""
        self._work, self._workers = work, workers
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._busy: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def add(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted and key not in self._busy:
            self._ready.put_nowait(key)
        self._wanted.add(key)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._serve())
        finally:
            for timer in self._timers.values():
                timer.cancel()

    async def _serve(self) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._busy.add(key)
            try:
                delay = await self._work(key)
            except Exception:
                log.exception("work on %s failed; trying again in %d s", key, _ERROR_SECONDS)
                delay = _ERROR_SECONDS
            self._busy.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            await asyncio.sleep(0)
