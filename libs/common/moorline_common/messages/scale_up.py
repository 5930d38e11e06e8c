"""How a scheduler asks clusters to add nodes for pods that fit nowhere."""

from moorline_model.api.bundles import PodBundle
from moorline_model.api.reports import GroupReport
from moorline_model.codec import Record
from moorline_model.reasons.verdicts import GroupVerdict


class Demand(Record, frozen=True):
    """Pods of one shape that fit no node."""

    bundle: PodBundle
    pods: dict[str, str]
    """From a workload's id to its pod's name, most urgent first."""


class Demands(Record, frozen=True):
    scheduler: str
    demands: tuple[Demand, ...]


class Prospect(Record, frozen=True):
    groups: dict[str, str] = {}
    """By workload: the group of the node that it would get, or nothing for a node that is there."""
    rank: tuple[float, ...] = ()
    """Lower is better."""
    verdicts: tuple[GroupVerdict, ...] = ()
    """For the other pods."""


class Prospects(Record, frozen=True):
    prospects: tuple[Prospect, ...]


class Groups(Record, frozen=True):
    groups: tuple[GroupReport, ...] = ()
    scaling: bool = False
