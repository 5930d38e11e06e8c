"""Chooses what the page shows of a snapshot: the most pressing first, and no list longer than one can read. Pure."""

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
_MOST_CLUSTERS = 40
_MOST_SUBNETS = 24
_MOST_REASONS = 20
_MOST_NODES = 24
_MOST_GROUPS = 40
_MOST_NOTICES = 6


class Capped(NamedTuple, Generic[T]):
    """The part of a list that is shown, and the size of the whole."""

    shown: Sequence[T]
    total: int


class Notice(NamedTuple):
    headline: str
    detail: str


class Phase(NamedTuple):
    """How long one phase of a commit takes, in seconds."""

    name: str
    mean: float
    nearly_all: float | None
    """The histogram's bound under which 99% fall, or None beyond its last."""


@dataclass(frozen=True)
class View:
    """The variables of the page's template."""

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
    """Sorts and caps a snapshot's lists for the page."""
    clusters = snapshot.clusters.value.clusters if snapshot.clusters.value else ()
    subnets = snapshot.subnets.value.subnets if snapshot.subnets.value else ()
    overviews = {name: reading.value for name, reading in snapshot.overviews.items() if reading.value}
    # The ledgers name clusters too, and are all there is while no scheduler answers.
    names = {cluster.name for cluster in clusters} | {share.cluster for subnet in subnets for share in subnet.clusters}
    colours = {name: f"c{number % _COLOURS}" for number, name in enumerate(sorted(names))}

    fullest = sorted(subnets, key=lambda subnet: -subnet.used / (subnet.total or 1))[:_MOST_SUBNETS]
    bars = [bar(subnet, colours) for subnet in sorted(fullest, key=lambda subnet: subnet.name)]
    groups = [group for reading in snapshot.groups.values() if reading.value for group in reading.value.groups]
    phases, commits = _phases(overviews.values())
    return View(
        snapshot=snapshot,
        colours=colours,
        notices=_capped(list(_notices(snapshot, clusters, subnets)), _MOST_NOTICES),
        all_clusters=clusters,
        clusters=_capped(sorted(clusters, key=lambda cluster: cluster.state == "ready"), _MOST_CLUSTERS),
        subnets=Capped(bars, len(subnets)),
        waiting=_commonest_reasons(overviews, snapshot.pods.value),
        vlans=_busiest_nodes(overviews),
        vlans_in_use=sum(overview.vlans for overview in overviews.values()),
        groups=_capped(sorted(groups, key=lambda group: group.state == "ready"), _MOST_GROUPS),
        phases=phases,
        commits=commits,
    )


def clock(moment: float) -> str:
    """Formats a Unix time as the time of day in UTC."""
    return time.strftime("%H:%M:%S UTC", time.gmtime(moment))


def _capped(items: Sequence[T], most: int) -> Capped[T]:
    return Capped(items[:most], len(items))


def _commonest_reasons(
    overviews: dict[str, m.ClusterOverview], hub: m.HubOverview | None
) -> Capped[tuple[str | None, m.Waiting]]:
    backlogs: dict[str | None, m.Backlog] = {cluster: overview.backlog for cluster, overview in overviews.items()}
    if hub:
        backlogs[None] = hub.backlog
    reasons = [(cluster, reason) for cluster, backlog in backlogs.items() for reason in backlog.reasons]
    reasons.sort(key=lambda pair: -pair[1].count)
    return Capped(reasons[:_MOST_REASONS], sum(backlog.pods for backlog in backlogs.values()))


def _busiest_nodes(overviews: dict[str, m.ClusterOverview]) -> Capped[tuple[str, m.NodeVlans]]:
    nodes = [(cluster, node) for cluster, overview in overviews.items() for node in overview.busiest]
    nodes.sort(key=lambda pair: -pair[1].count)
    shown = sorted(nodes[:_MOST_NODES], key=lambda pair: (pair[0], pair[1].node))
    return Capped(shown, sum(overview.vlan_nodes for overview in overviews.values()))


def _notices(
    snapshot: Snapshot, clusters: Iterable[m.ClusterReport], subnets: Iterable[m.SubnetReport]
) -> Iterator[Notice]:
    """Yields a notice for each part of the fleet that does not answer, the hub's first."""

    def age_note(reading: Reading[Any], what: str = "What is shown of it") -> str:
        return f" {what} is from {clock(reading.taken)}." if reading.value else ""

    if not snapshot.connected:
        detail = f"The page keeps trying {snapshot.nats}; `moorline doctor` says why."
        yield Notice("NATS cannot be reached.", detail + age_note(snapshot.clusters, "All that is shown"))
        return
    scheduler: Reading[Any] = snapshot.clusters if snapshot.clusters.trouble else snapshot.pods
    for service, reading in (("scheduler", scheduler), ("ipam service", snapshot.subnets)):
        if reading.trouble:
            yield Notice(f"No answer from the {service}:", f"{reading.trouble}.{age_note(reading)}")
    if awaited := sorted({name for subnet in subnets for name in subnet.waiting_for}):
        yield Notice("No more addresses are granted.", f"The hub waits for a report from {', '.join(awaited)}.")
    for cluster in clusters:
        overview = snapshot.overviews[cluster.name]
        agent: Reading[Any] = overview if overview.trouble else snapshot.groups[cluster.name]
        if agent.trouble:
            how = "is silent" if cluster.state == "silent" else "does not answer"
            yield Notice(f"Cluster {cluster.name} {how}:", f"{agent.trouble}.{age_note(agent)}")


def _phases(overviews: Iterable[m.ClusterOverview]) -> tuple[list[Phase], int]:
    """Returns the timing of each commit phase over all clusters, and the number of commits."""
    by_name: dict[str, list[m.PhaseTimes]] = {}
    for overview in overviews:
        for name, times in overview.phases.items():
            by_name.setdefault(name, []).append(times)
    phases = []
    commits = 0
    for name, all_times in by_name.items():
        parts = [times for times in all_times if times.count]
        if count := sum(part.count for part in parts):
            within: Counter[float] = Counter()
            for part in parts:
                within.update(dict(part.within))
            bound = min((bound for bound, number in within.items() if number >= 0.99 * count), default=None)
            phases.append(Phase(name, sum(part.seconds for part in parts) / count, bound))
            commits = max(commits, count)
    return phases, commits
