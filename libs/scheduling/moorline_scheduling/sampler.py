"""Samples a percentage of the clusters, or of a cluster's nodes, to evaluate first."""

import math
from enum import StrEnum

import numpy as np

from moorline_scheduling.cache.node_table import Integers


class Strategy(StrEnum):
    RANDOM = "random"
    ROUND_ROBIN = "round-robin"


class Sampler:
    def __init__(self, strategy: Strategy, percent: float, seed: int) -> None:
        self._strategy = strategy
        self._percent = percent
        self._random = np.random.default_rng(seed)
        self._next = 0

    def take(self, size: int) -> Integers:
        """Returns the sampled indexes into a list of that size: at least one, unless the list is empty."""
        count = min(size, max(1, math.ceil(size * self._percent / 100)))
        if count == size:
            return np.arange(size)
        if self._strategy is Strategy.RANDOM:
            return self._random.choice(size, count, replace=False)
        start = self._next
        self._next = (start + count) % size
        return (start + np.arange(count)) % size
