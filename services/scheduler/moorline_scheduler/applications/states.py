"""What the clusters say about their copies of the applied objects. Every scheduler follows every cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied, ObjectState, Progress, Share
from moorline_scheduler.clusters import ClusterHealth, ClusterNews
from moorline_scheduler.store.catalog import Catalog


@dataclass
class _View:
    term: str = ""
    seen: int = 0
    """The number of the last change that was listed."""
    states: dict[Reference, tuple[int, ObjectState]] = field(default_factory=dict)


class SiteStates:
    def __init__(self, bus: Bus, catalog: Catalog, clusters: ClusterHealth, clock: Clock) -> None:
        self._bus = bus
        self._catalog = catalog
        self._clusters = clusters
        self._views: dict[str, _View] = {}
        self._listeners: list[Callable[[str, Reference], None]] = []
        self._controller = Controller("following the objects of", self._follow, clock, workers=32)
        clusters.on_news(self._on_news)
        catalog.on_change(self._on_record)
        for cluster in clusters.joined():
            self._on_news(ClusterNews(cluster, frozenset()))

    async def run(self) -> None:
        await self._controller.run()

    def on_change(self, listener: Callable[[str, Reference], None]) -> None:
        self._listeners.append(listener)

    def last(self, cluster: str, reference: Reference) -> ObjectState | None:
        """Returns what the cluster said last, which may be about an earlier order."""
        found = self._views[cluster].states.get(reference) if cluster in self._views else None
        return found[1] if found else None

    def current(self, cluster: str, reference: Reference, share: Share) -> ObjectState | None:
        """Returns what a cluster that answers has done with this very order."""
        state = self.last(cluster, reference)
        return state if state and state.serial == share.serial and self._clusters.is_live(cluster) else None

    def progress(self, cluster: str, reference: Reference, share: Share) -> Progress | None:
        state = self.current(cluster, reference, share)
        return state.progress if state and state.phase == "applied" else None

    def take(self, cluster: str, reply: m.ObjectStates) -> None:
        """Takes the states in a reply. One of a new term of the agent drops all that was known."""
        view = self._views.setdefault(cluster, _View())
        changed = set()
        if view.term != reply.term:
            changed = set(view.states)
            view = self._views[cluster] = _View(reply.term)
        for number, state in reply.states:
            if number > view.states.get(state.object, (0, None))[0]:
                view.states[state.object] = number, state
                changed.add(state.object)
        for reference in changed:
            self._forget_if_over(cluster, reference)
            for listener in self._listeners:
                listener(cluster, reference)

    def _on_news(self, news: ClusterNews) -> None:
        if self._is_behind(news.cluster):
            self._controller.add(news.cluster)

    def _is_behind(self, cluster: str) -> bool:
        beat, view = self._clusters.heartbeat(cluster), self._views.get(cluster)
        if beat is None or not self._clusters.is_live(cluster):
            return False
        return (view.term != beat.term or view.seen < beat.object_changes) if view else beat.object_changes > 0

    async def _follow(self, cluster: str) -> None:
        if self._is_behind(cluster):
            view = self._views.get(cluster, _View())
            reply = await self._bus.call(subjects.OBJECT_STATES, m.ListStates(view.term, view.seen), cluster)
            self.take(cluster, reply)
            if reply.states and (view.term == reply.term) == (self._views[cluster] is view):
                self._views[cluster].seen = reply.states[-1][0]
                self._controller.add(cluster)

    def _on_record(self, reference: Reference, old: Applied | None) -> None:
        for cluster in old.shares if old else ():
            self._forget_if_over(cluster, reference)

    def _forget_if_over(self, cluster: str, reference: Reference) -> None:
        state = self.last(cluster, reference)
        if state and state.phase == "removed" and reference not in self._catalog.in_cluster(cluster):
            del self._views[cluster].states[reference]
