"""Stores the objects that users apply. Each is stored before its receipt is sent."""

import asyncio
import secrets

from moorline_common import messages as m
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_scheduler.api.admission import Admitted, admit
from moorline_scheduler.api.stamps import refuse_if_late, stamp_on_arrival
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Dependency, Stored, Workload
from moorline_scheduler.store.workloads import Versioned, WorkloadStore, Write

_ORDER_STEP_SECONDS = 1e-6
"""The pods of one request are this far apart in age, so they keep their order in the queue."""


class SubmitApi:
    def __init__(self, store: WorkloadStore, clock: Clock, most_pods: int) -> None:
        self._store = store
        self._clock = clock
        self._most_pods = most_pods

    async def submit(self, request: m.Submit) -> m.Receipts:
        """Stores the dependencies first, and then the pods. The dictionaries are keyed by position in the request."""
        now = self._clock.time()
        stamp = request.stamp or stamp_on_arrival(self._clock)
        receipts: dict[int, m.Receipt] = {}
        dependencies: dict[int, Admitted] = {}
        pods: dict[int, Admitted] = {}
        for position, admitted in enumerate(map(admit, request.objects)):
            if isinstance(admitted, m.Receipt):
                receipts[position] = admitted
            elif admitted.reference.kind == kinds.POD.name:
                pods[position] = admitted
            else:
                dependencies[position] = admitted
        receipts |= await self._apply_all(dependencies, now, stamp)
        receipts |= await self._create_new(pods, now, stamp)
        existing = {position: pod for position, pod in pods.items() if position not in receipts}
        receipts |= await self._apply_all(existing, now, stamp)
        return m.Receipts(tuple(receipts[position] for position in sorted(receipts)))

    async def _create_new(self, pods: dict[int, Admitted], now: float, stamp: m.Stamp) -> dict[int, m.Receipt]:
        """Writes in one batch the pods that the mirror lacks. One that loses its compare-and-swap gets no receipt."""
        new = [position for position, pod in pods.items() if pod.key not in self._store.workloads]
        room = max(0, self._most_pods - len(self._store.workloads))
        full = f"the hub holds {self._most_pods} pods, which is its --max-pods: delete some first"
        receipts = {position: m.Receipt(pods[position].reference, "refused", full) for position in new[room:]}
        refuse_if_late(stamp, self._clock)
        writes = [Write(pods[at].key, _new_workload(pods[at].body, now, at), 0) for at in new[:room]]
        for position, result in zip(new[:room], await self._store.write_all(writes), strict=True):
            if isinstance(result, Unavailable):
                raise result
            if isinstance(result, int):
                receipts[position] = m.Receipt(pods[position].reference, "created")
        return receipts

    async def _apply_all(self, objects: dict[int, Admitted], now: float, stamp: m.Stamp) -> dict[int, m.Receipt]:
        if not objects:
            return {}
        await self._store.catch_up()
        applying = (self._apply(admitted, now, position, stamp) for position, admitted in objects.items())
        return dict(zip(objects, await asyncio.gather(*applying), strict=True))

    async def _apply(self, admitted: Admitted, now: float, position: int, stamp: m.Stamp) -> m.Receipt:
        def transition(old: Versioned) -> Stored:
            refuse_if_late(stamp, self._clock)
            if old.value is None and old.revision > stamp.revision:
                raise Rejected("it was deleted while this request was on its way: apply it again if you mean to")
            if admitted.reference.kind != kinds.POD.name:
                self._refuse_change_of_held_claim(admitted, old.value)
                return Dependency(admitted.body)
            if isinstance(old.value, Workload):
                return lifecycle.resubmitted(old.value, admitted.body)
            return _new_workload(admitted.body, now, position)

        try:
            before, after = await self._store.update(admitted.reference.kind, admitted.key, transition)
        except (Rejected, Unreadable) as error:
            return m.Receipt(admitted.reference, "refused", str(error))
        if before is None:
            return m.Receipt(admitted.reference, "created")
        is_same_pod = isinstance(before, Workload) and isinstance(after, Workload) and before.id == after.id
        return m.Receipt(admitted.reference, "unchanged" if is_same_pod or before == after else "configured")

    def _refuse_change_of_held_claim(self, admitted: Admitted, old: Stored | None) -> None:
        if admitted.reference.kind != kinds.CLAIM.name or not isinstance(old, Dependency):
            return
        if old.body.get("spec") != admitted.body.get("spec") and (users := self._store.users_of(admitted.key)):
            raise Rejected(f"pod {users[0].key[1]} holds it, so it cannot be changed: delete the pod first")


def _new_workload(pod: Json, now: float, position: int) -> Workload:
    return lifecycle.submitted(pod, secrets.token_hex(8), now + position * _ORDER_STEP_SECONDS)
