"""What users ask of the hub: submit, delete and list. Any scheduler answers, whoever owns the pods."""

import asyncio
import contextlib
import heapq
import itertools
import secrets
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable, Unreadable
from moorline_common.kv.store import Conflict
from moorline_model import kinds, names
from moorline_model.api.bundles import MAX_OBJECT_BYTES
from moorline_model.codec import Json, convert, encode, without_nulls
from moorline_model.k8s.meta import Object, check_name
from moorline_scheduler.clusters import ClusterHealth
from moorline_scheduler.store.lifecycle import Dependency, Stored, Workload, identity, report
from moorline_scheduler.store.workloads import DEFINED_KINDS, WorkloadStore, record_key
from moorline_scheduling.fleet.affinity import allows

_PAGE = 1000
_TRIES = 10
_RESTART_SECONDS = 3
"""The sites vouch for a clean restart of the store within this."""
_FRESH_SECONDS = subjects.SUBMIT.deadline - 2
"""After this, whoever sent a request is about to give up on it."""
Result: TypeAlias = Literal["created", "configured", "unchanged", "deleted", "absent"]
_Edit: TypeAlias = Callable[[Stored | None], tuple[Stored | None, Result]]


class PodApi:
    def __init__(self, bus: Bus, books: WorkloadStore, fleet: ClusterHealth, most_pods: int) -> None:
        self._bus, self._books, self._fleet, self._most_pods = bus, books, fleet, most_pods

    async def submit(self, request: m.Submit) -> m.Receipts:
        """An object is stored before its receipt is sent. Definitions go first, and pods keep their order."""
        now, receipts = time.time(), dict[int, m.Receipt]()
        stamp = request.stamp or _unstamped()
        definitions, pods = dict[int, tuple[m.Reference, Json]](), dict[int, tuple[m.Reference, Json]]()
        for number, submitted in enumerate(request.objects):
            if isinstance(checked := _checked(submitted), m.Receipt):
                receipts[number] = checked
            else:
                (pods if checked[0].kind == kinds.POD.name else definitions)[number] = checked
        receipts |= await self._submit_each(definitions, now, stamp)
        new = {n: each for n, each in pods.items() if (each[0].namespace, each[0].name) not in self._books.workloads}
        for number in list(new)[max(0, self._most_pods - len(self._books.workloads)) :]:
            problem = f"the hub holds {self._most_pods} pods, which is its --max-pods: delete some first"
            receipts[number] = m.Receipt(pods.pop(number)[0], "refused", problem)
            del new[number]
        _refuse_if_late(stamp)
        writes = [(_new(body, now + n * 1e-6), 0) for n, (_, body) in new.items()]
        for number, result in zip(new, await self._books.write_all(writes), strict=True):
            if isinstance(result, Unavailable):
                raise result
            if not isinstance(result, Conflict):
                receipts[number] = m.Receipt(pods.pop(number)[0], "created")
        receipts |= await self._submit_each(pods, now, stamp)
        return m.Receipts(tuple(receipts[n] for n in sorted(receipts)))

    async def delete(self, request: m.Delete) -> m.Receipts:
        """Deleting a pod deletes every copy of it."""

        def edit(old: Stored | None) -> tuple[Stored | None, Result]:
            if isinstance(old, Workload) and old.is_out:
                return replace(old, deleting=True), "deleted"
            return None, "deleted" if old else "absent"

        def edit_pod(old: Stored | None) -> tuple[Stored | None, Result]:
            if unheard := self._may_run(old):
                raise Rejected(
                    f"the hub is recovering, and {', '.join(unheard)} has yet to say whether it runs the pod"
                )
            return edit(old)

        def remove(reference: m.Reference) -> Awaitable[m.Receipt]:
            return self.change(reference, edit_pod if reference in pods else edit, stamp)

        books, stamp = self._books, request.stamp or _unstamped()
        patience = time.monotonic() + _RESTART_SECONDS
        while self._fleet.hub.awaits("pods") and time.monotonic() < patience:
            await asyncio.sleep(_RESTART_SECONDS / 30)
        await books.catch_up()
        pods = {each: (each.namespace, each.name) for each in request.objects if each.kind == kinds.POD.name}
        copies = {m.Reference(each.kind, *key): each for each in pods for key in books.copies.get(pods[each], ())}
        # Pods that wait go first, or they would take the room that the others leave.
        waiting = {each for each, key in pods.items() if (record := books.workloads.get(key)) and not record.cluster}
        namespaces = [each for each in request.objects if each.kind == kinds.NAMESPACE.name]
        receipts: dict[m.Reference, m.Receipt] = {}
        for turn in (set(copies), waiting, set(request.objects).difference(waiting, namespaces)):
            receipts |= {r.object: r for r in await asyncio.gather(*map(remove, turn))}
        receipts |= {pod: m.Receipt(pod, "deleted") for pod in copies.values()}
        for namespace in namespaces:
            receipts[namespace] = await self._delete_namespace(namespace, edit, stamp)
        return m.Receipts(tuple(receipts[reference] for reference in request.objects))

    def _may_run(self, record: Stored | None) -> list[str]:
        """The awaited clusters that may have a pod which is recorded as waiting, or not at all."""
        awaited = self._fleet.hub.awaits("pods")
        if not (awaited and isinstance(record, Workload)):
            return list(awaited)
        metadata = convert(record.pod, Object).metadata
        return [] if record.is_out else [name for name in awaited if allows(metadata, name, None)]

    async def _delete_namespace(self, reference: m.Reference, edit: _Edit, stamp: m.Stamp) -> m.Receipt:
        """Removes only the hub's copy. A cluster's namespace may hold anything, and is never deleted."""

        async def may_have(cluster: str) -> bool:
            with contextlib.suppress(Unavailable, Rejected):
                return (await self._bus.call(subjects.HAS_NAMESPACE, reference, cluster)).exists
            return True

        await self._books.catch_up()
        records = self._books.workloads.items()
        if count := sum(key[0] == reference.name and not each.deleting for key, each in records):
            remedy = f"moorline delete pods --all -n {reference.name}"
            return m.Receipt(reference, "refused", f"{count} submitted pod(s) are in it: run `{remedy}` first")
        receipt, clusters = await self.change(reference, edit, stamp), self._fleet.known()
        if homes := list(itertools.compress(clusters, await asyncio.gather(*map(may_have, clusters)))):
            problem = f"Moorline deletes no cluster's namespace, so it stays in {', '.join(homes)}: use kubectl there"
            return m.Receipt(reference, "kept", problem)
        return receipt

    async def pods(self, request: m.ListPods) -> m.PodPage:
        """The copies of one pod are on one page."""
        books = self._books
        await books.catch_up()
        known = itertools.chain(books.workloads, books.copies) if request.only is None else request.only
        later = {key for key in known if "@" not in key[1] and (request.after is None or key > request.after)}
        keys = heapq.nsmallest(_PAGE + 1, (key for key in later if key in books.workloads or key in books.copies))
        page = next(batches((list(map(self._entry, books.named(key))) for key in keys), _PAGE), ())
        return m.PodPage(tuple(itertools.chain(*page)), len(page) < len(keys), books.stamp())

    def _entry(self, workload: Workload) -> m.PodEntry:
        silent = workload.cluster is not None and not self._fleet.is_live(workload.cluster, time.monotonic())
        placement, labels = workload.placement, workload.pod["metadata"].get("labels", {})
        considered = bool(placement or (workload.verdict and workload.stage == "pending"))
        return m.PodEntry(report(workload, silent=silent), labels, placement.timings if placement else None, considered)

    async def _submit_each(
        self, objects: dict[int, tuple[m.Reference, Json]], now: float, stamp: m.Stamp
    ) -> dict[int, m.Receipt]:
        if not objects:
            return {}
        await self._books.catch_up()
        done = await asyncio.gather(
            *(self._submit(*each, now + number * 1e-6, stamp) for number, each in objects.items())
        )
        return dict(zip(objects, done, strict=True))

    async def _submit(self, reference: m.Reference, body: Json, now: float, stamp: m.Stamp) -> m.Receipt:
        def edit(old: Stored | None) -> tuple[Stored | None, Result]:
            if reference.kind != kinds.POD.name:
                return self._define(reference, body, old)
            if not isinstance(old, Workload):
                return _new(body, now), "created"
            if old.deleting:
                raise Rejected("it is still being deleted")
            if old.pod == body:
                return old, "unchanged"
            if old.recovered and old.id == identity(old.id, body):
                return replace(old, pod=body), "unchanged"
            if old.stage != "pending":
                raise Rejected(f"it is already in cluster {old.cluster} and cannot be changed: delete it first")
            return replace(old, id=identity(old.id, body), pod=body, verdict=None), "configured"

        return await self.change(reference, edit, stamp)

    def _define(self, reference: m.Reference, body: Json, old: Stored | None) -> tuple[Stored, Result]:
        new = Dependency(body)
        if (
            isinstance(old, Dependency)
            and reference.kind == kinds.CLAIM.name
            and old.body.get("spec") != body.get("spec")
        ):
            for user in self._books.users_of((reference.namespace, reference.name)):
                raise Rejected(f"pod {user.key[1]} holds it, so it cannot be changed: delete the pod first")
        return new, "created" if old is None else "unchanged" if old == new else "configured"

    async def change(self, reference: m.Reference, edit: _Edit, stamp: m.Stamp | None = None) -> m.Receipt:
        """Edits one record by compare-and-swap. With a stamp, it brings back nothing that was deleted since."""
        store, key = self._books.store, record_key(reference.kind, (reference.namespace, reference.name))
        entry = self._books.entry(key)
        for turn in range(_TRIES):
            try:
                entry = await store.get(key) if turn else entry
                new, result = edit(entry.value)
                if result == "absent" and not turn:  # no write would show that the mirror is wrong
                    entry = await store.get(key)
                    new, result = edit(entry.value)
                if stamp:
                    _refuse_if_late(stamp)
                    if new and entry.value is None and entry.revision > stamp.revision:
                        raise Rejected(
                            "it was deleted while this request was on its way: apply it again if you mean to"
                        )
                if new is None and entry.value:
                    await store.delete(key, entry.revision)
                elif new and new != entry.value:
                    self._books.note(await store.put(key, new, entry.revision))
                return m.Receipt(reference, result)
            except (Rejected, Unreadable) as error:
                return m.Receipt(reference, "refused", str(error))
            except Conflict:
                continue
        raise Unavailable(f"{reference.kind} {reference.name} keeps changing")


def _unstamped() -> m.Stamp:
    """For a request of which only the time of its arrival is known."""
    return m.Stamp(sys.maxsize, time.time())


def _refuse_if_late(stamp: m.Stamp) -> None:
    if (age := time.time() - stamp.time) > _FRESH_SECONDS:
        raise Unavailable(f"the request is {age:.0f} s old by the hub's clocks, so the rest of it was dropped")


def _new(pod: Json, now: float) -> Workload:
    return Workload(identity(secrets.token_hex(8), pod), pod, now)


def _checked(submitted: Json) -> tuple[m.Reference, Json] | m.Receipt:
    reference = m.Reference(str(submitted.get("kind")), "", "")
    try:
        submitted = without_nulls(submitted) if b"null" in encode(submitted) else submitted
        reference = m.Reference(reference.kind, *convert(submitted, Object).key)
        return reference, _cleaned(submitted)
    except (ValueError, msgspec.ValidationError) as error:
        return m.Receipt(reference, "refused", str(error))


def _cleaned(submitted: Json) -> Json:
    """Checked, and without what only a cluster may set. Raises ValueError."""
    kind = {kinds.POD.name: kinds.POD, **DEFINED_KINDS}.get(str(submitted.get("kind")))
    if kind is None:
        raise ValueError("the hub does not take this kind")
    value = convert(submitted, kind.type)
    check_name(value.name)
    if kind.namespaced != bool(value.namespace and check_name(value.namespace, dots=False)):
        raise ValueError("it needs a namespace" if kind.namespaced else "it cannot have a namespace")
    if kind is kinds.POD and submitted["spec"].get("nodeName"):
        raise ValueError("it names its node, so there is nothing to decide")
    ours = (
        names.WORKLOAD,
        names.MADE_FOR,
        names.FENCE,
        names.INTERFACES,
        names.NETWORK_STATUS,
        names.OLDER_NETWORK_STATUS,
        "kubectl.kubernetes.io/last-applied-configuration",
    )
    annotations = {key: text for key, text in value.metadata.annotations.items() if key not in ours}
    finalizers = [
        each for each in value.metadata.finalizers if kind is kinds.POD and each != names.UNRECORDED_FINALIZER
    ]
    metadata = {"name": value.name, "namespace": value.namespace, "labels": value.metadata.labels}
    metadata |= {"annotations": annotations, "finalizers": finalizers}
    body = kind.body(
        {"metadata": {key: item for key, item in metadata.items() if item}, "spec": submitted.get("spec", {})}
    )
    if (size := len(encode(body))) > MAX_OBJECT_BYTES:
        raise ValueError(f"it has {size} bytes, and the most is {MAX_OBJECT_BYTES}")
    return body
