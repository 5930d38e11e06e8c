"""Sums up the agents' histograms of how long each phase of a commit takes. Pure."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from moorline_common import messages as m


class Phase(NamedTuple):
    """How long one phase of a commit takes, in seconds."""

    name: str
    mean: float
    nearly_all: float | None
    """The histogram's bound under which 99% fall, or None beyond its last."""


def commit_phases(overviews: Iterable[m.ClusterOverview]) -> tuple[list[Phase], int]:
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
