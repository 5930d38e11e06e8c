"""How a scheduler asks clusters to add nodes for pods that fit nowhere."""

from moorline_model.api.bundles import PodBundle
from moorline_model.api.reports import GroupReport
from moorline_model.codec import Record
from moorline_model.network.addresses import AddressSet
from moorline_model.reasons.verdicts import GroupVerdict


class Demand(Record, frozen=True):
    """Pods of one shape that fit no node."""

    bundle: PodBundle
    pods: dict[str, str]
    """From a workload's id to its pod's name, most urgent first."""


class Demands(Record, frozen=True):
    scheduler: str
    demands: tuple[Demand, ...]
    earmarked: dict[str, AddressSet] = {}
    """By address space: what pods that wait for other clusters' nodes will take."""


class Prospect(Record, frozen=True):
    groups: dict[str, str] = {}
    """By workload: the group of the node that it would get, or nothing for a node that is there."""
    rank: tuple[float, ...] = ()
    """Lower is better."""
    verdicts: tuple[GroupVerdict, ...] = ()
    """For the other pods."""


class Prospects(Record, frozen=True):
    prospects: tuple[Prospect, ...]
    earmarked: dict[str, AddressSet] = {}


class Groups(Record, frozen=True):
    groups: tuple[GroupReport, ...] = ()
    scaling: bool = False
