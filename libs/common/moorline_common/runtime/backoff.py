"""Exponential backoff."""

from typing import NamedTuple

_MOST_DOUBLINGS = 64
"""Keeps the arithmetic finite after any number of failures."""


class Backoff(NamedTuple):
    """A delay that doubles with each failure in a row. Both bounds are in seconds."""

    first: float
    longest: float

    def delay(self, failures: int) -> float:
        """Returns the seconds to wait after that many failures, counted from 1."""
        return min(self.first * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), self.longest)
