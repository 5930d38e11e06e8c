"""Deletes submitted objects. Deleting a pod deletes every copy of it."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, RemoteError, Unreadable
from moorline_common.runtime.clock import Clock
from moorline_common.sites.continuity import HubState
from moorline_model import kinds
from moorline_model.applications.records import Applied
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.api.stamps import refuse_if_late, stamp_on_arrival
from moorline_scheduler.api.unheard import unheard_clusters
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store import applied, lifecycle
from moorline_scheduler.store.lifecycle import Stored
from moorline_scheduler.store.workloads import Versioned, WorkloadStore

_RESTART_SECONDS = 3
"""The sites vouch for a clean restart of the store within this."""
_POLL_SECONDS = 0.1


class DeleteApi:
    def __init__(
        self, bus: Bus, store: WorkloadStore, clusters: ClusterHealth, workload_pods: WorkloadPods, clock: Clock
    ) -> None:
        self._bus = bus
        self._store = store
        self._clusters = clusters
        self._workload_pods = workload_pods
        self._clock = clock

    async def delete(self, request: m.Delete, scope: Scope = UNCONFINED) -> m.Receipts:
        stamp = request.stamp or stamp_on_arrival(self._clock)
        await self._wait_for_restart()
        hub = self._clusters.hub  # read first, so that the store has the pods of every cluster that it does not await
        await self._store.catch_up()
        refused = await self._refusals(request.objects, scope, hub)
        allowed = [reference for reference in request.objects if reference not in refused]
        pods = {reference for reference in allowed if reference.kind == kinds.POD.name}
        namespaces = [reference for reference in allowed if reference.kind == kinds.NAMESPACE.name]
        copies = {m.Reference(pod.kind, *key): pod for pod in pods for key in self._store.copies.get(pod.key, ())}
        # Pods that wait go before those that run, or they would take the room that those leave.
        waiting = set(filter(self._is_waiting, pods))
        receipts = {reference: m.Receipt(reference, "refused", reason) for reference, reason in refused.items()}
        for turn in (set(copies), waiting, set(allowed).difference(waiting, namespaces)):
            deleting = (self._delete(reference, stamp, scope, checked_in=hub.era) for reference in turn)
            receipts |= {receipt.object: receipt for receipt in await asyncio.gather(*deleting)}
        for copy, pod in copies.items():
            if receipts[pod].result != "refused":
                receipts[pod] = replace(receipts[copy], object=pod)
        for reference in allowed:
            if reference.kind == kinds.DEFINITION.name and receipts[reference].result != "refused":
                await self._delete_templates_of(reference, stamp, scope)
        for namespace in namespaces:
            receipts[namespace] = await self._delete_namespace(namespace, stamp, scope)
        return m.Receipts(tuple(receipts[reference] for reference in request.objects))

    async def _refusals(self, references: Sequence[m.Reference], scope: Scope, hub: HubState) -> dict[m.Reference, str]:
        refused = {}
        for reference in references:
            try:
                scope.check_name(reference)
            except Rejected as error:
                refused[reference] = str(error)
        pods = [one.key for one in references if one.kind == kinds.POD.name and one not in refused]
        unheard = await unheard_clusters(self._bus, self._store, hub, self._clusters.joined(), pods)
        for key, clusters in unheard.items():
            refused[m.Reference(kinds.POD.name, *key)] = _yet_to_say(clusters, "runs the pod")
        owners = await self._workload_pods.owner_of(key for key in pods if not self._store.named(key))
        for key, owner in owners.items():
            refused[m.Reference(kinds.POD.name, *key)] = (
                f"it belongs to {owner}, which would replace it: scale or delete that"
            )
        return refused

    async def _wait_for_restart(self) -> None:
        deadline = self._clock.monotonic() + _RESTART_SECONDS
        while self._clusters.hub.awaits("pods") and self._clock.monotonic() < deadline:
            await self._clock.sleep(_POLL_SECONDS)

    def _is_waiting(self, pod: m.Reference) -> bool:
        workload = self._store.workloads.get(pod.key)
        return workload is not None and workload.cluster is None

    async def _delete(self, reference: m.Reference, stamp: m.Stamp, scope: Scope, checked_in: str = "") -> m.Receipt:
        """`checked_in` is the hub's era in which no awaited cluster was found to have the pod."""

        def transition(old: Versioned) -> Stored | None:
            hub = self._clusters.hub
            is_pod = reference.kind == kinds.POD.name
            if hub.awaits("pods") and (hub.era != checked_in if is_pod else old.value is None):
                raise Rejected(_yet_to_say(hub.awaits("pods"), "runs the pod" if is_pod else "has the object"))
            refuse_if_late(stamp, self._clock)
            scope.check_deletion(old.value)
            if isinstance(old.value, Applied):
                return applied.deleted(old.value, self._clusters.serial_now())
            return lifecycle.deleted(old.value) if old.value else None

        try:
            before, _ = await self._store.update(reference.kind, reference.key, transition)
        except (Rejected, Unreadable) as error:
            return m.Receipt(reference, "refused", str(error))
        return m.Receipt(
            reference, "deleted" if before and not (isinstance(before, Applied) and before.is_gone) else "absent"
        )

    async def _delete_templates_of(self, definition: m.Reference, stamp: m.Stamp, scope: Scope) -> None:
        """Deletes what was made from the definition, also for uses that no file has any more."""
        templates = [one for one in self._store.catalog.templates_of(definition) if scope.sees(one.home)]
        await asyncio.gather(*(self._delete(template, stamp, scope) for template in templates))

    async def _delete_namespace(self, reference: m.Reference, stamp: m.Stamp, scope: Scope) -> m.Receipt:
        """Removes the hub's copy. An agent deletes a namespace only if it has made it, and once it is empty."""

        async def may_have(cluster: str) -> bool:
            with contextlib.suppress(RemoteError):
                return (await self._bus.call(subjects.HAS_NAMESPACE, reference, cluster)).exists
            return True

        await self._store.catch_up()
        workloads = self._store.workloads.items()
        if count := sum(key[0] == reference.name and not workload.deleting for key, workload in workloads):
            remedy = f"moorline delete pods --all -n {reference.name}"
            return m.Receipt(reference, "refused", f"{count} submitted pod(s) are in it: run `{remedy}` first")
        catalog = self._store.catalog
        if running := sorted(filter(catalog.present, catalog.workloads_in(reference.name))):
            return m.Receipt(reference, "refused", f"{running[0]} is in it: delete its workloads first")
        receipt = await self._delete(reference, stamp, scope)
        if receipt.result == "refused":
            return receipt
        await asyncio.gather(
            *(self._delete(one, stamp, scope) for one in catalog.supports_in(reference.name) - {reference})
        )
        clusters = self._clusters.known()
        if homes := ", ".join(itertools.compress(clusters, await asyncio.gather(*map(may_have, clusters)))):
            kept = f"Moorline deletes only a namespace that it has made and that is empty, so it stays in {homes}"
            return m.Receipt(reference, "kept", kept)
        return receipt


def _yet_to_say(clusters: Sequence[str], what: str) -> str:
    return f"the hub is recovering, and {', '.join(clusters)} has yet to say whether it {what}"
