"""Group commit: the calls that come while one batch is being handled form the next."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class _Batch(Generic[T, R]):
    items: list[T] = field(default_factory=list)
    outcome: Sequence[R] | Exception | None = None


class Coalescer(Generic[T, R]):
    def __init__(self, handle: Callable[[Sequence[T]], Awaitable[Sequence[R]]]) -> None:
        """`handle` returns a result for each item. If its caller is cancelled, another of the batch calls it again."""
        self._handle = handle
        self._open: _Batch[T, R] = _Batch()
        self._lock = asyncio.Lock()

    async def call(self, item: T) -> R:
        """Returns the item's result, from a call of `handle` that began after this one. It raises what that raises."""
        batch = self._open
        position = len(batch.items)
        batch.items.append(item)
        async with self._lock:
            if batch is self._open:
                self._open = _Batch()
            if batch.outcome is None:
                try:
                    batch.outcome = await self._handle(batch.items)
                except Exception as error:
                    batch.outcome = error
        if isinstance(batch.outcome, Exception):
            raise batch.outcome
        return batch.outcome[position]
