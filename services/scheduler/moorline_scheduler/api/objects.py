"""Lists the applied objects, each with how far it has come in each cluster."""

import heapq

from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_model import names
from moorline_model.api.reports import ObjectPhase, ObjectReport, SharePhase, ShareReport
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied, Share
from moorline_model.codec import Json
from moorline_model.nested import dig
from moorline_model.reasons.text import sentence
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.store.catalog import labels_of
from moorline_scheduler.store.workloads import WorkloadStore

_PAGE = 1000


class ObjectsApi:
    def __init__(self, store: WorkloadStore, view: FleetView) -> None:
        self._store = store
        self._view = view

    async def objects(self, request: m.ListObjects, scope: Scope = UNCONFINED) -> m.ObjectPage:
        await self._store.catch_up()
        records = self._view.catalog.records
        wanted = (
            reference
            for reference in (records if request.only is None else set(request.only) & records.keys())
            if (request.kinds is None or reference.kind in request.kinds)
            and (request.after is None or reference > request.after)
            and scope.sees(reference.home)
            and not records[reference].is_gone
        )
        first = heapq.nsmallest(_PAGE + 1, wanted)
        page = next(batches((self._entry(one, with_manifest=request.with_manifests) for one in first), _PAGE), ())
        return m.ObjectPage(page, more=len(page) < len(first), further_kinds=self._view.clusters.further_kinds())

    def _entry(self, reference: Reference, *, with_manifest: bool) -> m.ObjectEntry:
        record = self._view.catalog.records[reference]
        manifest = _without_secrets(record.body) if reference.kind == objects.SECRET else record.body
        return m.ObjectEntry(
            object_report(self._view, reference), dict(labels_of(record)), manifest if with_manifest else None
        )


def object_report(view: FleetView, reference: Reference) -> ObjectReport:
    record = view.catalog.records[reference]
    shares = tuple(
        _share_report(view, reference, record, cluster, share)
        for cluster, share in sorted(record.shares.items())
        if share.is_wanted or not share.is_abandoned
    )
    reasons = [f"in {share.cluster}: {share.reason}" for share in shares if share.reason]
    reason = "; ".join([sentence(record.verdict), *reasons] if record.verdict else reasons) or None
    if reference.kind not in objects.WORKLOAD_KINDS:
        return ObjectReport(
            reference.kind, *reference.key, _phase(record, shares, "unused"), reason=reason, clusters=shares
        )
    spec = view.catalog.spec(reference)
    placement = view.catalog.ties.placement_of(spec)
    unplaced = max(0, spec.count - sum(record.targets.values())) if placement != "each" else 0
    wanted = sum(share.replicas or 0 for share in shares if record.shares[share.cluster].is_wanted)
    is_fixed = (
        placement != "each"
        and reference.kind in (objects.DEPLOYMENT, objects.STATEFUL_SET)
        and not _is_autoscaled(view, record)
    )
    state = _phase(record, shares, "pending", is_short=unplaced > 0 or record.verdict is not None)
    is_gathering = placement == "together" and len(record.targets) > 1  # as just after its Service was applied
    return ObjectReport(
        reference.kind,
        *reference.key,
        state="moving" if is_gathering and state == "ready" else state,
        placement=placement,
        replicas=spec.count if is_fixed else wanted + unplaced,
        ready=sum(share.ready or 0 for share in shares),
        updated=sum(share.updated or 0 for share in shares),
        reason=reason,
        clusters=shares,
    )


def _phase(
    record: Applied, shares: tuple[ShareReport, ...], nowhere: ObjectPhase, *, is_short: bool = False
) -> ObjectPhase:
    wanted = {share.state for share in shares if record.shares[share.cluster].is_wanted}
    if record.deleting:
        return "deleting"
    if "failed" in wanted:
        return "failed"
    if not wanted or is_short:
        return nowhere
    has_surplus = any(share.replicas > share.target for share in record.shares.values() if share.is_wanted)
    if nowhere == "pending" and (
        has_surplus or "waiting" in wanted or any(share.state == "leaving" for share in shares)
    ):
        return "moving" if len(shares) > 1 else "progressing"
    return "complete" if wanted == {"complete"} else "ready" if wanted <= {"ready", "complete"} else "progressing"


def _share_report(view: FleetView, reference: Reference, record: Applied, cluster: str, share: Share) -> ShareReport:
    state, reason = _standing(view, reference, record, cluster, share)
    if reference.kind not in objects.WORKLOAD_KINDS:
        return ShareReport(cluster, state, reason=reason)
    last = view.states.last(cluster, reference) if state != "silent" and not share.is_abandoned else None
    if last is None or last.progress is None:
        return ShareReport(cluster, state, 0 if share.ended else share.replicas, reason=reason)
    progress = last.progress
    updated = progress.updated if share.generation == record.generation else 0
    return ShareReport(cluster, state, progress.desired, progress.ready, updated, reason)


def _standing(
    view: FleetView, reference: Reference, record: Applied, cluster: str, share: Share
) -> tuple[SharePhase, str | None]:
    """Returns how a cluster's copy is doing, with the reason."""
    state = view.states.current(cluster, reference, share)
    progress = state.progress if state else None
    if share.ended and share.is_wanted and not progress:
        lost = "its cluster was retired, or it was deleted there" if share.ended == "gone" else None
        return "complete" if share.ended == "complete" else "failed", lost
    if not view.clusters.is_live(cluster):
        return "silent", f"the cluster does not answer{_consequence(view, reference, cluster, share)}"
    if share.phase == "waiting" or not share.is_wanted:
        return "waiting" if share.is_wanted else "leaving", (state and state.note) or None
    if state is None:
        last = view.states.last(cluster, reference)
        return (
            "progressing",
            "the cluster has a newer order than the hub" if last and last.serial > share.serial else None,
        )
    if state.phase == "failed" or (progress and progress.failure):
        return "failed", state.note or (progress.failure if progress else None)
    stuck = f"{progress.stuck} of its pods fit no node" if progress and progress.stuck else None
    if state.phase == "applied" and share.generation != record.generation:
        return "outdated", stuck
    if state.phase != "applied" or (progress and not progress.is_complete):
        return "progressing", state.note or stuck or ("it is paused" if dig(record.body, "spec", "paused") else None)
    return "complete" if progress and progress.ended else "ready", state.note or None


def _consequence(view: FleetView, reference: Reference, cluster: str, share: Share) -> str:
    """Says what becomes of the copy in a silent cluster, unless that is an ordinary failover."""
    if not share.is_wanted:
        return ", and it is removed there once it does"
    member = view.member(reference) if reference.kind in objects.WORKLOAD_KINDS else None
    if member is None or member.is_movable or member.spec.placement == "each":
        return ""
    return f", and since {member.held_by or 'it has volumes'}, it waits until {cluster} answers or is retired"


def _is_autoscaled(view: FleetView, record: Applied) -> bool:
    states = (view.states.last(cluster, record.reference) for cluster in record.shares)
    return any(state and state.progress and state.progress.is_autoscaled for state in states)


def _without_secrets(secret: Json) -> Json:
    """An annotation may hold a copy of the data, as some tools write it."""
    metadata = secret["metadata"] | {"annotations": {names.REDACTED: "true"}}
    return secret | {"metadata": metadata, "data": dict.fromkeys(secret.get("data", ()), "")}
