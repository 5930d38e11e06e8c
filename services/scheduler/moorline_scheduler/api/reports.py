"""Turns a workload's record into what `moorline get` shows."""

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_model.api.reports import PodReport, State, unplaced_report
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Workload

_STATES: dict[str, State] = {"Succeeded": "succeeded", "Failed": "failed", "Deleted": "failed"}


def is_cut_off(workload: Workload, clusters: ClusterHealth) -> bool:
    """Returns whether the workload has a cluster, and that one does not answer."""
    return workload.cluster is not None and not clusters.is_live(workload.cluster)


def pod_report(workload: Workload, clusters: ClusterHealth) -> PodReport:
    is_silent = workload.stage != "ended" and is_cut_off(workload, clusters)
    silence = f"cluster {workload.cluster} does not answer" if is_silent else None
    placement = workload.placement
    report = _placed(workload, placement, silence) if placement else _unplaced(workload, silence)
    return replace(report, state="deleting") if workload.deleting else report


def _unplaced(workload: Workload, silence: str | None) -> PodReport:
    if workload.stage == "committing" and silence:
        return PodReport(
            *workload.pod_key,
            state="pending",
            reason=f"{silence}, and may already have the pod, so it waits for that cluster",
            more_nodes_help=False,
            shortages=(Shortage(ReasonCode.CLUSTER_SILENT, what=workload.cluster or ""),),
        )
    if workload.verdict and workload.is_nominated:
        return replace(unplaced_report(workload.pod_key, workload.verdict), cluster=workload.cluster)
    if workload.stage == "committing":
        return PodReport(*workload.pod_key, state="pending", reason=f"being committed to cluster {workload.cluster}")
    if workload.verdict:
        return unplaced_report(workload.pod_key, workload.verdict, workload.scale_up)
    return PodReport(*workload.pod_key, state="pending", reason="waiting for a scheduler")


def _placed(workload: Workload, placement: m.Done, silence: str | None) -> PodReport:
    notes = []
    if workload.is_copy:
        notes.append("it is a second pod of this name")
    if placement.phase == "Deleted" and not workload.deleting:
        notes.append("the pod was evicted or deleted in its cluster")
    if placement.note:
        notes.append(placement.note)
    return PodReport(
        *workload.pod_key,
        state=_STATES.get(placement.phase, "placed"),
        cluster=workload.cluster,
        node=placement.node or None,
        reason=silence or "; ".join(notes) or None,
        devices=placement.holdings.devices,
        attachments=placement.holdings.attachments,
        phase=None if placement.phase == "Deleted" else placement.phase,
    )
