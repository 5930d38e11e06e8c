"""Controllers, as in controller-runtime: a key goes in, and an error backs off that key alone.

A reconcile function is level-based. It reads the current state of its key, and does what is missing. It does not catch
errors in order to retry: it raises them.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NamedTuple, Protocol, TypeVar

from moorline_common.errors import Conflict, RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import yield_to_others
from moorline_common.runtime.workqueue import WorkQueue

K = TypeVar("K", bound=Hashable)
DEFAULT_BACKOFF = Backoff(first=0.1, longest=2)
_BUG_BACKOFF = Backoff(first=1, longest=60)
"""For an error that nobody expected. Each one logs a traceback, so it is repeated seldom."""
_FAILURES_BEFORE_WARNING = 2
log = logging.getLogger(__name__)


class Runnable(Protocol):
    """Anything that a service runs in the background until it stops."""

    async def run(self) -> None: ...


class Requeue(NamedTuple):
    """A result that asks for another reconcile after that many seconds, although nothing failed."""

    after: float


class Controller(Generic[K]):
    """Calls `reconcile` for each key that is added. One key is never reconciled twice at once."""

    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[Requeue | None]],
        clock: Clock,
        *,
        workers: int = 1,
        backoff: Backoff = DEFAULT_BACKOFF,
    ) -> None:
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._backoff = backoff
        self._queue: WorkQueue[K] = WorkQueue(clock)
        self._failures: dict[K, int] = {}

    def add(self, key: K) -> None:
        self._queue.add(key)

    def add_after(self, key: K, seconds: float) -> None:
        self._queue.add_after(key, seconds)

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers):
                    tasks.create_task(self._work())
        finally:
            self._queue.cancel_timers()

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            try:
                result = await self._reconcile(key)
                self._failures.pop(key, None)
            except Exception as error:
                self._failures[key] = self._failures.get(key, 0) + 1
                subject = "/".join(map(str, key)).strip("/") if isinstance(key, tuple) else key
                result = _handle_failure(f"{self._name} {subject}", error, self._failures[key], self._backoff)
            self._queue.done(key)
            if result:
                self._queue.add_after(key, result.after)
            await yield_to_others()


class PeriodicController:
    """A controller without keys. It calls `reconcile` at the start, after each `trigger`, and every `period` seconds.

    It rests for `pause` seconds after each call, so that a burst of triggers costs one more call.
    """

    def __init__(
        self,
        name: str,
        reconcile: Callable[[], Awaitable[Requeue | None]],
        clock: Clock,
        *,
        period: float | None,
        pause: float = 0,
        backoff: Backoff = DEFAULT_BACKOFF,
    ) -> None:
        self._name = name
        self._reconcile = reconcile
        self._clock = clock
        self._period = period
        self._pause = pause
        self._backoff = backoff
        self._triggered = asyncio.Event()

    def trigger(self) -> None:
        self._triggered.set()

    async def run(self) -> None:
        failures = 0
        while True:
            try:
                result = await self._reconcile()
            except Exception as error:
                failures += 1
                await self._clock.sleep(_handle_failure(self._name, error, failures, self._backoff).after)
                continue
            failures = 0
            await self._clock.sleep(self._pause)
            wait = result.after if result else self._period
            await self._clock.wait_for(self._triggered, None if wait is None else wait - self._pause)


def _handle_failure(subject: str, error: Exception, failures: int, backoff: Backoff) -> Requeue:
    """Logs a failed reconcile, and returns when to try again. A failure that goes on is a warning once."""
    if not isinstance(error, RemoteError):
        log.error("%s failed", subject, exc_info=error)
        return Requeue(_BUG_BACKOFF.delay(failures))
    is_news = failures == _FAILURES_BEFORE_WARNING and not isinstance(error, Conflict)
    log.log(logging.WARNING if is_news else logging.DEBUG, "%s: %s; trying again", subject, str(error))
    return Requeue(backoff.delay(failures))
