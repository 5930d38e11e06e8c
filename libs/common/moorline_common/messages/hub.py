"""Between users and the schedulers, and among the schedulers."""

from typing import Literal

from moorline_model.api.reports import ClusterReport, PodReport, Timings
from moorline_model.codec import Json, Record
from moorline_model.k8s.meta import Key


class Reference(Record, frozen=True):
    kind: str
    namespace: str
    name: str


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


class ListPods(Record, frozen=True):
    after: Key | None = None
    only: tuple[Key, ...] | None = None


class PodEntry(Record, frozen=True):
    report: PodReport
    labels: dict[str, str] = {}
    timings: Timings | None = None
    considered: bool = True
    """False while a pending pod still waits for its first verdict."""


class PodPage(Record, frozen=True):
    pods: tuple[PodEntry, ...]
    more: bool = False
    stamp: Stamp | None = None


class Clusters(Record, frozen=True):
    clusters: tuple[ClusterReport, ...]
    awaited: tuple[str, ...] = ()
    """While the hub is recovering, the clusters that have yet to say what they hold."""


class Retire(Record, frozen=True):
    cluster: str
    force: bool = False


class Readmit(Record, frozen=True):
    cluster: str


class Presence(Record, frozen=True):
    scheduler: str
    leaving: bool = False
