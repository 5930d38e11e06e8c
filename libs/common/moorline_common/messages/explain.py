"""The questions behind `moorline explain`."""

from typing import Literal

from moorline_common.messages.holders import FindHolders
from moorline_model.api.bundles import PodBundle
from moorline_model.api.reports import GroupVerdict, PodReport, Report, Shortage
from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.obstacles import Obstacle, Scarcity
from moorline_model.reasons.verdicts import Unschedulable


class Explain(Record, frozen=True):
    pod: Key
    cluster: str | None = None


class ClusterVerdict(Report, frozen=True):
    cluster: str
    verdict: Literal["fits", "no-fit", "invalid", "silent"]
    reason: str | None = None
    shortages: tuple[Shortage, ...] = ()
    more_nodes_help: bool | None = None
    groups: tuple[GroupVerdict, ...] = ()
    nodes: tuple[str, ...] = ()
    """A few that fit."""
    obstacles: tuple[Obstacle, ...] = ()
    lasting: tuple[Shortage, ...] = ()
    """What would be short even if the cluster were empty."""

    @staticmethod
    def of(cluster: str, miss: Unschedulable) -> "ClusterVerdict":
        return ClusterVerdict(cluster, "no-fit", miss.summary, miss.shortages, miss.more_nodes_help)


class Explanation(Record, frozen=True):
    pod: PodReport
    clusters: tuple[ClusterVerdict, ...]
    """Once the pod has been committed to one, only that, and only if it is silent."""
    addresses: tuple[Scarcity, ...] = ()


class Diagnose(Record, frozen=True):
    pod: Key
    bundle: PodBundle | None = None
    """Without one, it is about the cluster's own pod of that name."""


class Diagnosed(Record, frozen=True):
    verdict: ClusterVerdict | None = None
    addresses: dict[str, FindHolders] = {}
    """For each shortage of addresses, how to find their holders."""
    pod: PodReport | None = None
    """The cluster's own, if it has one."""
    fixed: tuple[FixedUse, ...] = ()
