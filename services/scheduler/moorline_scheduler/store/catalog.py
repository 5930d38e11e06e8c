"""The applied objects in memory, indexed by what placement and delivery ask about them."""

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorline_model import names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, named_by_pod, named_in
from moorline_model.applications.records import Applied, Version
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import Json, convert, decode, encode
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.nested import dig
from moorline_model.network.segments import FixedUse
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduling.fleet.ties import PodClass, Ties

_HOLD_DATA = (objects.CONFIG_MAP, objects.SECRET)


class BarePod(NamedTuple):
    """What a bare pod means for other objects. Equal pods share one."""

    pod_class: PodClass
    names: frozenset[Reference]
    subjects: frozenset[Hashable]


def bare_pod(workload: Workload) -> BarePod:
    metadata = workload.pod["metadata"]
    networks = dig(metadata, "annotations", names.MULTUS_NETWORKS) or ""
    known = {"namespace": metadata["namespace"], "labels": metadata.get("labels", {})}
    return _bare_pod(
        encode({"metadata": known | {"annotations": {names.MULTUS_NETWORKS: networks}}, "spec": workload.pod["spec"]})
    )


@functools.lru_cache(maxsize=4096)
def _bare_pod(encoded: bytes) -> BarePod:
    body = decode(encoded, Json)
    is_known = "containers" in body["spec"]  # a pod that was found in a cluster has only its labels and claims
    entries = [{"name": ""} | entry for entry in body["spec"].get("resourceClaims") or ()]
    pod = convert(body | {"spec": {"containers": [{"name": ""}]} | body["spec"] | {"resourceClaims": entries}}, Pod)
    pod_class = PodClass(pod)
    named = frozenset(one for one in named_by_pod(body, pod.namespace) if one.kind not in objects.CLAIM_SOURCES)
    subjects = {*_presence_of(pod, pod_class.application, is_member=True), *named}
    return BarePod(pod_class, named, frozenset(subjects if is_known else {*subjects, ("unknown", pod.namespace)}))


class Catalog:
    def __init__(self) -> None:
        self.records: dict[Reference, Applied] = {}
        self.ties = Ties()
        self._specs: dict[Reference, tuple[WorkloadSpec, WorkloadSpec | None]] = {}
        """Each workload's latest and previous version."""
        self._index: dict[Hashable, set[Reference]] = {}
        self._presence: dict[Hashable, Counter[str]] = {}
        """From a namespace, an application, a label or a named object to the clusters whose pods have it."""
        self._pods: dict[Key, tuple[tuple[str, str, bool], BarePod]] = {}
        self._unanswered: set[Key] = set()
        self._listeners: list[Callable[[Reference, Applied | None], None]] = []
        self._presence_listeners: list[Callable[[str], None]] = []

    def on_change(self, listener: Callable[[Reference, Applied | None], None]) -> None:
        """Has the listener called for each object now, and with the record before each change from now on."""
        self._listeners.append(listener)
        for reference in self.records:
            listener(reference, None)

    def on_presence(self, listener: Callable[[str], None]) -> None:
        """Has the listener called with each namespace whose supporting objects may now be needed elsewhere."""
        self._presence_listeners.append(listener)

    def copy(self) -> "Catalog":
        other = Catalog()
        other._specs = dict(self._specs)
        for reference, record in self.records.items():
            other.records[reference] = record
            other._count(reference, record, +1)
        for (_, cluster, _), pod in self._pods.values():
            other._count_pod(pod, cluster, +1)
        return other

    # Reading

    def spec(self, workload: Reference) -> WorkloadSpec:
        return self._specs[workload][0]

    def previous_spec(self, workload: Reference) -> WorkloadSpec | None:
        return self._specs[workload][1]

    def workloads(self) -> Iterable[Reference]:
        return self._specs.keys()

    def present(self, reference: Reference) -> Applied | None:
        """Returns the object's record, unless it has none or is being deleted."""
        record = self.records.get(reference)
        return record if record and not record.deleting else None

    def in_cluster(self, cluster: str) -> set[Reference]:
        return self._index.get(("cluster", cluster), set())

    def supports_in(self, namespace: str) -> set[Reference]:
        """Returns the objects that are no workloads. A Namespace is in itself."""
        return self._index.get(("supports", namespace), set())

    def has_budget(self, namespace: str) -> bool:
        return ("budgets", namespace) in self._index

    def workloads_in(self, namespace: str) -> set[Reference]:
        return self._index.get(("workloads", namespace), set())

    def batch_of(self, workload: Reference) -> set[Reference]:
        """Returns the workloads of its application that were created by the same request."""
        return self._index[_batch(self.spec(workload), self.records[workload])]

    def users_of(self, named: Reference) -> set[Reference]:
        return self._index.get(named, set())

    def templates_of(self, definition: Reference) -> set[Reference]:
        """Returns the claim templates that `apply` has made from a NetworkAttachmentDefinition."""
        return self._index.get(("made from", "/".join(definition.key)), set())

    def clusters_with(self, subject: Hashable) -> set[str]:
        return set(self._presence.get(subject, ()))

    def unanswered_in(self, cluster: str) -> list[PodClass]:
        """Returns a class for each bare pod that has the cluster as its target, and may yet be taken back."""
        pods = map(self._pods.__getitem__, self._unanswered)
        return [pod.pod_class for (_, target, _), pod in pods if target == cluster]

    def holders_of(self, use: FixedUse) -> Iterator[tuple[Reference, str]]:
        """Yields each workload that may hold the address or MAC on the same segment, with its cluster."""
        for reference in self._index.get(("fixed", use.value), ()):
            record = self.records[reference]
            if record.traits and any(map(use.clashes, record.traits.fixed)):
                yield from ((reference, cluster) for cluster, share in record.shares.items() if not share.is_abandoned)

    def with_what_they_name(self, named: Iterable[Reference]) -> dict[Reference, Applied]:
        """Returns those of the objects that were applied, and those that these name in turn."""
        found = {reference: record for reference in named if (record := self.present(reference))}
        further = {other for record in found.values() for other in _named_by_support(record)}
        return found | {reference: record for reference in further if (record := self.present(reference))}

    # Writing

    def put(self, reference: Reference, record: Applied | None) -> None:
        old = self.records.pop(reference, None)
        if old:
            self._count(reference, old, -1)
        specs = self._specs.pop(reference, ())
        if record:
            self.records[reference] = record
            if reference.kind in objects.WORKLOAD_KINDS:
                previous = _parsed(record.previous, specs) if record.previous else None
                self._specs[reference] = _parsed(record, specs), previous
            self._count(reference, record, +1)
        for listener in self._listeners:
            listener(reference, old)

    def put_pod(self, key: Key, workload: Workload | None) -> None:
        """Counts a bare pod in the cluster that has it, or may have."""
        is_unanswered = workload and workload.stage == "committing" and not workload.is_nominated
        (self._unanswered.add if is_unanswered else self._unanswered.discard)(key)
        new = (
            (workload.id, workload.cluster or "", "containers" in workload.pod["spec"])
            if workload and workload.is_dispatched
            else None
        )
        old, pod = self._pods.get(key, (None, None))
        if new == old:
            return
        if old and pod:
            self._count_pod(pod, old[1], -1)
            del self._pods[key]
        if new and workload:
            self._pods[key] = new, bare_pod(workload)
            self._count_pod(self._pods[key][1], new[1], +1)

    def _count_pod(self, pod: BarePod, cluster: str, sign: int) -> None:
        self.ties.count_pod(pod.pod_class, cluster, sign)
        self._count_presence(pod.subjects, [cluster], sign, pod.pod_class.namespace)

    def _count(self, reference: Reference, record: Applied, sign: int) -> None:
        """Adds the record to every index if `sign` is 1, and removes it if that is -1."""
        subjects: set[Hashable] = {("cluster", cluster) for cluster in record.shares}
        if reference.kind in objects.WORKLOAD_KINDS:
            subjects |= self._count_workload(reference, record, sign)
        else:
            subjects |= {("supports", reference.home), *_named_by_support(record)}
        if reference.kind == objects.TEMPLATE and (
            definition := dig(record.body, "metadata", "annotations", names.MADE_FROM)
        ):
            subjects.add(("made from", definition))
        if reference.kind == objects.BUDGET:
            subjects.add(("budgets", reference.namespace))
        if reference.kind == objects.SERVICE and sign > 0 and not record.deleting:
            self.ties.put_service(reference.key, labels_of(record), dig(record.body, "spec", "selector") or {})
        elif reference.kind == objects.SERVICE:
            self.ties.remove_service(reference.key)
        for subject in subjects:
            members = self._index.setdefault(subject, set())
            (members.add if sign > 0 else members.remove)(reference)
            if not members:
                del self._index[subject]

    def _count_workload(self, reference: Reference, record: Applied, sign: int) -> set[Hashable]:
        """Returns the subjects under which the workload is indexed."""
        latest, previous = self._specs[reference]
        is_over = any(share.ended for share in record.shares.values() if share.is_wanted)
        if sign > 0 and not record.deleting and not is_over:
            self.ties.put_workload(latest, record.targets)
        else:
            self.ties.remove_workload(reference)
        subjects: set[Hashable] = set()
        for spec in filter(None, (latest, previous)):
            subjects.update(
                _presence_of(spec.pod, spec.application, is_member=spec.placement in (None, "together")), spec.names
            )
        subjects.update(("outgoing", named) for named in (previous.names - latest.names if previous else ()))
        sent = [
            cluster for cluster, share in record.shares.items() if share.phase != "waiting" and not share.is_abandoned
        ]
        self._count_presence(subjects, sent, sign, reference.namespace)
        fixed = (("fixed", use.value) for use in (record.traits.fixed if record.traits else ()))
        return {("workloads", reference.namespace), _batch(latest, record), *latest.names, *fixed}

    def _count_presence(self, subjects: Iterable[Hashable], clusters: list[str], sign: int, namespace: str) -> None:
        changed = set()
        for subject in subjects if clusters else ():
            if (counts := self._presence.get(subject)) is None:
                counts = self._presence[subject] = Counter()
            for cluster in clusters:
                counts[cluster] += sign
                if counts[cluster] == max(sign, 0):
                    changed.add(subject.home if isinstance(subject, Reference) else namespace)
                if not counts[cluster]:
                    del counts[cluster]
            if not counts:
                del self._presence[subject]
        for listener in self._presence_listeners:
            for name in changed:
                listener(name)


def labels_of(version: Version) -> Mapping[str, str]:
    labels: Mapping[str, str] = version.body["metadata"].get("labels", {})
    return labels


def _presence_of(pod: Pod, application: str, *, is_member: bool) -> Iterator[Hashable]:
    namespace = pod.namespace
    yield from (("namespace", namespace), ("application", namespace, application), ("application", "", application))
    yield from (("label", namespace, *label) for label in pod.metadata.labels.items())
    if is_member:
        yield "member", namespace, application


def _batch(spec: WorkloadSpec, record: Applied) -> Hashable:
    return "batch", spec.reference.namespace, spec.application, record.created


def _parsed(version: Version, known: Iterable[WorkloadSpec | None]) -> WorkloadSpec:
    same = (spec for spec in known if spec and (spec.body, spec.translated) == (version.body, version.translated))
    return next(same, None) or WorkloadSpec(version.body, version.translated)


def _named_by_support(record: Applied) -> set[Reference]:
    """Returns the Secrets and classes that a supporting object names, as a ServiceAccount or an Ingress does."""
    reference = record.reference
    if reference.kind in _HOLD_DATA or not reference.namespace:
        return set()
    named = named_in(record.body, reference.namespace)
    return {other for other in named if other.kind == objects.SECRET or not other.namespace}
