"""Stores the objects that users apply. Each is stored before its receipt is sent."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Sequence

from moorline_common import messages as m
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import application_of
from moorline_model.applications.records import Applied, Version
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.k8s.stateful_sets import ordinal_of
from moorline_scheduler.api.admission import Admitted, admit
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.api.stamps import refuse_if_late, stamp_on_arrival
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store import applied, lifecycle
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import Versioned, WorkloadStore, Write

_ORDER_STEP_SECONDS = 1e-6
"""The pods of one request are this far apart in age, so they keep their order in the queue."""


class Submission:
    """One request's objects, and what each does to its record. The dictionaries are keyed by position."""

    def __init__(
        self, bodies: Sequence[Json], scope: Scope, store: WorkloadStore, clusters: ClusterHealth, now: float
    ) -> None:
        self.refused: dict[int, m.Receipt] = {}
        self.supports: dict[int, Admitted] = {}
        self.workloads: dict[int, Admitted] = {}
        self.pods: dict[int, Admitted] = {}
        self._scope = scope
        self._store = store
        self._now = now
        self._generation = clusters.serial_now()
        further_kinds = clusters.further_kinds()
        for position, body in enumerate(bodies):
            self._sort(position, admit(body, further_kinds))
        new = (one for one in self.workloads.values() if not store.catalog.present(one.reference))
        self._batches = Counter(map(_application, {one.reference: one for one in new}.values()))

    def new_pod(self, position: int) -> Workload:
        submitted = self._now + position * _ORDER_STEP_SECONDS
        return lifecycle.submitted(self.pods[position].body, secrets.token_hex(8), submitted)

    def applied_over(self, position: int, old: Stored | None) -> Stored:
        """Returns the record that the object makes of the old one. Raises Rejected."""
        self._scope.check_change(old)
        if position in self.pods:
            return (
                lifecycle.resubmitted(old, self.pods[position].body)
                if isinstance(old, Workload)
                else self.new_pod(position)
            )
        admitted = self.supports.get(position) or self.workloads[position]
        record = old if isinstance(old, Applied) else None
        self._refuse_change_of_held_claim(admitted, record)
        if record is None:
            self._refuse_namesake_pods(admitted)
        if admitted.reference.kind == objects.NAMESPACE:  # its labels guard the pods of every submitter
            version = Version(self._scope.namespace_body(admitted.body, record), self._generation)
        else:
            version = Version(admitted.body, self._generation, admitted.translated, self._scope.clusters)
        return applied.applied(
            record, version, self._batches[_application(admitted)] if position in self.workloads else 0
        )

    def _sort(self, position: int, admitted: Admitted | m.Receipt) -> None:
        if isinstance(admitted, m.Receipt):
            self.refused[position] = admitted
            return
        kind = admitted.reference.kind
        own = (
            self.pods if kind == kinds.POD.name else self.workloads if kind in objects.WORKLOAD_KINDS else self.supports
        )
        try:
            own[position] = self._scope.confine(admitted)
        except Rejected as error:
            self.refused[position] = m.Receipt(admitted.reference, "refused", str(error))

    def _refuse_change_of_held_claim(self, admitted: Admitted, old: Applied | None) -> None:
        if (
            admitted.reference.kind != kinds.CLAIM.name
            or old is None
            or old.body.get("spec") == admitted.body.get("spec")
        ):
            return
        if users := self._store.users_of(admitted.key):
            raise Rejected(f"pod {users[0].key[1]} holds it, so it cannot be changed: delete the pod first")
        if old.targets:
            raise Rejected(f"it is in cluster {min(old.targets)}, so it cannot be changed: delete its workload first")

    def _refuse_namesake_pods(self, admitted: Admitted) -> None:
        """A StatefulSet's member, or a Job's pod, must not run a second time beside a bare pod that stands for it."""
        kind, namespace, name = admitted.reference.kind, *admitted.key
        if kind not in (objects.STATEFUL_SET, objects.JOB):
            return
        for key, pod in self._store.workloads.items():
            if key[0] != namespace or pod.deleting or ordinal_of(key[1], name) is None:
                continue
            if kind == objects.STATEFUL_SET or pod.pod["metadata"].get("labels", {}).get("job-name") == name:
                raise Rejected(f"the bare pod {key[1]} stands for one of its pods: delete that first")


class SubmitApi:
    def __init__(self, store: WorkloadStore, clusters: ClusterHealth, clock: Clock, most_pods: int) -> None:
        self._store = store
        self._clusters = clusters
        self._clock = clock
        self._most_pods = most_pods

    async def submit(self, request: m.Submit, scope: Scope = UNCONFINED) -> m.Receipts:
        """Stores the supporting objects first, then the workloads, and then the bare pods."""
        stamp = request.stamp or stamp_on_arrival(self._clock)
        submission = Submission(request.objects, scope, self._store, self._clusters, self._clock.time())
        receipts = dict(submission.refused)
        receipts |= await self._apply_all(submission, submission.supports, stamp)
        receipts |= await self._apply_all(submission, submission.workloads, stamp)
        receipts |= await self._create_new(submission, stamp)
        existing = {position: pod for position, pod in submission.pods.items() if position not in receipts}
        receipts |= await self._apply_all(submission, existing, stamp)
        return m.Receipts(tuple(receipts[position] for position in sorted(receipts)))

    async def _create_new(self, submission: Submission, stamp: m.Stamp) -> dict[int, m.Receipt]:
        """Writes in one batch the pods that the mirror lacks. One that loses its compare-and-swap gets no receipt."""
        pods = submission.pods
        new = [position for position, pod in pods.items() if pod.key not in self._store.workloads]
        room = max(0, self._most_pods - len(self._store.workloads))
        full = f"the hub holds {self._most_pods} pods, which is its --max-pods: delete some first"
        receipts = {position: m.Receipt(pods[position].reference, "refused", full) for position in new[room:]}
        refuse_if_late(stamp, self._clock)
        writes = [Write(pods[at].key, submission.new_pod(at), 0) for at in new[:room]]
        for position, result in zip(new[:room], await self._store.write_all(writes), strict=True):
            if isinstance(result, Unavailable):
                raise result
            if isinstance(result, int):
                receipts[position] = m.Receipt(pods[position].reference, "created")
        return receipts

    async def _apply_all(
        self, submission: Submission, some: dict[int, Admitted], stamp: m.Stamp
    ) -> dict[int, m.Receipt]:
        if not some:
            return {}
        await self._store.catch_up()
        applying = (self._apply(submission, position, admitted.reference, stamp) for position, admitted in some.items())
        return dict(zip(some, await asyncio.gather(*applying), strict=True))

    async def _apply(self, submission: Submission, position: int, reference: m.Reference, stamp: m.Stamp) -> m.Receipt:
        def transition(old: Versioned) -> Stored:
            refuse_if_late(stamp, self._clock)
            is_deleted_since = (
                isinstance(old.value, Applied) and old.value.deleting and old.value.generation > 1000 * stamp.time + 1
            )
            if is_deleted_since or (old.value is None and old.revision > stamp.revision):
                raise Rejected("it was deleted while this request was on its way: apply it again if you mean to")
            return submission.applied_over(position, old.value)

        try:
            before, after = await self._store.update(reference.kind, reference.key, transition)
        except (Rejected, Unreadable) as error:
            return m.Receipt(reference, "refused", str(error))
        return receipt_for(reference, before, after)


def receipt_for(reference: m.Reference, before: Stored | None, after: Stored | None) -> m.Receipt:
    if before is None or (isinstance(before, Applied) and before.deleting):
        return m.Receipt(reference, "created")
    is_same_pod = isinstance(before, Workload) and isinstance(after, Workload) and before.id == after.id
    return m.Receipt(reference, "unchanged" if is_same_pod or before == after else "configured")


def _application(admitted: Admitted) -> Key:
    return admitted.reference.namespace, application_of(admitted.body["metadata"].get("labels", {}))
