"""The two ways to try something again in place. Work that has a key is retried by a `Controller` instead."""

import itertools
from collections.abc import Awaitable, Callable
from typing import TypeVar

from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock

T = TypeVar("T")


async def retry_on_conflict(attempt: Callable[[bool], Awaitable[T]], *, tries: int = 5, contended: str = "") -> T:
    """Repeats a read-modify-write until it wins its compare-and-swap.

    `attempt` is told whether it follows a conflict, and must then read afresh. The last conflict is raised as it is,
    or as Unavailable if `contended` gives a message for that.
    """
    for number in range(1, tries):
        try:
            return await attempt(number > 1)
        except Conflict:
            continue
    try:
        return await attempt(tries > 1)
    except Conflict:
        if contended:
            raise Unavailable(contended) from None
        raise


async def retry_with_backoff(
    attempt: Callable[[], Awaitable[T]],
    clock: Clock,
    backoff: Backoff,
    should_retry: Callable[[RemoteError, int], bool],
) -> T:
    """Repeats `attempt` after each RemoteError, for as long as `should_retry` says so of the error and its number."""
    failures = itertools.count(1)
    while True:
        try:
            return await attempt()
        except RemoteError as error:
            number = next(failures)
            if not should_retry(error, number):
                raise
        await clock.sleep(backoff.delay(number))
