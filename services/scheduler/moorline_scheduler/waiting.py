"""The pods that one scheduler has yet to place: a queue by priority and age, and the parked ones by shape. Pure.

Waking a shape sends only its first pod back to the queue. The others follow if that one fits, or gets another answer.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from moorline_model.meta import Key
from moorline_model.shortages import WAITS_FOR_PODS, Invalid, NoFit

_REWRITES_PER_SECOND = 200


class Waiter(NamedTuple):
    urgency: int
    """The negative of the pod's priority."""
    submitted: float
    key: Key
    revision: int
    shape: str
    since: float


@dataclass
class _Lot:
    verdict: NoFit | Invalid
    told: float
    pods: dict[Key, Waiter] = field(default_factory=dict)


class Waiting:
    def __init__(self, on_queued: Callable[[], None] = lambda: None) -> None:
        self.wakings = 0
        self._on_queued = on_queued
        self._heap: list[Waiter] = []
        self._queued: dict[Key, Waiter] = {}
        self._parked: dict[Key, Waiter] = {}
        self._lots: dict[str, _Lot] = {}

    @property
    def queued(self) -> int:
        return len(self._queued)

    @property
    def parked(self) -> int:
        return len(self._parked)

    def revision(self, key: Key) -> int | None:
        waiter = self._queued.get(key) or self._parked.get(key)
        return waiter.revision if waiter else None

    def add(self, waiter: Waiter) -> None:
        self._unpark(waiter.key)
        self._queued[waiter.key] = waiter
        heapq.heappush(self._heap, waiter)
        self._on_queued()

    def forget(self, key: Key, now: float) -> None:
        self._unpark(key)
        if waiter := self._queued.pop(key, None):
            self.wake_shape(waiter.shape, 1, now)  # it may have stood for its shape

    def take(self, most: int) -> list[Waiter]:
        taken: list[Waiter] = []
        while self._heap and len(taken) < most:
            waiter = heapq.heappop(self._heap)
            if self._queued.get(waiter.key) is waiter:
                taken.append(self._queued.pop(waiter.key))
        return taken

    def park(self, waiter: Waiter, verdict: NoFit | Invalid, now: float) -> None:
        """A new answer sends the rest of the shape round to be told. New numbers alone do so at a bounded rate."""
        lot = self._lots.get(waiter.shape)
        if lot and lot.verdict != verdict:
            rested = now - lot.told >= (len(lot.pods) - _REWRITES_PER_SECOND) / _REWRITES_PER_SECOND
            if rested or _codes(lot.verdict) != _codes(verdict):
                self.wake_shape(waiter.shape, len(lot.pods), now)
        self._lots.setdefault(waiter.shape, _Lot(verdict, now)).pods[waiter.key] = self._parked[waiter.key] = waiter

    def wake(self, now: float, *, only_for_company: bool = False) -> None:
        self.wakings += 1
        for shape, lot in list(self._lots.items()):
            if not only_for_company or _codes(lot.verdict) & WAITS_FOR_PODS:
                self.wake_shape(shape, 1, now)

    def wake_shape(self, shape: str, count: int, now: float) -> None:
        for waiter in heapq.nsmallest(count, self._lots[shape].pods.values()) if shape in self._lots else ():
            self.add(waiter._replace(since=now))

    def _unpark(self, key: Key) -> None:
        if waiter := self._parked.pop(key, None):
            del self._lots[waiter.shape].pods[key]
            if not self._lots[waiter.shape].pods:
                del self._lots[waiter.shape]


def _codes(verdict: NoFit | Invalid) -> set[str]:
    return {shortage.code for shortage in verdict.shortages} if isinstance(verdict, NoFit) else {verdict.reason}
