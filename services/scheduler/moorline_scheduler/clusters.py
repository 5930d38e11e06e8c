"""The live set of agents, from their heartbeats. Pure: the caller supplies the time."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorline_common.messages import ClusterReport, Heartbeat
from moorline_common.sites.continuity import HubState

SILENT_AFTER = 4.0


class News(NamedTuple):
    """What a heartbeat means."""

    gap: bool
    """Heartbeats were missed, so any of the cluster's pods may have changed."""
    opened: bool
    arrived: bool


class ClusterHealth:
    def __init__(self, hub: Callable[[], HubState] = HubState) -> None:
        self._hub = hub
        self._last: dict[str, Heartbeat] = {}
        self._live_until: dict[str, float] = {}
        self._heard_at: dict[str, float] = {}

    @property
    def hub(self) -> HubState:
        return self._hub()

    def hear(self, cluster: str, beat: Heartbeat, now: float) -> News:
        last, was_live = self._last.get(cluster), self.is_live(cluster, now)
        self._heard_at[cluster] = now
        if beat.leaving:
            if last and last.term == beat.term:
                self.doubt(cluster)
            return News(False, True, False)
        self._last[cluster], self._live_until[cluster] = beat, now + SILENT_AFTER
        if last is None or (last.term, last.sequence + 1) != (beat.term, beat.sequence):
            return News(True, True, True)
        return News(False, not was_live or last.openings != beat.openings, last.arrivals != beat.arrivals)

    def doubt(self, cluster: str) -> None:
        """An agent that missed a deadline is not asked again before its next heartbeat."""
        self._live_until.pop(cluster, None)

    def is_live(self, cluster: str, now: float) -> bool:
        return now < self._live_until.get(cluster, 0)

    def silence(self, cluster: str, now: float) -> float:
        """The seconds since the cluster's last heartbeat."""
        return now - self._heard_at.get(cluster, -math.inf)

    def joined(self, now: float) -> list[str]:
        """The clusters that answer, and have joined since the hub's store last started."""
        answering = (cluster for cluster in self._live_until if self.is_live(cluster, now))
        return sorted(cluster for cluster in answering if self._last[cluster].era in (None, self.hub.era))

    def live(self, now: float) -> list[str]:
        """The clusters in which pods may be placed."""
        return [cluster for cluster in self.joined(now) if cluster not in self.hub.retired]

    def growable(self, now: float) -> list[str]:
        return [cluster for cluster in self.live(now) if self._last[cluster].groups]

    def labels(self, cluster: str) -> dict[str, str] | None:
        return self._last[cluster].labels if cluster in self._last else None

    def known(self) -> list[str]:
        """The fleet's members, whether or not they answer."""
        return sorted({*self.hub.sites, *self._last}.difference(self.hub.retired))

    def reports(self, now: float) -> Iterator[ClusterReport]:
        returned = [name for name in self.hub.retired if self.is_live(name, now)]
        for name in sorted((*self.known(), *returned)):
            beat, live = self._last.get(name), self.is_live(name, now)
            sizes = (beat.nodes, beat.pods, beat.labels) if beat else (None, None, {})
            yield ClusterReport(name, "retired" if name in returned else "ready" if live else "silent", *sizes)
