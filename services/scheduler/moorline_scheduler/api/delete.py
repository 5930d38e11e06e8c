"""Deletes submitted objects. Deleting a pod deletes every copy of it."""

import asyncio
import contextlib
import itertools

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, RemoteError, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_model import kinds
from moorline_model.codec import convert
from moorline_model.k8s.meta import Key, Object
from moorline_scheduler.api.stamps import refuse_if_late, stamp_on_arrival
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduler.store.workloads import Versioned, WorkloadStore
from moorline_scheduling.fleet.affinity import allows

_RESTART_SECONDS = 3
"""The sites vouch for a clean restart of the store within this."""
_POLL_SECONDS = 0.1


class DeleteApi:
    def __init__(self, bus: Bus, store: WorkloadStore, clusters: ClusterHealth, clock: Clock) -> None:
        self._bus = bus
        self._store = store
        self._clusters = clusters
        self._clock = clock

    async def delete(self, request: m.Delete) -> m.Receipts:
        stamp = request.stamp or stamp_on_arrival(self._clock)
        await self._wait_for_restart()
        await self._store.catch_up()
        pods = {reference for reference in request.objects if reference.kind == kinds.POD.name}
        namespaces = [reference for reference in request.objects if reference.kind == kinds.NAMESPACE.name]
        copies = {m.Reference(pod.kind, *key): pod for pod in pods for key in self._store.copies.get(_key(pod), ())}
        # Pods that wait go before those that run, or they would take the room that those leave.
        waiting = set(filter(self._is_waiting, pods))
        receipts: dict[m.Reference, m.Receipt] = {}
        for turn in (set(copies), waiting, set(request.objects).difference(waiting, namespaces)):
            deleting = (self._delete(reference, stamp, is_named_pod=reference in pods) for reference in turn)
            receipts |= {receipt.object: receipt for receipt in await asyncio.gather(*deleting)}
        receipts |= {pod: m.Receipt(pod, "deleted") for pod in copies.values()}
        for namespace in namespaces:
            receipts[namespace] = await self._delete_namespace(namespace, stamp)
        return m.Receipts(tuple(receipts[reference] for reference in request.objects))

    async def _wait_for_restart(self) -> None:
        deadline = self._clock.monotonic() + _RESTART_SECONDS
        while self._clusters.hub.awaits("pods") and self._clock.monotonic() < deadline:
            await self._clock.sleep(_POLL_SECONDS)

    def _is_waiting(self, pod: m.Reference) -> bool:
        workload = self._store.workloads.get(_key(pod))
        return workload is not None and workload.cluster is None

    async def _delete(self, reference: m.Reference, stamp: m.Stamp, *, is_named_pod: bool = False) -> m.Receipt:
        def transition(old: Versioned) -> Stored | None:
            if is_named_pod and (unheard := ", ".join(self._may_run(old.value))):
                raise Rejected(f"the hub is recovering, and {unheard} has yet to say whether it runs the pod")
            refuse_if_late(stamp, self._clock)
            return lifecycle.deleted(old.value) if isinstance(old.value, Workload) else None

        try:
            before, _ = await self._store.update(reference.kind, _key(reference), transition)
        except (Rejected, Unreadable) as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(reference, "deleted" if before else "absent")

    def _may_run(self, record: Stored | None) -> list[str]:
        """Returns the awaited clusters that may have a pod which is recorded as waiting, or not at all."""
        awaited = self._clusters.hub.awaits("pods")
        if not awaited or not isinstance(record, Workload):
            return list(awaited)
        if record.is_dispatched:
            return []
        metadata = convert(record.pod, Object).metadata
        return [cluster for cluster in awaited if allows(metadata, cluster, None)]

    async def _delete_namespace(self, reference: m.Reference, stamp: m.Stamp) -> m.Receipt:
        """Removes only the hub's copy. A cluster's namespace may hold anything, and is never deleted."""

        async def may_have(cluster: str) -> bool:
            with contextlib.suppress(RemoteError):
                return (await self._bus.call(subjects.HAS_NAMESPACE, reference, cluster)).exists
            return True

        await self._store.catch_up()
        workloads = self._store.workloads.items()
        if count := sum(key[0] == reference.name and not workload.deleting for key, workload in workloads):
            remedy = f"moorline delete pods --all -n {reference.name}"
            return m.Receipt(reference, "refused", f"{count} submitted pod(s) are in it: run `{remedy}` first")
        receipt = await self._delete(reference, stamp)
        clusters = self._clusters.known()
        if homes := ", ".join(itertools.compress(clusters, await asyncio.gather(*map(may_have, clusters)))):
            kept = f"Moorline deletes no cluster's namespace, so it stays in {homes}: use kubectl there"
            return m.Receipt(reference, "kept", kept)
        return receipt


def _key(reference: m.Reference) -> Key:
    return reference.namespace, reference.name
