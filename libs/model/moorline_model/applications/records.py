"""The hub's record of an applied object, and what a cluster says about its copy.

Generations and serials are milliseconds on the hub's clocks. So they still rise after the hub's store has been lost.
"""

from typing import Literal, TypeAlias

from moorline_model.applications.objects import Reference, reference_of
from moorline_model.codec import Json, Record
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import Verdict

OrderPhase: TypeAlias = Literal["applying", "applied", "failed", "removing", "removed"]
JobEnd: TypeAlias = Literal["", "complete", "failed", "gone"]
"""A Job that is `gone` was deleted in its cluster, or retired with it, before its result was seen."""


class Version(Record, frozen=True):
    """An object as it was once applied."""

    body: Json
    generation: int = 0
    translated: Json | None = None
    """The pod template with claims in place of its Multus annotation, for a namespace that is not managed."""
    confined_to: tuple[str, ...] = ()
    """The only clusters that its submitter may use, if there is such a limit."""


class Traits(Record, frozen=True):
    """What a workload's networks mean for its place, which only a cluster's engine can tell."""

    fixed: tuple[FixedUse, ...] = ()
    has_own_range: bool = False
    """It takes addresses from a range that no Subnet covers."""
    inputs: str = ""
    """A digest of the pod template and the claim sources that were looked at."""
    during_rollout: bool = False
    """It also has what the pods of the previous template hold."""

    @property
    def held_by(self) -> str:
        if self.fixed:
            return f"it asks for {self.fixed[0].label}"
        return "it uses a range that no Subnet covers" if self.has_own_range else ""


class Share(Record, frozen=True):
    """One cluster's part of an object."""

    generation: int
    """Of the version that the cluster is to have."""
    target: int = 0
    """The replicas that it is to end with."""
    replicas: int = 0
    """The replicas that it is to run now. That is more than `target` while their replacements are not Ready."""
    revision: str = ""
    is_wanted: bool = True
    phase: Literal["waiting", "active", "removing"] = "active"
    """A share that is `waiting` is not sent yet, as while the object has to stop elsewhere first."""
    serial: int = 0
    """Rises with every change. A cluster refuses a lower one than it has."""
    since: int = 0
    """Its first serial."""
    max_unavailable: int | None = None
    """What is left to this cluster of a divided Deployment's limit, or its part of a PodDisruptionBudget's."""
    min_available: int | None = None
    """This cluster's part of a PodDisruptionBudget's minimum."""
    is_rolling: bool = False
    """It has been given a new pod template, and has yet to finish the rollout. No other cluster starts meanwhile."""
    ended: JobEnd = ""
    ended_at: float = 0
    is_deleted: bool = False
    """It is removed because the user has deleted the object, and not because the object moves."""
    is_abandoned: bool = False
    """The cluster was retired. Nothing waits for it, and the object is removed there if it ever answers."""


class Applied(Version, frozen=True, tag="definition"):
    """The hub's record of any applied object other than a bare pod. Its own Version is the latest."""

    created: int = 0
    """The generation with which it was first applied. It is new after a deletion."""
    shares: dict[str, Share] = {}
    previous: Version | None = None
    """While a new pod template is being rolled out, the one before."""
    traits: Traits | None = None
    verdict: Verdict | None = None
    """Why some replicas have no cluster, or cannot leave one."""
    deleting: bool = False
    batch_size: int = 0
    """How many workloads of its application were created with it. None is placed before all are stored."""
    serial: int = 0
    """The highest that any of its shares has had."""

    @property
    def reference(self) -> Reference:
        return reference_of(self.body)

    @property
    def version(self) -> Version:
        return Version(self.body, self.generation, self.translated, self.confined_to)

    @property
    def targets(self) -> dict[str, int]:
        """The clusters that are to keep the object, each with its replicas."""
        return {cluster: share.target for cluster, share in self.shares.items() if share.is_wanted}

    @property
    def is_gone(self) -> bool:
        """Whether it is deleted, and at most a retired cluster may still have it."""
        return self.deleting and all(share.is_abandoned for share in self.shares.values())


class Progress(Record, frozen=True):
    """How far a workload has come in one cluster. For a PodDisruptionBudget, `ready` counts its healthy pods."""

    desired: int = 0
    ready: int = 0
    updated: int = 0
    is_complete: bool = False
    """The rollout is over and all replicas are available. A Job has started, or has succeeded."""
    failure: str = ""
    stuck: int = 0
    """The replicas that the cluster has no room for and adds no node for, or whose pods it refuses."""
    is_autoscaled: bool = False
    succeeded: int = 0
    ended: JobEnd = ""
    is_on_cordoned_node: bool = False
    """At least one of its pods is, as during `kubectl drain`."""
    is_scheduled: bool = False
    """As many of its pods have a node as it is to have."""


class ObjectState(Record, frozen=True):
    """What a cluster has done with its latest order for an object."""

    object: Reference
    serial: int
    phase: OrderPhase
    note: str = ""
    """Why it failed, what it waits for, or why the cluster uses an object of its own in its place."""
    progress: Progress | None = None
    lacks_version: bool = False
    """The agent keeps a Secret's data only in memory, and has restarted."""
