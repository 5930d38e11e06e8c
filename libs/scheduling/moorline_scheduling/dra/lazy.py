"""A sequence that is computed only as far as it is read, within the CPU budget of whoever reads it."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

from moorline_scheduling.budget import Budget

T = TypeVar("T")


class Lazy(Generic[T]):
    """Caches the items of a source as they are read. If one reader runs out of time, the next continues from there.

    The source yields None for work that gave no item, so that the budget is checked in between.
    """

    __slots__ = ("_cached", "_keep", "_restart", "_source")

    def __init__(self, source: Callable[[], Iterator[T | None]], keep: float = math.inf) -> None:
        """Only the first `keep` items are cached. Later ones are computed again for each reader."""
        self._restart = source
        self._source: Iterator[T | None] | None = source()
        self._keep = keep
        self._cached: list[T] = []

    def read(self, budget: Budget) -> Iterator[T]:
        return self._read_and_cache(budget) if self._source else iter(self._cached)

    def _read_and_cache(self, budget: Budget) -> Iterator[T]:
        for index in itertools.count():
            while index == len(self._cached) and index < self._keep and self._source:
                self._advance(self._source, budget)
            if index == len(self._cached):
                break
            yield self._cached[index]
        if self._source:
            yield from itertools.islice(self._read_uncached(budget), len(self._cached), None)

    def _advance(self, source: Iterator[T | None], budget: Budget) -> None:
        budget.check()
        try:
            if (item := next(source)) is not None:
                self._cached.append(item)
        except StopIteration:
            self._source = None
        except BaseException:  # a generator that has raised would look exhausted to the next reader
            self._source = self._restart()
            self._cached = []
            raise

    def _read_uncached(self, budget: Budget) -> Iterator[T]:
        for item in self._restart():
            budget.check()
            if item is not None:
                yield item
