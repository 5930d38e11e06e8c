"""Which of the fleet's clusters answer, from their agents' heartbeats."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorline_common.messages import Heartbeat
from moorline_common.runtime.clock import Clock
from moorline_common.sites.continuity import HubState
from moorline_common.sites.pace import poll_seconds
from moorline_model.api.openings import Release, Vacancy
from moorline_model.api.reports import ClusterReport
from moorline_model.k8s.meta import Key
from moorline_scheduling.events import ALL_EVENTS, OPENINGS, ClusterEvent

SILENT_AFTER_SECONDS = 4.0
"""With a heartbeat each second. A slower one stretches it."""


class ClusterNews(NamedTuple):
    """What a heartbeat says has happened in a cluster."""

    cluster: str
    events: frozenset[ClusterEvent]
    changed_pods: tuple[Key, ...] = ()
    has_gap: bool = False
    """Heartbeats were missed, so any of the cluster's pods may have changed."""
    has_new_priorities: bool = False
    vacancy: Vacancy | None = None
    release: Release | None = None


class ClusterHealth:
    def __init__(self, clock: Clock, hub: Callable[[], HubState] = HubState) -> None:
        """`hub` returns the hub's latest record of its sites."""
        self._clock = clock
        self._hub = hub
        self._last: dict[str, Heartbeat] = {}
        self._live_until: dict[str, float] = {}
        self._heard_at: dict[str, float] = {}
        self._listeners: list[Callable[[ClusterNews], None]] = []

    @property
    def hub(self) -> HubState:
        return self._hub()

    @property
    def poll_seconds(self) -> float:
        """How often it is worth looking whether a cluster has gone silent."""
        return poll_seconds(len(self.hub.sites))

    def on_news(self, listener: Callable[[ClusterNews], None]) -> None:
        self._listeners.append(listener)

    def hear(self, beat: Heartbeat, cluster: str) -> None:
        last = self._last.get(cluster)
        was_live = self.is_live(cluster)
        self._heard_at[cluster] = now = self._clock.monotonic()
        if beat.leaving:
            if last and last.term == beat.term:
                self.mark_silent(cluster)
            news = ClusterNews(cluster, ALL_EVENTS, beat.changed)
        else:
            self._last[cluster] = beat
            self._live_until[cluster] = now + SILENT_AFTER_SECONDS * beat.period
            if last is None or (last.term, last.sequence + 1) != (beat.term, beat.sequence):
                news = ClusterNews(cluster, ALL_EVENTS, beat.changed, has_gap=True)
            elif was_live:
                events = _events_between(last, beat)
                news = ClusterNews(cluster, events, beat.changed, vacancy=beat.vacancy, release=beat.release)
            else:
                news = ClusterNews(cluster, ALL_EVENTS, beat.changed)
            news = news._replace(has_new_priorities=last is None or last.priorities != beat.priorities)
        for listener in self._listeners:
            listener(news)

    def mark_silent(self, cluster: str) -> None:
        """Keeps an agent that has missed a deadline from being asked again before its next heartbeat."""
        self._live_until.pop(cluster, None)

    def is_live(self, cluster: str) -> bool:
        return self._clock.monotonic() < self._live_until.get(cluster, -math.inf)

    def seconds_since_heard(self, cluster: str) -> float:
        return self._clock.monotonic() - self._heard_at.get(cluster, -math.inf)

    def joined(self) -> list[str]:
        """Returns the clusters that answer, and have joined since the hub's store last started."""
        now, eras = self._clock.monotonic(), (None, self.hub.era)
        return sorted(name for name, until in self._live_until.items() if now < until and self._last[name].era in eras)

    def live(self) -> list[str]:
        """Returns the clusters in which pods may be placed."""
        retired = self.hub.retired
        return [cluster for cluster in self.joined() if cluster not in retired]

    def growable(self) -> list[str]:
        return [cluster for cluster in self.live() if self._last[cluster].groups]

    def labels(self, cluster: str) -> dict[str, str] | None:
        return self._last[cluster].labels if cluster in self._last else None

    def heartbeat(self, cluster: str) -> Heartbeat | None:
        return self._last.get(cluster)

    def further_kinds(self) -> dict[str, bool]:
        """Returns the kinds that some site's operator has allowed, each with whether it is namespaced."""
        beats = filter(None, map(self._last.get, self.known()))
        return {kind: is_namespaced for beat in beats for kind, is_namespaced in beat.kinds.items()}

    def serial_now(self) -> int:
        """Returns the hub's time in milliseconds, for a generation or a serial. It is never behind the store's."""
        return max(int(self._clock.time() * 1000), self.hub.counter)

    def priorities(self) -> dict[str, int]:
        """Returns the highest value that any cluster gives each PriorityClass. The empty name is for the default."""
        values = (
            pair for cluster in self.known() if cluster in self._last for pair in self._last[cluster].priorities.items()
        )
        return dict(sorted(values, key=lambda pair: pair[1]))

    def known(self) -> list[str]:
        """Returns the fleet's members, whether or not they answer."""
        return sorted({*self.hub.sites, *self._last}.difference(self.hub.retired))

    def reports(self) -> Iterator[ClusterReport]:
        returned = list(filter(self.is_live, self.hub.retired))
        for name in sorted((*self.known(), *returned)):
            beat = self._last.get(name)
            yield ClusterReport(
                name=name,
                state="retired" if name in returned else "ready" if self.is_live(name) else "silent",
                nodes=beat.nodes if beat else None,
                pods=beat.pods if beat else None,
                labels=beat.labels if beat else {},
                cordon="draining" if name in self.hub.draining else "cordoned" if name in self.hub.cordoned else None,
            )


def _events_between(last: Heartbeat, beat: Heartbeat) -> frozenset[ClusterEvent]:
    events: frozenset[ClusterEvent] = frozenset()
    if beat.arrivals != last.arrivals:
        events |= {ClusterEvent.POD_ADDED}
    if beat.openings != last.openings:
        events |= OPENINGS.intersection(beat.opened_by) or OPENINGS
    return events
