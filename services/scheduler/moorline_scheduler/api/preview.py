"""Answers `apply --dry-run`: the same checks and the same placement as a submission, on a copy of the records."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected
from moorline_common.runtime.clock import Clock
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Applied
from moorline_model.codec import Json, encode
from moorline_model.reasons.text import sentence
from moorline_model.texts import cut
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.api.submit import Submission, receipt_for
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.applications.placement import Placer
from moorline_scheduler.applications.rooms import RoomAsker
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import WorkloadStore

_MOST_CHANGES = 20
_LONGEST_VALUE = 60


class PreviewApi:
    def __init__(self, bus: Bus, store: WorkloadStore, view: FleetView, clock: Clock) -> None:
        self._bus = bus
        self._store = store
        self._view = view
        self._clock = clock

    async def preview(self, request: m.Preview, scope: Scope = UNCONFINED) -> m.Previewed:
        await self._store.catch_up()
        view = self._view.on(self._view.catalog.copy())
        submission = Submission(request.objects, scope, self._store, view.clusters, self._clock.time())
        receipts = dict(submission.refused)
        shown: dict[Reference, Reference] = {}
        for position, admitted in (submission.supports | submission.workloads | submission.pods).items():
            reference = admitted.reference
            old = (
                self._store.workloads.get(admitted.key)
                if position in submission.pods
                else view.catalog.records.get(reference)
            )
            try:
                new = submission.applied_over(position, old)
            except Rejected as error:
                receipts[position] = m.Receipt(reference, "refused", str(error))
                continue
            receipts[position] = _with_changes(receipt_for(reference, old, new), old, new)
            if isinstance(new, Applied) or new.stage == "pending":
                record = new if isinstance(new, Applied) else _as_job(new)
                view.catalog.put(record.reference, record)
                if record.reference.kind in objects.WORKLOAD_KINDS:
                    shown[record.reference] = reference

        asker = RoomAsker(self._bus, view.catalog, view.states, view.clusters, request.subnets)
        placed: set[Reference] = set()
        services = (one.reference for one in submission.supports.values() if one.reference.kind == objects.SERVICE)
        affected = {workload for service in services for workload in view.catalog.workloads_in(service.namespace)}
        for reference in (*shown, *sorted(filter(view.catalog.present, affected))):
            is_open = reference in view.catalog.ties.workloads or view.catalog.spec(reference).placement == "each"
            if reference not in placed and is_open:
                group = view.group_of(reference)
                members = list(map(view.member, group.members))
                await Placer(view, asker, stuck={}, avoided={}).place(group, members)
                placed.update(group.members)
                for member in members:
                    view.catalog.put(member.reference, member.record)
        moved = (
            one for one in sorted(placed - shown.keys()) if view.catalog.records[one].targets != self._targets(one)
        )
        proposals = [
            self._proposal(view, reference, name) for reference, name in (shown | {one: one for one in moved}).items()
        ]
        return m.Previewed(tuple(receipts[position] for position in sorted(receipts)), tuple(proposals))

    def _targets(self, reference: Reference) -> dict[str, int]:
        record = self._view.catalog.present(reference)
        return record.targets if record else {}

    def _proposal(self, view: FleetView, reference: Reference, shown_as: Reference) -> m.Proposal:
        record = view.catalog.records[reference]
        return m.Proposal(
            shown_as,
            before=self._targets(reference),
            after=record.targets,
            unplaced=max(0, view.catalog.spec(reference).count - sum(record.targets.values())),
            reason=sentence(record.verdict) if record.verdict else "",
        )


def _as_job(pod: Workload) -> Applied:
    """A bare pod is placed here as a Job of one pod would be."""
    metadata = pod.pod["metadata"]
    template = {"metadata": metadata, "spec": pod.pod["spec"]}
    body = {"metadata": metadata | {"name": f"{metadata['name']}@pod"}, "spec": {"template": template}}
    return Applied(objects.WORKLOAD_KINDS[objects.JOB].body(body))


def _with_changes(receipt: m.Receipt, old: Stored | None, new: Stored) -> m.Receipt:
    if old is None or receipt.result != "configured":
        return receipt
    before, after = (record.body if isinstance(record, Applied) else record.pod for record in (old, new))
    changes = list(_changes(before, after, "", shows_values=receipt.object.kind != objects.SECRET))
    more = [f"and {len(changes) - _MOST_CHANGES} more"] if len(changes) > _MOST_CHANGES else []
    return replace(receipt, message="; ".join([*changes[:_MOST_CHANGES], *more]))


def _changes(before: Any, after: Any, path: str, *, shows_values: bool) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted({*before, *after}):
            yield from _changes(before.get(key), after.get(key), f"{path}.{key}".lstrip("."), shows_values=shows_values)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _changes(old, new, f"{path}[{index}]", shows_values=shows_values)
    elif before != after:
        yield f"{path}: {_shown(before)} -> {_shown(after)}" if shows_values else path


def _shown(value: Json | None) -> str:
    return "(none)" if value is None else cut(encode(value).decode(), _LONGEST_VALUE)
