"""A limit on the CPU time that is spent on one pod. The caller supplies the clock."""

import contextlib
import math
from collections.abc import Callable, Iterator


class OverBudget(Exception):
    """The time is spent. Raised inside the engine only, at points where stopping leaves its caches consistent."""


class Budget:
    def __init__(self, clock: Callable[[], float] = float, seconds: float = math.inf) -> None:
        """`seconds` is what one evaluation may take."""
        self.seconds = seconds
        self._clock = clock
        self._deadline = math.inf

    @property
    def is_spent(self) -> bool:
        return self._clock() > self._deadline

    def check(self) -> None:
        if self.is_spent:
            raise OverBudget

    @contextlib.contextmanager
    def extended(self) -> Iterator[None]:
        """Gives the block a fresh budget, so that a search which has run out can still finish its best result."""
        outer = self._deadline
        self._deadline = self._clock() + self.seconds
        try:
            yield
        finally:
            self._deadline = outer

    @contextlib.contextmanager
    def at_most(self, seconds: float) -> Iterator[None]:
        """Limits the time that the block may take. An outer limit that ends sooner still applies."""
        outer = self._deadline
        self._deadline = min(outer, self._clock() + seconds)
        try:
            yield
        finally:
            self._deadline = outer
