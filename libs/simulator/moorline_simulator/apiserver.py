"""A simulated API server: versions, preconditions, finalizers, graceful deletion, binding and watches.

Its admission only sets a pod's priority, and every namespace exists. Its server-side apply knows one manager, and so
replaces all but an object's status.
Of the controllers it has only those that take an ended pod's claims from it, and that keep ephemeral volumes' claims.
Stored objects are never changed in place.
"""

import asyncio
import heapq
import itertools
import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

from moorline_common.bus.batching import batches
from moorline_common.messages import ApiCall, ApiResult
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import yield_to_others
from moorline_kube.client import CONFLICT, EXPIRED, FIELD_MANAGER, INVALID, NOT_FOUND, ApiError
from moorline_model import kinds, names
from moorline_model.applications.objects import WORKLOAD_KINDS
from moorline_model.codec import Json, convert, plain
from moorline_model.k8s.disruption import PriorityClass, with_priority
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod, PodSpec
from moorline_simulator.journal import Journal

_HISTORY = 20_000
_HISTORY_SECONDS = 75.0
"""How far behind a watcher may fall before it must list again."""
_MOST_EVENTS = 1000
_PAGE = 500
_SAMPLED = 5
_BEHIND = 16
_WITH_GENERATION = {*WORKLOAD_KINDS, "ReplicaSet"}
_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation", "finalizers", "deletionTimestamp")
_APPLIED = {"managedFields": [{"manager": FIELD_MANAGER, "operation": "Apply"}]}
_LONGEST_WAIT = 2.0
"""Of a watch over NATS, whose request has a deadline."""

_Write = tuple[int, Json, bool, float]
"""Version, object, whether that deleted it, and when."""


class SimulatedApi:
    def __init__(
        self, journal: Journal | None = None, contents: Iterable[Json] = (), clock: Clock | None = None
    ) -> None:
        """`contents` fills a cluster that the journal does not hold yet, statuses included."""
        self._clock = clock or Clock()
        self._objects: dict[str, dict[Key, Json]] = defaultdict(dict)
        self._history: dict[str, deque[_Write]] = defaultdict(deque)
        self._waiting: dict[str, set[asyncio.Event]] = defaultdict(set)
        self._version = 0
        self._journal = None
        for value, deleted in journal.read() if journal else ():
            self._version = max(self._version, int(value["metadata"]["resourceVersion"]))
            self._objects[value["kind"]][_key(value)] = value
            if deleted:
                del self._objects[value["kind"]][_key(value)]
        self._version += 1
        self._oldest: dict[str, int] = defaultdict(itertools.repeat(self._version).__next__)
        if not self._objects:
            for value in (kinds.NAMESPACE.body({"metadata": {"name": "kube-system"}}), *contents):
                self._store(value | {"metadata": {"uid": str(uuid.uuid4())} | value["metadata"]})
        if journal:
            self._compact(journal)
        self._journal = journal

    async def __call__(self, call: ApiCall, *, paged: bool = True) -> ApiResult:
        """`paged` keeps each result small enough for the bus."""
        await yield_to_others()  # like a real server, it lets others run between two calls
        if self._journal and self._journal.is_overgrown:
            self._compact(self._journal)
        try:
            if call.verb == "watch":
                return await self._watch(call.kind, int(call.body["after"]), paged, call.body.get("wait", True))
            if call.verb == "list":
                return self._list(call.kind, call.key, call.body.get("node", ""), paged)
            if call.verb == "contents":
                inside = ([one for key, one in own.items() if key[0] == call.key[0]] for own in self._objects.values())
                return ApiResult(objects=tuple(value for values in inside for value in values[:_SAMPLED]))
            result = ApiResult(objects=(self._create(call.body) if call.verb == "create" else self._act(call),))
        except ApiError as error:
            return ApiResult(error.status, str(error))
        if self._journal:
            await self._journal.sync()
        return result

    def _compact(self, journal: Journal) -> None:
        """One object takes the newest version first, so that versions go on rising after a restart."""
        self._store(self._objects[kinds.NAMESPACE.name]["", "kube-system"])
        journal.rewrite(value for objects in self._objects.values() for value in objects.values())

    def _list(self, kind: str, after: Key, node: str, paged: bool) -> ApiResult:
        objects = self._objects[kind]
        wanted = (key for key in objects if key > after and (not node or objects[key]["spec"].get("nodeName") == node))
        if not paged:
            return ApiResult(objects=tuple(objects[key] for key in sorted(wanted)), version=str(self._version))
        keys = heapq.nsmallest(_PAGE + 1, wanted)
        page = next(batches((self._objects[kind][key] for key in keys), _PAGE), ())
        return ApiResult(objects=page, version=str(self._version), more=len(page) < len(keys))

    async def _watch(self, kind: str, after: int, paged: bool, waits: bool) -> ApiResult:
        history = self._history[kind]
        if waits and self._oldest[kind] <= after <= self._version and not (history and history[-1][0] > after):
            self._waiting[kind].add(changed := asyncio.Event())
            try:
                await self._clock.wait_for(changed, _LONGEST_WAIT if paged else None)
            finally:
                self._waiting[kind].discard(changed)
        if not self._oldest[kind] <= after <= self._version:
            raise ApiError(EXPIRED, f"too old resource version: {after}")
        news = list(itertools.takewhile(lambda event: event[0] > after, reversed(history)))[::-1]
        page = next(batches(_latest(news), _PAGE), ()) if paged else news
        return ApiResult(objects=tuple(event[1] for event in page), deleted=tuple(event[2] for event in page))

    def _create(self, body: Json) -> Json:
        kind, key = body["kind"], _key(body)
        if key in self._objects[kind]:
            raise ApiError(CONFLICT, f'{_plural(kind)} "{key[1]}" already exists')
        value = body | {
            "metadata": body["metadata"] | {"uid": str(uuid.uuid4()), "creationTimestamp": self._clock.timestamp()}
        }
        if kind in _WITH_GENERATION:
            value["metadata"]["generation"] = 1
        if kind != kinds.NODE.name:
            value["status"] = {"phase": "Pending"} if kind == kinds.POD.name else {}
        if kind == kinds.POD.name and (self._objects[kinds.PRIORITY_CLASS.name] or "priorityClassName" in body["spec"]):
            value["spec"] = self._with_priority(body["spec"])
        if kind == kinds.EVENT.name and len(self._objects[kind]) >= _MOST_EVENTS:
            self._store(next(iter(self._objects[kind].values())), deleted=True)
        value = self._store(value)
        if kind == kinds.POD.name and "volumes" in value["spec"]:
            self._make_ephemeral_claims(value)
        return value

    def _with_priority(self, spec: Json) -> Json:
        classes = (convert(body, PriorityClass) for body in self._objects[kinds.PRIORITY_CLASS.name].values())
        admitted = with_priority(convert(spec, PodSpec), classes)
        return (
            spec | {"priority": admitted.priority, "preemptionPolicy": admitted.preemption_policy} if admitted else spec
        )

    def _act(self, call: ApiCall) -> Json:
        old = self._objects[call.kind].get(call.key)
        if old is None and call.verb == "apply":
            if "uid" in call.body["metadata"]:
                raise ApiError(CONFLICT, "uid mismatch: no existing object was found")
            return self._create(call.body | {"metadata": call.body["metadata"] | _APPLIED})
        if old is None:
            raise ApiError(NOT_FOUND, f'{_plural(call.kind)} "{call.key[1]}" not found')
        expected = call.body.get("preconditions" if call.verb == "delete" else "metadata", {})
        for field in ("uid", "resourceVersion"):
            if expected.get(field, old["metadata"][field]) != old["metadata"][field]:
                raise ApiError(CONFLICT, f"the object has been modified: its {field} differs")
        match call.verb:
            case "update":
                return self._replace(old, _merged(old, {k: v for k, v in call.body.items() if k != "status"}))
            case "apply":
                kept = {key: value for key, value in old["metadata"].items() if key in _SET_BY_SERVER}
                metadata = call.body["metadata"] | kept | _APPLIED
                return self._replace(old, call.body | {"metadata": metadata, "status": old.get("status", {})})
            case "update-status":
                return self._replace(old, _merged(old, {"status": call.body.get("status", {})}))
            case "bind":
                if old["spec"].get("nodeName") or "deletionTimestamp" in old["metadata"]:
                    raise ApiError(CONFLICT, f"pod {call.key[1]} is already assigned to a node, or is being deleted")
                scheduled = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
                marks = {"annotations": call.body["metadata"].get("annotations", {})}
                patch = {"metadata": marks, "spec": {"nodeName": call.body["target"]["name"]}, "status": scheduled}
                return self._store(_merged(old, patch))
            case "delete":
                running = call.kind == kinds.POD.name and old["spec"].get("nodeName")
                running = running and old.get("status", {}).get("phase") not in ("Succeeded", "Failed")
                grace = call.body.get("gracePeriodSeconds", 30) if running else 0
                since = old["metadata"].get("deletionTimestamp", self._clock.timestamp())
                marks = {"deletionTimestamp": since, "deletionGracePeriodSeconds": grace}
                return self._replace(old, _merged(old, {"metadata": marks}))
        return old

    def _replace(self, old: Json, new: Json) -> Json:
        if new == old:
            return old
        for problem in _claim_problems(old, new) if new["kind"] == kinds.CLAIM.name else ():
            raise ApiError(INVALID, problem)
        if "generation" in old["metadata"] and new.get("spec") != old.get("spec"):
            new = new | {"metadata": new["metadata"] | {"generation": old["metadata"]["generation"] + 1}}
        metadata = new["metadata"]
        return self._store(
            new, deleted=metadata.get("deletionGracePeriodSeconds") == 0 and not metadata.get("finalizers")
        )

    def _store(self, value: Json, *, deleted: bool = False) -> Json:
        self._version += 1
        kind, key = value["kind"], _key(value)
        value = value | {"metadata": value["metadata"] | {"resourceVersion": str(self._version)}}
        if self._journal:
            self._journal.append(value, deleted=deleted)
        objects, history = self._objects[kind], self._history[kind]
        objects[key] = value
        if deleted:
            del objects[key]
        history.append((self._version, value, deleted, now := self._clock.monotonic()))
        while len(history) > _HISTORY or now - history[0][3] > _HISTORY_SECONDS:
            self._oldest[kind] = history.popleft()[0]
        for changed in self._waiting[kind]:
            changed.set()
        if kind == kinds.POD.name and (deleted or value.get("status", {}).get("phase") in ("Succeeded", "Failed")):
            self._unreserve(convert(value, Pod))
        if kind == kinds.POD.name and deleted and "volumes" in value["spec"]:
            self._delete_ephemeral_claims(value)
        return value

    def _make_ephemeral_claims(self, pod: Json) -> None:
        metadata = pod["metadata"]
        owner = {
            "apiVersion": "v1",
            "kind": "Pod",
            "name": metadata["name"],
            "uid": metadata["uid"],
            "controller": True,
        }
        for (namespace, name), template in _ephemeral_claims(pod):
            if (namespace, name) not in self._objects[kinds.VOLUME_CLAIM.name]:
                marks = {"namespace": namespace, "name": name, "ownerReferences": [owner]}
                self._create(kinds.VOLUME_CLAIM.body({"metadata": marks, "spec": template.get("spec", {})}))

    def _delete_ephemeral_claims(self, pod: Json) -> None:
        for key, _ in _ephemeral_claims(pod):
            if (claim := self._objects[kinds.VOLUME_CLAIM.name].get(key)) and "ownerReferences" in claim["metadata"]:
                self._store(claim, deleted=True)

    def _unreserve(self, pod: Pod) -> None:
        for name in pod.claim_names:
            claim = self._objects[kinds.CLAIM.name].get((pod.namespace, name), {})
            before = claim.get("status", {}).get("reservedFor", [])
            after = [consumer for consumer in before if consumer["uid"] != pod.uid]
            if after != before:
                patch: Json = {"status": {"reservedFor": after or None}}
                finalizers = claim["metadata"].get("finalizers", [])
                if not after and names.KUBERNETES_FINALIZER in finalizers:
                    kept = [finalizer for finalizer in finalizers if finalizer != names.KUBERNETES_FINALIZER]
                    patch = {"status": None, "metadata": {"finalizers": kept}}
                self._replace(claim, _merged(claim, patch))


def _ephemeral_claims(pod: Json) -> Iterator[tuple[Key, Json]]:
    namespace, name = _key(pod)
    for volume in pod["spec"]["volumes"]:
        if "ephemeral" in volume:
            yield (namespace, f"{name}-{volume['name']}"), volume["ephemeral"].get("volumeClaimTemplate", {})


def _latest(news: list[_Write]) -> Iterator[_Write]:
    """A watcher that has fallen behind is spared the versions that later ones replace."""
    last = {value["metadata"]["uid"]: version for version, value, _, _ in news} if len(news) > _BEHIND else {}
    return (event for event in news if last.get(event[1]["metadata"]["uid"], event[0]) == event[0])


def _plural(kind: str) -> str:
    return kinds.BY_NAME[kind].plural if kind in kinds.BY_NAME else f"{kind.lower()}s"


def _key(value: Json) -> Key:
    return value["metadata"].get("namespace", ""), value["metadata"]["name"]


def _merged(old: Any, patch: Json) -> Json:
    """RFC 7386."""
    result = dict(old) if isinstance(old, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merged(result.get(key), value) if type(value) is dict else value
    return result


def _claim_problems(old: Json, new: Json) -> Iterator[str]:
    before, after = old.get("status", {}), new.get("status", {})
    if (
        before.get("allocation")
        and (now := after.get("allocation"))
        and now is not before["allocation"]
        and plain(now) != plain(before["allocation"])
    ):
        yield "status.allocation: field is immutable"
    if after.get("reservedFor") and not after.get("allocation"):
        yield "status.reservedFor: may not be specified when `allocated` is not set"
    if "deletionTimestamp" in old["metadata"] and len(after.get("reservedFor", ())) > len(
        before.get("reservedFor", ())
    ):
        yield "status.reservedFor: new entries may not be added while the claim is being deleted"
