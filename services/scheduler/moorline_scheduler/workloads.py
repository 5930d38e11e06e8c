"""A submitted pod's record, and its life as a pure state machine.

pending -> committing -> placed -> ended. `committing` names the target before the commit is sent, and is left only on
that cluster's word, so a pod is never tried in two places. A `deleting` record goes once no cluster has the pod.
"""

from typing import Literal, TypeAlias

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_model.codec import Json, Record, digest
from moorline_model.meta import Key
from moorline_model.reports import Holdings, Outlook, PodReport, Shortage, State
from moorline_model.shortages import Invalid, NoFit


class Definition(Record, frozen=True, tag="definition"):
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
    verdict: NoFit | Invalid | None = None
    placement: m.Done | None = None
    deleting: bool = False
    outlook: Outlook | None = None
    over_since: float | None = None
    recovered: bool = False
    """It was found in a cluster after its record was lost, so `pod` has only its name and labels."""

    @property
    def is_over(self) -> bool:
        """It has finished or is gone, and nobody has deleted it yet."""
        finished = self.placement is not None and self.placement.phase in ("Succeeded", "Failed")
        return not self.deleting and (finished or self.stage == "ended")

    @property
    def key(self) -> Key:
        return self.pod["metadata"]["namespace"], self.pod["metadata"]["name"]

    @property
    def attempt(self) -> m.Attempt:
        return m.Attempt(self.id, self.attempts, self.key)

    @property
    def named_claims(self) -> list[Key]:
        entries = self.pod["spec"].get("resourceClaims", ())
        return [(self.key[0], entry["resourceClaimName"]) for entry in entries if entry.get("resourceClaimName")]


Stored: TypeAlias = Workload | Definition


def identity(nonce: str, pod: Json) -> str:
    return nonce[:16] + digest(pod)[:16]


def is_of(record: Workload | None, tenant: m.Tenant, cluster: str) -> bool:
    return record is not None and (record.id, record.cluster) == (tenant.workload, cluster)


def found_in(record: Workload | None, tenant: m.Tenant, cluster: str, now: float) -> Workload:
    """The record for a pod that turned up in a cluster. It is then settled like any commit whose answer was lost."""
    if record is None or record.id != tenant.workload:
        metadata = {"namespace": tenant.key[0], "name": tenant.key[1], "labels": tenant.labels}
        record = Workload(tenant.workload, {"metadata": metadata, "spec": {}}, now, recovered=True)
    return replace(record, stage="committing", cluster=cluster, placement=None, over_since=None)


def targeted(workload: Workload, cluster: str) -> Workload:
    assert workload.stage == "pending" and not workload.deleting
    return replace(workload, stage="committing", cluster=cluster, attempts=workload.attempts + 1)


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
            return replace(workload, stage="placed", placement=placement, verdict=None, outlook=None)
        case m.Refused() | m.Gone() if workload.deleting:
            return None
        case m.Refused() if workload.stage == "committing" and not workload.recovered:
            return replace(workload, stage="pending", cluster=None)
    finished = old is not None and old.phase in ("Succeeded", "Failed")
    last = replace(old, holdings=Holdings()) if old else m.Done("", Holdings())
    return replace(workload, stage="ended", placement=last if finished else replace(last, phase="Deleted", note=""))


def report(workload: Workload, *, silent: bool) -> PodReport:
    """`silent` says whether the workload's cluster is."""
    silence = f"cluster {workload.cluster} does not answer" if silent and workload.stage != "ended" else None
    if (placement := workload.placement) is None:
        if workload.stage == "committing" and silence:
            reason = f"{silence}, and may already have the pod, so it waits for that cluster"
            shortages = (Shortage("cluster-silent", what=workload.cluster or ""),)
            shown = PodReport(*workload.key, "pending", reason=reason, more_nodes_help=False, shortages=shortages)
        elif workload.stage == "committing":
            shown = PodReport(*workload.key, "pending", reason=f"being committed to cluster {workload.cluster}")
        elif isinstance(workload.verdict, NoFit):
            shown = workload.verdict.report(*workload.key, workload.outlook)
        elif workload.verdict:
            shown = workload.verdict.report(*workload.key)
        else:
            shown = PodReport(*workload.key, "pending", reason="waiting for a scheduler")
        return replace(shown, state="deleting") if workload.deleting else shown
    states: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed", "Deleted": "failed"}
    state, note = "deleting" if workload.deleting else states.get(placement.phase, "placed"), placement.note
    if placement.phase == "Deleted" and not workload.deleting:
        note = "; ".join(filter(None, ("the pod was evicted or deleted in its cluster", note)))
    return PodReport(
        *workload.key,
        state,
        workload.cluster,
        placement.node or None,
        silence or note or None,
        devices=placement.holdings.devices,
        attachments=placement.holdings.attachments,
        phase=None if placement.phase == "Deleted" else placement.phase,
    )
