"""A sequence that is worked out only as far as it is read, within the budget of whoever reads it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from moorline_scheduling.budget import Budget

T = TypeVar("T")


class Lazy(Generic[T]):
    """The source yields None for work that gave no item. A reader who runs out of time leaves the rest to the next."""

    __slots__ = ("_keep", "_made", "_restart", "_source")

    def __init__(self, source: Callable[[], Iterator[T | None]], keep: float = math.inf) -> None:
        """Items past the first `keep` are worked out again for each reader."""
        self._restart = source
        self._source: Iterator[T | None] | None = source()
        self._keep = keep
        self._made: list[T] = []

    def read(self, budget: Budget) -> Iterator[T]:
        return self._extending(budget) if self._source else iter(self._made)

    def _extending(self, budget: Budget) -> Iterator[T]:
        for index in itertools.count():
            while index == len(self._made) and index < self._keep and self._source:
                self._advance(self._source, budget)
            if index == len(self._made):
                break
            yield self._made[index]
        if self._source:
            yield from itertools.islice(self._afresh(budget), len(self._made), None)

    def _advance(self, source: Iterator[T | None], budget: Budget) -> None:
        budget.check()
        try:
            if (item := next(source)) is not None:
                self._made.append(item)
        except StopIteration:
            self._source = None
        except BaseException:  # the source is dead now, and must not pass for one that has ended
            self._source, self._made = self._restart(), []
            raise

    def _afresh(self, budget: Budget) -> Iterator[T]:
        for item in self._restart():
            budget.check()
            if item is not None:
                yield item
