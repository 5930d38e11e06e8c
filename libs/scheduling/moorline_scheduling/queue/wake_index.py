"""Finds the parked signatures that some news can help, at a cost that does not depend on the others."""

import bisect
import math
from collections.abc import Callable, Iterator, Set
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model.api.openings import Release, Vacancy
from moorline_model.network.addresses import AddressSet
from moorline_model.reasons.codes import SHORT_OF_ADDRESSES, SHORT_OF_DEVICES, SHORT_OF_LINKS, SHORT_OF_RESOURCES
from moorline_model.reasons.verdicts import Shortage, Unschedulable, Verdict
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.queue.news import News


class _Interest(NamedTuple):
    """What a verdict waits for. Many verdicts share one."""

    events: frozenset[ClusterEvent]
    """Each of these may help, whatever it has freed."""
    pools: tuple[str, ...] = ()
    links: bool = False
    devices: bool = False

    def is_met(self, news: News) -> bool:
        if not self.events.isdisjoint(news.events):
            return True
        if ClusterEvent.CLAIM_RELEASED not in news.events or not (self.pools or self.links or self.devices):
            return False
        return news.release is None or self._wants(news.release)

    def _wants(self, release: Release) -> bool:
        if (self.links and release.links) or (self.devices and release.devices):
            return True
        return bool(self.pools and AddressSet.from_json(list(self.pools)) & release.addresses)


class WakeRule(NamedTuple):
    """When the pods of one verdict are worth another try."""

    interest: _Interest
    needs: tuple[tuple[str, int], ...]
    """If they wait for room: what a node must have of each resource that they were short of, the scarcest first."""
    priority: int

    @staticmethod
    def of(verdict: Verdict, priority: int, wake_events: Callable[[Verdict], Set[ClusterEvent]]) -> "WakeRule":
        if not isinstance(verdict, Unschedulable):
            return WakeRule(_Interest(frozenset(wake_events(verdict))), (), priority)
        events: set[ClusterEvent] = set()
        interest = _Interest(frozenset())
        short = []
        for shortage in verdict.shortages:
            own = set(wake_events(replace(verdict, shortages=(shortage,))))
            if shortage.code in SHORT_OF_RESOURCES and shortage.needed:
                own.discard(ClusterEvent.POD_REMOVED)
                short.append(shortage)
            elif shortage.code in SHORT_OF_ADDRESSES and verdict.pools:
                own.discard(ClusterEvent.CLAIM_RELEASED)
                interest = interest._replace(pools=verdict.pools)
            elif shortage.code in SHORT_OF_LINKS | SHORT_OF_DEVICES:
                own.discard(ClusterEvent.CLAIM_RELEASED)
                interest = interest._replace(links=True, devices=interest.devices or shortage.code in SHORT_OF_DEVICES)
            events |= own
        short.sort(key=lambda shortage: (shortage.free or 0) / (shortage.needed or 1))
        return WakeRule(interest._replace(events=frozenset(events)), tuple(map(_need, short)), priority)

    def is_met(self, news: News) -> bool:
        return self.interest.is_met(news) or (ClusterEvent.POD_REMOVED in news.events and self.fits(news.vacancy))

    def fits(self, vacancy: Vacancy | None) -> bool:
        if vacancy is None or not self.needs:
            return bool(self.needs)
        room = _room_for(self.priority, vacancy)
        return all(needed <= room.get(resource, 0) for resource, needed in self.needs)


class WakeIndex:
    def __init__(self) -> None:
        self._rules: dict[str, WakeRule] = {}
        self._by_interest: dict[_Interest, set[str]] = {}
        self._by_need: dict[tuple[str, int], list[tuple[int, str]]] = {}
        """By the scarcest resource and the priority: the amount needed, with the signature, in order."""

    def put(self, signature: str, rule: WakeRule) -> None:
        if self._rules.get(signature) == rule:
            return
        self.discard(signature)
        self._rules[signature] = rule
        self._by_interest.setdefault(rule.interest, set()).add(signature)
        for resource, needed in rule.needs[:1]:
            bisect.insort(self._by_need.setdefault((resource, rule.priority), []), (needed, signature))

    def discard(self, signature: str) -> None:
        if (rule := self._rules.pop(signature, None)) is None:
            return
        self._by_interest[rule.interest].remove(signature)
        if not self._by_interest[rule.interest]:
            del self._by_interest[rule.interest]
        for resource, needed in rule.needs[:1]:
            entries = self._by_need[resource, rule.priority]
            del entries[bisect.bisect_left(entries, (needed, signature))]
            if not entries:
                del self._by_need[resource, rule.priority]

    def helped_by(self, news: News) -> set[str]:
        helped = set().union(*(own for interest, own in self._by_interest.items() if interest.is_met(news)))
        return helped.union(self._fitting(news.vacancy)) if ClusterEvent.POD_REMOVED in news.events else helped

    def _fitting(self, vacancy: Vacancy | None) -> Iterator[str]:
        for (resource, priority), entries in self._by_need.items():
            most = _room_for(priority, vacancy).get(resource, 0) if vacancy else math.inf
            for _, signature in entries[: bisect.bisect_right(entries, most, key=lambda entry: entry[0])]:
                if self._rules[signature].fits(vacancy):
                    yield signature


def _need(shortage: Shortage) -> tuple[str, int]:
    return shortage.what, round((shortage.needed or 0) * (1000 if shortage.what == "cpu" else 1))


def _room_for(priority: int, vacancy: Vacancy) -> dict[str, int]:
    may_preempt = vacancy.lowest_priority is not None and priority > vacancy.lowest_priority
    return vacancy.allocatable if may_preempt else vacancy.free
