"""Background tasks that end with the block that started them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from typing import Any


class _Finished(Exception):
    pass


@contextlib.contextmanager
def keeping_cancellation() -> Iterator[None]:
    """Raises a cancellation that the block swallowed, as `wait_for` and task groups can before Python 3.13."""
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
    """Yields a task group whose tasks are cancelled when the block ends. A task's error ends the block."""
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
        await asyncio.wait([tasks.create_task(one) for one in activities], return_when=asyncio.FIRST_COMPLETED)


def yield_to_others() -> Awaitable[None]:
    """Lets the other tasks that are ready run once."""
    return asyncio.sleep(0)
