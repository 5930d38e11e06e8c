"""Between users and the schedulers, and among the schedulers."""

from typing import Literal

from moorline_model.api.reports import ClusterReport, PodReport, Timings
from moorline_model.applications.objects import Reference
from moorline_model.codec import Json, Record
from moorline_model.k8s.meta import Key


class Receipt(Record, frozen=True):
    object: Reference
    result: Literal["created", "configured", "unchanged", "deleted", "absent", "refused", "kept"]
    message: str = ""


class Receipts(Record, frozen=True):
    receipts: tuple[Receipt, ...]


class Stamp(Record, frozen=True):
    """Where the hub's store and clock stood. A request that carries one cannot undo what was done later."""

    revision: int
    time: float


class Submit(Record, frozen=True):
    objects: tuple[Json, ...]
    stamp: Stamp | None = None


class Delete(Record, frozen=True):
    objects: tuple[Reference, ...]
    stamp: Stamp | None = None
    is_trial: bool = False
    """For Subnets, as in ApplySubnets."""


class ListPods(Record, frozen=True):
    after: Key | None = None
    only: tuple[Key, ...] | None = None
    workloads: tuple[Reference, ...] | None = None
    """Asks only for the pods of these."""


class PodEntry(Record, frozen=True):
    report: PodReport
    labels: dict[str, str] = {}
    timings: Timings | None = None
    considered: bool = True
    """False while a pending pod still waits for its first verdict."""
    workload: Reference | None = None
    """The Deployment or the like that the pod belongs to. A bare pod has none."""

    @property
    def key(self) -> Key:
        return self.report.namespace, self.report.name


class PodPage(Record, frozen=True):
    pods: tuple[PodEntry, ...]
    more: bool = False
    stamp: Stamp | None = None
    silent: tuple[str, ...] = ()
    """The clusters that did not answer, so that the pods of their workloads are missing."""


class Clusters(Record, frozen=True):
    clusters: tuple[ClusterReport, ...]
    awaited: tuple[str, ...] = ()
    """While the hub is recovering, the clusters that have yet to say what they hold."""


class Retire(Record, frozen=True):
    cluster: str
    force: bool = False


class Readmit(Record, frozen=True):
    cluster: str


class Cordon(Record, frozen=True):
    cluster: str
    level: Literal["uncordoned", "cordoned", "draining"]


class Presence(Record, frozen=True):
    scheduler: str
    leaving: bool = False
