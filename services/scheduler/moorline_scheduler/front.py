"""What users ask of the hub: submit, delete and list. Any scheduler answers, whoever owns the pods."""

import asyncio
import heapq
import secrets
import time
from collections.abc import Callable
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.bus import batches
from moorline_common.errors import Rejected, Unavailable
from moorline_common.registry import Registry
from moorline_common.store import Conflict
from moorline_model import kinds, names
from moorline_model.bundles import MAX_OBJECT_BYTES
from moorline_model.codec import Json, convert, encode, without_nulls
from moorline_model.meta import Object, check_name
from moorline_scheduler.books import DEFINED_KINDS, Books, record_key
from moorline_scheduler.fleet import Fleet
from moorline_scheduler.workloads import Definition, Stored, Workload, after, identity, report

_PAGE = 1000
_TRIES = 10
_Result: TypeAlias = Literal["created", "configured", "unchanged", "deleted", "absent"]
_Edit: TypeAlias = Callable[[Stored | None], tuple[Stored | None, _Result]]


class Front:
    def __init__(self, books: Books, fleet: Fleet, registry: Registry, most_pods: int) -> None:
        self._books, self._fleet, self._registry, self._most_pods = books, fleet, registry, most_pods

    async def submit(self, request: m.Submit) -> m.Receipts:
        """An object is stored before its receipt is sent. Definitions go first, and pods keep their order."""
        now, receipts = time.time(), dict[int, m.Receipt]()
        definitions, pods = dict[int, tuple[m.Reference, Json]](), dict[int, tuple[m.Reference, Json]]()
        for number, submitted in enumerate(request.objects):
            if isinstance(checked := _checked(submitted), m.Receipt):
                receipts[number] = checked
            else:
                (pods if checked[0].kind == kinds.POD.name else definitions)[number] = checked
        receipts |= await self._submit_each(definitions, now)
        new = {n: each for n, each in pods.items() if (each[0].namespace, each[0].name) not in self._books.workloads}
        for number in list(new)[max(0, self._most_pods - len(self._books.workloads)) :]:
            problem = f"the hub holds {self._most_pods} pods, which is its --max-pods: delete some first"
            receipts[number] = m.Receipt(pods.pop(number)[0], "refused", problem)
            del new[number]
        writes = [(_new(body, now + n * 1e-6), 0) for n, (_, body) in new.items()]
        for number, result in zip(new, await self._books.write_all(writes), strict=True):
            if isinstance(result, Unavailable):
                raise result
            if not isinstance(result, Conflict):
                receipts[number] = m.Receipt(pods.pop(number)[0], "created")
        receipts |= await self._submit_each(pods, now)
        return m.Receipts(tuple(receipts[n] for n in sorted(receipts)))

    async def delete(self, request: m.Delete) -> m.Receipts:
        def edit(old: Stored | None) -> tuple[Stored | None, _Result]:
            if isinstance(old, Workload) and old.stage in ("committing", "placed"):
                return replace(old, deleting=True), "deleted"
            return None, "deleted" if old else "absent"

        await self._books.catch_up()
        # Pods that wait go first, or they would take the room that the others leave.
        waiting = [
            r for r in request.objects if (w := self._books.workloads.get((r.namespace, r.name))) and not w.cluster
        ]
        receipts: dict[m.Reference, m.Receipt] = {}
        for turn in (set(waiting), set(request.objects) - set(waiting)):
            receipts |= {r.object: r for r in await asyncio.gather(*(self._change(each, edit) for each in turn))}
        return m.Receipts(tuple(receipts[reference] for reference in request.objects))

    async def pods(self, request: m.ListPods) -> m.PodPage:
        await self._books.catch_up()
        workloads = self._books.workloads
        known = workloads if request.only is None else {key for key in request.only if key in workloads}
        keys = heapq.nsmallest(_PAGE + 1, (key for key in known if request.after is None or key > request.after))
        page = next(batches((self._entry(workloads[key]) for key in keys), _PAGE), ())
        return m.PodPage(page, more=len(page) < len(keys))

    async def clusters(self, _: m.Empty) -> m.Clusters:
        self._fleet.know(await self._registry.names(), time.monotonic())
        return m.Clusters(tuple(self._fleet.reports(time.monotonic())))

    async def retire(self, request: m.Retire) -> m.Receipts:
        """The operator's word that the cluster runs nothing any more, taken as its answer about each of its pods."""

        def edit(old: Stored | None) -> tuple[Stored | None, _Result]:
            if not isinstance(old, Workload) or old.cluster != request.cluster:
                return old, "unchanged"
            return after(old, m.Refused()), "configured"

        if self._fleet.is_live(request.cluster, time.monotonic()):
            raise Rejected(f"cluster {request.cluster} is still answering: stop its agent first")
        await self._books.catch_up()
        there = [
            key
            for key, each in self._books.workloads.items()
            if each.cluster == request.cluster and each.stage != "ended"
        ]
        for keys in batches(there, 500):
            await asyncio.gather(*(self._change(m.Reference(kinds.POD.name, *key), edit) for key in keys))
        await self._registry.remove(request.cluster)
        note = f"it had {len(there)} pod(s)"
        return m.Receipts((m.Receipt(m.Reference(kinds.CLUSTER.name, "", request.cluster), "deleted", note),))

    def _entry(self, workload: Workload) -> m.PodEntry:
        silent = workload.cluster is not None and not self._fleet.is_live(workload.cluster, time.monotonic())
        placement, labels = workload.placement, workload.pod["metadata"].get("labels", {})
        considered = bool(placement or (workload.verdict and workload.stage == "pending"))
        return m.PodEntry(report(workload, silent=silent), labels, placement.timings if placement else None, considered)

    async def _submit_each(self, objects: dict[int, tuple[m.Reference, Json]], now: float) -> dict[int, m.Receipt]:
        if not objects:
            return {}
        await self._books.catch_up()
        done = await asyncio.gather(*(self._submit(*each, now + number * 1e-6) for number, each in objects.items()))
        return dict(zip(objects, done, strict=True))

    async def _submit(self, reference: m.Reference, body: Json, now: float) -> m.Receipt:
        def edit(old: Stored | None) -> tuple[Stored | None, _Result]:
            if reference.kind != kinds.POD.name:
                return self._define(reference, body, old)
            if not isinstance(old, Workload):
                return _new(body, now), "created"
            if old.deleting:
                raise Rejected("it is still being deleted")
            if old.pod == body:
                return old, "unchanged"
            if old.recovered and old.id == identity(old.id, body):
                return replace(old, pod=body, recovered=False), "unchanged"
            if old.stage != "pending":
                raise Rejected(f"it is already in cluster {old.cluster} and cannot be changed: delete it first")
            return replace(old, id=identity(old.id, body), pod=body, verdict=None), "configured"

        return await self._change(reference, edit)

    def _define(self, reference: m.Reference, body: Json, old: Stored | None) -> tuple[Stored, _Result]:
        new = Definition(body)
        if (
            isinstance(old, Definition)
            and reference.kind == kinds.CLAIM.name
            and old.body.get("spec") != body.get("spec")
        ):
            for user in self._books.users_of((reference.namespace, reference.name)):
                raise Rejected(f"pod {user.key[1]} holds it, so it cannot be changed: delete the pod first")
        return new, "created" if old is None else "unchanged" if old == new else "configured"

    async def _change(self, reference: m.Reference, edit: _Edit) -> m.Receipt:
        store, key = self._books.store, record_key(reference.kind, (reference.namespace, reference.name))
        entry = self._books.entry(key)
        for turn in range(_TRIES):
            try:
                new, result = edit(entry.value)
                if result == "absent" and not turn:  # no write would show that the mirror is wrong
                    entry = await store.get(key)
                    new, result = edit(entry.value)
                if new is None and entry.value:
                    await store.delete(key, entry.revision)
                elif new and new != entry.value:
                    self._books.note(await store.put(key, new, entry.revision))
                return m.Receipt(reference, result)
            except Rejected as error:
                return m.Receipt(reference, "refused", str(error))
            except Conflict:
                entry = await store.get(key)
        raise Unavailable(f"{reference.kind} {reference.name} keeps changing")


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
