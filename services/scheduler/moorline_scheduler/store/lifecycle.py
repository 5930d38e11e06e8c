"""A submitted pod's record, and every transition of it, as pure functions. No other module sets a record's fields.

pending -> committing -> placed -> ended. `committing` names the target before the commit is sent, and is left only on
that cluster's word, so a pod is never tried in two places. A `deleting` record goes once no cluster has the pod.
A transition that returns None removes the record.
"""

from typing import Literal, TypeAlias

from msgspec import field
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.errors import Rejected
from moorline_model.api.reports import Holdings
from moorline_model.applications.records import Applied
from moorline_model.codec import Json, Record, digest
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import ScaleUpStatus, Unschedulable, Verdict, is_nominated

_CREATION_SECONDS = 1
"""A cluster rounds a pod's time of creation down by up to this."""
_FINISHED = ("Succeeded", "Failed")


class Workload(Record, frozen=True, tag="workload"):
    """The hub's record of one submitted pod."""

    id: str
    """A random nonce, and then a digest of the pod. So it changes when a pending pod does."""
    pod: Json
    submitted: float
    stage: Literal["pending", "committing", "placed", "ended"] = "pending"
    attempts: int = 0
    cluster: str | None = None
    verdict: Verdict | None = None
    placement: m.Done | None = None
    deleting: bool = False
    scale_up: ScaleUpStatus | None = field(default=None, name="outlook")
    over_since: float | None = None
    recovered: bool = False
    """It was found in a cluster after its record was lost, so `pod` may have only its name, labels and claims."""
    fixed: tuple[FixedUse, ...] = ()
    """The fixed addresses and MACs that it is being committed with."""
    is_copy: bool = False
    """It was found in a cluster while its name's record stood for another pod."""

    @property
    def pod_key(self) -> Key:
        return self.pod["metadata"]["namespace"], self.pod["metadata"]["name"]

    @property
    def key(self) -> Key:
        """The key of the record, which for a copy differs from the pod's."""
        return copy_key(self.pod_key, self.cluster or "") if self.is_copy else self.pod_key

    @property
    def nonce(self) -> str:
        return self.id[:16]

    @property
    def attempt(self) -> m.Attempt:
        return m.Attempt(workload=self.id, number=self.attempts, pod=self.pod_key)

    @property
    def is_dispatched(self) -> bool:
        """Whether a cluster has the pod or what it held, or may have."""
        return self.stage in ("committing", "placed")

    @property
    def is_nominated(self) -> bool:
        """Whether its cluster has made the pod, and holds a node for it that it cannot be bound to yet."""
        return self.stage == "committing" and is_nominated(self.verdict)

    @property
    def awaits_cluster(self) -> bool:
        """Whether the record can move on only once its cluster has been asked."""
        return self.cluster is not None and (self.stage == "committing" or self.deleting)

    @property
    def is_over(self) -> bool:
        """Whether the pod has finished or is gone, and nobody has deleted it yet."""
        finished = self.placement is not None and self.placement.phase in _FINISHED
        return not self.deleting and (finished or self.stage == "ended")

    @property
    def fixed_held(self) -> tuple[FixedUse, ...]:
        if self.stage == "placed" and self.placement:
            return self.placement.fixed
        return self.fixed if self.stage == "committing" else ()

    @property
    def named_claims(self) -> list[Key]:
        entries = self.pod["spec"].get("resourceClaims", ())
        namespace = self.pod["metadata"]["namespace"]
        return [(namespace, entry["resourceClaimName"]) for entry in entries if entry.get("resourceClaimName")]


Stored: TypeAlias = Workload | Applied


def identity(nonce: str, pod: Json) -> str:
    return nonce[:16] + digest(pod)[:16]


def copy_key(pod: Key, cluster: str) -> Key:
    """Returns the key of a copy's record. No pod can have such a name."""
    return pod[0], f"{pod[1]}@{cluster}"


def pod_key_of(record: Key) -> Key:
    return record[0], record[1].partition("@")[0]


def stands_for(record: Workload | None, workload_id: str, cluster: str) -> bool:
    """Returns whether the record says that the cluster has, or may have, that pod."""
    return record is not None and record.is_dispatched and (record.id, record.cluster) == (workload_id, cluster)


# What users do


def submitted(pod: Json, nonce: str, now: float) -> Workload:
    return Workload(id=identity(nonce, pod), pod=pod, submitted=now)


def resubmitted(workload: Workload, pod: Json) -> Workload:
    """Returns the record after its pod was applied again. Raises Rejected if it cannot change any more."""
    if workload.deleting:
        raise Rejected("it is still being deleted")
    if workload.pod == pod:
        return workload
    if workload.recovered and workload.id == identity(workload.nonce, pod):
        return replace(workload, pod=pod)
    if workload.stage != "pending":
        raise Rejected(f"it is already in cluster {workload.cluster} and cannot be changed: delete it first")
    return replace(workload, id=identity(workload.nonce, pod), pod=pod, verdict=None)


def deleted(workload: Workload) -> Workload | None:
    return replace(workload, deleting=True) if workload.is_dispatched else None


# What the scheduler decides


def found_unschedulable(workload: Workload, verdict: Verdict) -> Workload:
    return replace(workload, verdict=verdict)


def with_scale_up(workload: Workload, status: ScaleUpStatus | None) -> Workload:
    return replace(workload, scale_up=status)


def targeted(workload: Workload, cluster: str, fixed: tuple[FixedUse, ...] = ()) -> Workload:
    assert workload.stage == "pending" and not workload.deleting
    return replace(workload, stage="committing", cluster=cluster, attempts=workload.attempts + 1, fixed=fixed)


def aged(workload: Workload, now: float, keep_seconds: float) -> Workload | None:
    """Notes when a pod was first seen to be over, and deletes it as a user would once it has been kept long enough."""
    if not workload.is_over:
        return workload
    if workload.over_since is None:
        return replace(workload, over_since=now)
    return deleted(workload) if now - workload.over_since > keep_seconds else workload


# What clusters say


def after(workload: Workload, outcome: m.Outcome) -> Workload | None:
    """Returns the record once the workload's cluster has answered."""
    match outcome:
        case m.Unknown(waiting=Unschedulable() as awaited) if workload.stage == "committing":
            return replace(workload, verdict=awaited, scale_up=None)
        case m.Unknown():
            return workload
        case m.Done():
            return _placed(workload, outcome)
        case m.Refused() | m.Gone() if workload.deleting or workload.is_copy:
            return None
        case m.Refused() if workload.stage == "committing" and not workload.recovered:
            verdict = None if workload.is_nominated else workload.verdict
            return replace(workload, stage="pending", cluster=None, fixed=(), verdict=verdict)
        case m.Gone() if workload.placement and workload.placement.gave_way and not workload.recovered:
            # A new id, since clusters remember the old one as having run.
            return submitted(workload.pod, digest(workload.id), workload.submitted)
    return _ended(workload)


def _placed(workload: Workload, placement: m.Done) -> Workload:
    if earlier := workload.placement:
        keeps_phase = earlier.phase in _FINISHED and placement.phase == "Deleted"
        phase = earlier.phase if keeps_phase else placement.phase
        placement = replace(placement, timings=placement.timings or earlier.timings, phase=phase)
        placement = replace(placement, gave_way=placement.gave_way or earlier.gave_way)
    return replace(workload, stage="placed", placement=placement, verdict=None, scale_up=None, fixed=())


def _ended(workload: Workload) -> Workload:
    last = replace(workload.placement or m.Done(node="", holdings=Holdings()), holdings=Holdings(), fixed=())
    if last.phase not in _FINISHED:
        last = replace(last, phase="Deleted", note="")
    return replace(workload, stage="ended", placement=last)


# What is found in a cluster after the store has lost records


def found_in(pod: m.Tenant, cluster: str) -> Workload:
    """Returns a copy's record for a pod that turned up. It is then settled like any commit whose answer was lost."""
    metadata = {"namespace": pod.key[0], "name": pod.key[1], "labels": pod.labels}
    spec = {"resourceClaims": [{"resourceClaimName": name} for name in pod.claims]}
    return Workload(
        id=pod.workload,
        pod={"metadata": metadata, "spec": spec},
        submitted=pod.created,
        stage="committing",
        cluster=cluster,
        deleting=pod.deleting,
        recovered=True,
        fixed=pod.fixed,
        is_copy=True,
    )


def under_own_name(found: Workload, record: Workload | None) -> Workload | None:
    """Returns what its name's record becomes for a pod that was found, or None if that stands for another pod."""
    found = replace(found, is_copy=False)
    if record is None:
        return found
    if record.is_dispatched:
        return None
    if record.id == found.id or (found.id == identity(found.nonce, record.pod) and not found.deleting):
        return replace(found, pod=record.pod, attempts=record.attempts, deleting=False)
    is_outdated = record.submitted < found.submitted + _CREATION_SECONDS
    return found if record.stage == "ended" or is_outdated else None


def has_run(workload: Workload, cluster: str, note: str = "") -> Workload:
    """Returns the record of an unplaced pod that has run since the record was written, and must not run again."""
    if workload.stage == "committing":
        return replace(workload, recovered=True)
    placement = m.Done(node="", holdings=Holdings(), phase="Deleted", note=note)
    return replace(workload, stage="ended", cluster=cluster, placement=placement)
