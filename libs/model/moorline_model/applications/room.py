"""What a cluster answers when it is asked how many replicas of some workloads it could run."""

from moorline_model.applications.records import Traits
from moorline_model.codec import Record
from moorline_model.reasons.verdicts import Verdict


class Room(Record, frozen=True):
    """The tuples have an item for each workload. They are empty if the cluster cannot take the workloads at all."""

    free: tuple[int, ...] = ()
    """The replicas that fit now, with those that already run there."""
    possible: tuple[int, ...] = ()
    """The same, if the cluster preempts lesser pods and adds nodes."""
    traits: tuple[Traits, ...] = ()
    tier: int = 0
    """How much the workloads like the cluster; lower is better."""
    score: float = 0
    """Of the first replica's node."""
    rank: tuple[float, ...] = ()
    """The cost of what `possible` counts on; lower is better."""
    has_volumes: bool = False
    """The cluster already has a volume claim that they use."""
    verdict: Verdict | None = None
    """Why no more replicas fit."""
