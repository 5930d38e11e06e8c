"""A submitted pod's record, and its life as a pure state machine.

pending -> committing -> placed -> ended. `committing` names the target before the commit is sent, and is left only on
that cluster's word, so a pod is never tried in two places. A `deleting` record goes once no cluster has the pod.
"""

from typing import Literal, TypeAlias

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_model.api.reports import Holdings, PodReport, ScaleUpStatus, Shortage, State
from moorline_model.codec import Json, Record, digest
from moorline_model.k8s.meta import Key
from moorline_model.network.segments import FixedUse
from moorline_model.reasons.verdicts import Invalid, Unschedulable

_CREATION_SECONDS = 1
"""A cluster rounds a pod's time of creation down by up to this."""


class Dependency(Record, frozen=True, tag="definition"):
    """A claim, template, class or namespace that submitted pods may name."""

    body: Json


class Workload(Record, frozen=True, tag="workload"):
    id: str
    """Random, and then a digest of the pod. So it changes when a pending pod does."""
    pod: Json
    submitted: float
    stage: Literal["pending", "committing", "placed", "ended"] = "pending"
    attempts: int = 0
    cluster: str | None = None
    verdict: Unschedulable | Invalid | None = None
    placement: m.Done | None = None
    deleting: bool = False
    outlook: ScaleUpStatus | None = None
    over_since: float | None = None
    recovered: bool = False
    """It was found in a cluster after its record was lost, so `pod` may have only its name, labels and claims."""
    fixed: tuple[FixedUse, ...] = ()
    """What it is being committed with."""
    is_copy: bool = False
    """It was found in a cluster while its name's record stood for another pod."""

    @property
    def is_over(self) -> bool:
        """It has finished or is gone, and nobody has deleted it yet."""
        finished = self.placement is not None and self.placement.phase in ("Succeeded", "Failed")
        return not self.deleting and (finished or self.stage == "ended")

    @property
    def pod_key(self) -> Key:
        return self.pod["metadata"]["namespace"], self.pod["metadata"]["name"]

    @property
    def key(self) -> Key:
        """Of its record."""
        return copy_key(self.pod_key, self.cluster or "") if self.is_copy else self.pod_key

    @property
    def attempt(self) -> m.Attempt:
        return m.Attempt(self.id, self.attempts, self.pod_key)

    @property
    def is_out(self) -> bool:
        """A cluster has the pod or what it held, or may have."""
        return self.stage in ("committing", "placed")

    @property
    def fixed_held(self) -> tuple[FixedUse, ...]:
        if self.stage == "placed" and self.placement:
            return self.placement.fixed
        return self.fixed if self.stage == "committing" else ()

    @property
    def named_claims(self) -> list[Key]:
        entries = self.pod["spec"].get("resourceClaims", ())
        return [(self.key[0], entry["resourceClaimName"]) for entry in entries if entry.get("resourceClaimName")]


Stored: TypeAlias = Workload | Dependency


def identity(nonce: str, pod: Json) -> str:
    return nonce[:16] + digest(pod)[:16]


def nonce_of(workload: Workload) -> str:
    return workload.id[:16]


def copy_key(pod: Key, cluster: str) -> Key:
    """No pod can have this name."""
    return pod[0], f"{pod[1]}@{cluster}"


def stands_for(record: Workload | None, workload_id: str, cluster: str) -> bool:
    return record is not None and record.is_out and (record.id, record.cluster) == (workload_id, cluster)


def found_in(tenant: m.Tenant, cluster: str) -> Workload:
    """The record for a pod that turned up in a cluster. It is then settled like any commit whose answer was lost."""
    metadata = {"namespace": tenant.key[0], "name": tenant.key[1], "labels": tenant.labels}
    spec = {"resourceClaims": [{"resourceClaimName": name} for name in tenant.claims]}
    pod = {"metadata": metadata, "spec": spec}
    return Workload(
        tenant.workload,
        pod,
        tenant.created,
        stage="committing",
        cluster=cluster,
        deleting=tenant.deleting,
        recovered=True,
        fixed=tenant.fixed,
        is_copy=True,
    )


def under_own_name(found: Workload, record: Workload | None) -> Workload | None:
    """What its name's record becomes for a pod that was found. None if that has to go on standing for another pod."""
    found = replace(found, is_copy=False)
    if record is None:
        return found
    if record.is_out:
        return None
    if record.id == found.id or (found.id == identity(found.id, record.pod) and not found.deleting):
        return replace(found, pod=record.pod, attempts=record.attempts, deleting=False)
    outdated = record.submitted < found.submitted + _CREATION_SECONDS
    return found if record.stage == "ended" or outdated else None


def has_run(workload: Workload, cluster: str, note: str = "") -> Workload:
    """The record of an unplaced pod that is known to have run since it was written, and must not run again."""
    if workload.stage == "committing":
        return replace(workload, recovered=True)
    return replace(
        workload, stage="ended", cluster=cluster, placement=m.Done("", Holdings(), phase="Deleted", note=note)
    )


def targeted(workload: Workload, cluster: str, fixed: tuple[FixedUse, ...] = ()) -> Workload:
    assert workload.stage == "pending" and not workload.deleting
    return replace(workload, stage="committing", cluster=cluster, attempts=workload.attempts + 1, fixed=fixed)


def after(workload: Workload, outcome: m.Outcome) -> Workload | None:
    """The record once the workload's cluster has answered, or None if it is to be removed."""
    old = workload.placement
    match outcome:
        case m.Unknown():
            return workload
        case m.Done():
            placement = replace(outcome, timings=outcome.timings or (old and old.timings))
            if old and old.phase in ("Succeeded", "Failed") and outcome.phase == "Deleted":
                placement = replace(placement, phase=old.phase)
            return replace(workload, stage="placed", placement=placement, verdict=None, outlook=None, fixed=())
        case m.Refused() | m.Gone() if workload.deleting or workload.is_copy:
            return None
        case m.Refused() if workload.stage == "committing" and not workload.recovered:
            return replace(workload, stage="pending", cluster=None, fixed=())
    finished = old is not None and old.phase in ("Succeeded", "Failed")
    last = replace(old, holdings=Holdings(), fixed=()) if old else m.Done("", Holdings())
    return replace(workload, stage="ended", placement=last if finished else replace(last, phase="Deleted", note=""))


def report(workload: Workload, *, silent: bool) -> PodReport:
    """`silent` says whether the workload's cluster is."""
    silence = f"cluster {workload.cluster} does not answer" if silent and workload.stage != "ended" else None
    if (placement := workload.placement) is None:
        if workload.stage == "committing" and silence:
            reason = f"{silence}, and may already have the pod, so it waits for that cluster"
            shortages = (Shortage("cluster-silent", what=workload.cluster or ""),)
            shown = PodReport(*workload.pod_key, "pending", reason=reason, more_nodes_help=False, shortages=shortages)
        elif workload.stage == "committing":
            shown = PodReport(*workload.pod_key, "pending", reason=f"being committed to cluster {workload.cluster}")
        elif isinstance(workload.verdict, Unschedulable):
            shown = workload.verdict.report(*workload.pod_key, workload.outlook)
        elif workload.verdict:
            shown = workload.verdict.report(*workload.pod_key)
        else:
            shown = PodReport(*workload.pod_key, "pending", reason="waiting for a scheduler")
        return replace(shown, state="deleting") if workload.deleting else shown
    states: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed", "Deleted": "failed"}
    state, note = "deleting" if workload.deleting else states.get(placement.phase, "placed"), placement.note
    if placement.phase == "Deleted" and not workload.deleting:
        note = "; ".join(filter(None, ("the pod was evicted or deleted in its cluster", note)))
    if workload.is_copy:
        note = "; ".join(filter(None, ("it is a second pod of this name", note)))
    return PodReport(
        *workload.pod_key,
        state,
        workload.cluster,
        placement.node or None,
        silence or note or None,
        devices=placement.holdings.devices,
        attachments=placement.holdings.attachments,
        phase=None if placement.phase == "Deleted" else placement.phase,
    )
