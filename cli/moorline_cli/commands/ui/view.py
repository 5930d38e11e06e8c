"""What the page shows of a snapshot: the most pressing first, and no list longer than one can read. Pure."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from moorline_cli.commands.ui.bars import Bar, bar
from moorline_cli.commands.ui.snapshot import Reading, Snapshot
from moorline_common import messages as m
from moorline_model.api.reports import GroupReport

T = TypeVar("T")
_COLOURS = 8
_MOST_CLUSTERS, _MOST_SUBNETS, _MOST_REASONS, _MOST_NODES, _MOST_GROUPS, _MOST_NOTICES = 40, 24, 20, 24, 40, 6


class Capped(NamedTuple, Generic[T]):
    shown: Sequence[T]
    total: int


class Notice(NamedTuple):
    headline: str
    detail: str


class Phase(NamedTuple):
    name: str
    mean: float
    nearly_all: float | None
    """The histogram's bound under which 99% fall, or None beyond its last."""


@dataclass(frozen=True)
class View:
    snapshot: Snapshot
    colours: dict[str, str]
    notices: Capped[Notice]
    all_clusters: Sequence[m.ClusterReport]
    clusters: Capped[m.ClusterReport]
    subnets: Capped[Bar]
    waiting: Capped[tuple[str | None, m.Waiting]]
    """With the cluster in which the pods were made, if they were. The total counts pods."""
    vlans: Capped[tuple[str, m.NodeVlans]]
    vlans_in_use: int
    groups: Capped[GroupReport]
    phases: list[Phase]
    commits: int


def view(snapshot: Snapshot) -> View:
    clusters = snapshot.clusters.value.clusters if snapshot.clusters.value else ()
    subnets = snapshot.subnets.value.subnets if snapshot.subnets.value else ()
    overviews = {name: each.value for name, each in snapshot.overviews.items() if each.value}
    # The ledgers name clusters too, and are all there is while no scheduler answers.
    names = sorted({*(each.name for each in clusters), *(share.cluster for s in subnets for share in s.clusters)})
    colours = {name: f"c{number % _COLOURS}" for number, name in enumerate(names)}

    backlogs: list[tuple[str | None, m.Backlog]] = [(name, each.backlog) for name, each in overviews.items()]
    backlogs += [(None, snapshot.pods.value.backlog)] if snapshot.pods.value else []
    waiting = sorted(((name, w) for name, each in backlogs for w in each.reasons), key=lambda pair: -pair[1].count)
    nodes = sorted(((name, n) for name, each in overviews.items() for n in each.busiest), key=lambda p: -p[1].count)
    fullest = sorted(subnets, key=lambda each: -each.used / (each.total or 1))[:_MOST_SUBNETS]
    groups = [group for each in snapshot.groups.values() if each.value for group in each.value.groups]
    phases, commits = _phases(overviews.values())
    return View(
        snapshot,
        colours,
        _capped(list(_notices(snapshot, clusters, subnets)), _MOST_NOTICES),
        clusters,
        _capped(sorted(clusters, key=lambda each: each.state == "ready"), _MOST_CLUSTERS),
        Capped([bar(each, colours) for each in sorted(fullest, key=lambda each: each.name)], len(subnets)),
        Capped(waiting[:_MOST_REASONS], sum(each.pods for _, each in backlogs)),
        Capped(
            sorted(nodes[:_MOST_NODES], key=lambda pair: (pair[0], pair[1].node)),
            sum(each.vlan_nodes for each in overviews.values()),
        ),
        sum(each.vlans for each in overviews.values()),
        _capped(sorted(groups, key=lambda each: each.state == "ready"), _MOST_GROUPS),
        phases,
        commits,
    )


def clock(moment: float) -> str:
    return time.strftime("%H:%M:%S UTC", time.gmtime(moment))


def _capped(items: Sequence[T], most: int) -> Capped[T]:
    return Capped(items[:most], len(items))


def _notices(
    snapshot: Snapshot, clusters: Iterable[m.ClusterReport], subnets: Iterable[m.SubnetReport]
) -> Iterator[Notice]:
    def aged(reading: Reading[Any], what: str = "What is shown of it") -> str:
        return f" {what} is from {clock(reading.taken)}." if reading.value else ""

    if not snapshot.connected:
        detail = f"The page keeps trying {snapshot.nats}; `moorline doctor` says why."
        yield Notice("NATS cannot be reached.", detail + aged(snapshot.clusters, "All that is shown"))
        return
    scheduler: Reading[Any] = snapshot.clusters if snapshot.clusters.trouble else snapshot.pods
    for service, reading in (("scheduler", scheduler), ("ipam service", snapshot.subnets)):
        if reading.trouble:
            yield Notice(f"No answer from the {service}:", f"{reading.trouble}.{aged(reading)}")
    if awaited := sorted({name for subnet in subnets for name in subnet.waiting_for}):
        yield Notice("No more addresses are granted.", f"The hub waits for a report from {', '.join(awaited)}.")
    for cluster in clusters:
        overview = snapshot.overviews[cluster.name]
        agent: Reading[Any] = overview if overview.trouble else snapshot.groups[cluster.name]
        if agent.trouble:
            how = "is silent" if cluster.state == "silent" else "does not answer"
            yield Notice(f"Cluster {cluster.name} {how}:", f"{agent.trouble}.{aged(agent)}")


def _phases(overviews: Iterable[m.ClusterOverview]) -> tuple[list[Phase], int]:
    """Over all clusters, with the number of commits."""
    by_name: dict[str, list[m.PhaseTimes]] = {}
    for overview in overviews:
        for name, times in overview.phases.items():
            by_name.setdefault(name, []).extend([times] if times.count else [])
    phases, commits = [], 0
    for name, parts in by_name.items():
        if count := sum(each.count for each in parts):
            within: Counter[float] = Counter()
            for each in parts:
                within.update(dict(each.within))
            bound = min((bound for bound, number in within.items() if number >= 0.99 * count), default=None)
            phases.append(Phase(name, sum(each.seconds for each in parts) / count, bound))
            commits = max(commits, count)
    return phases, commits
