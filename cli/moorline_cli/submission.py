"""Sorts what was read from files into the objects that the hub takes, and those that it does not."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from moorline_common import messages as m
from moorline_manifests.admission import with_class
from moorline_manifests.contents import Item, Manifests
from moorline_manifests.fleets import is_local
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import BUILT_IN_KINDS, application_of, kind_id, reference_of
from moorline_model.codec import Json
from moorline_model.nested import dig

IPAM_KINDS = (kinds.SUBNET, kinds.VLAN_POOL)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_PRIORITY_CLASS = kind_id(kinds.PRIORITY_CLASS.api_version, kinds.PRIORITY_CLASS.name)


class Outgoing(NamedTuple):
    """An object for the schedulers."""

    body: Json
    document: Document

    @property
    def reference(self) -> m.Reference:
        return reference_of(self.body)

    @property
    def application(self) -> tuple[str, str]:
        return self.reference.namespace, application_of(dig(self.body, "metadata", "labels") or {})


class Submission(NamedTuple):
    supports: list[Outgoing]
    workloads: list[Outgoing]
    pods: list[Outgoing]
    unknown: list[Document]
    """Of the kinds that the hub does not take."""
    described: Counter[str]
    """By kind, the objects that describe a cluster for `plan` or `up`, and that only a cluster can provide."""

    @property
    def outgoing(self) -> list[Outgoing]:
        return [*self.supports, *self.workloads, *self.pods]


def submission_of(manifests: Manifests, further_kinds: Mapping[str, bool]) -> Submission:
    """`further_kinds` are those that a site allows, each with whether it is namespaced."""
    result = Submission([], [], [], [], Counter(type(value).__name__ for value in manifests.scaling.objects))
    del result.described[objects.DAEMON_SET]
    documents = []
    for item in manifests.items:
        if is_local(item) or item.kind is kinds.CLUSTER:
            result.described["bound Pod" if item.kind is kinds.POD else item.kind.name] += 1
        elif item.kind is kinds.POD and item.workload is None:
            result.pods.append(Outgoing(_pod_body(item, manifests), item.document))
        elif item.kind not in (kinds.POD, *IPAM_KINDS):
            documents.append(item.document)
    for workload in manifests.workloads:
        translated = {m.TRANSLATED_TEMPLATE: workload.spec.translated} if workload.spec.translated else {}
        result.workloads.append(Outgoing(without_bulk(workload.spec.body) | translated, workload.document))
    for document in (*documents, *manifests.others):
        kind = kind_of(document)
        if kind in BUILT_IN_KINDS or kind in further_kinds:
            is_namespaced = BUILT_IN_KINDS[kind].namespaced if kind in BUILT_IN_KINDS else further_kinds[kind]
            result.supports.append(
                Outgoing(_in_namespace(document, manifests.namespace if is_namespaced else ""), document)
            )
        elif kind != _PRIORITY_CLASS or manifests.workloads:  # a bare pod carries its class's value itself
            result.unknown.append(document)
    return result


def kind_of(document: Document) -> str:
    return kind_id(document.data["apiVersion"], document.data["kind"])


def by_application(workloads: list[Outgoing]) -> Iterator[list[Outgoing]]:
    groups: dict[tuple[str, str], list[Outgoing]] = {}
    for workload in workloads:
        groups.setdefault(workload.application, []).append(workload)
    yield from groups.values()


def without_bulk(body: Json) -> Json:
    """Returns the object without the bulk that `kubectl get` adds, which the hub would drop."""
    metadata = {key: value for key, value in body.get("metadata", {}).items() if key != "managedFields"}
    if _LAST_APPLIED in metadata.get("annotations", ()):
        metadata["annotations"] = {key: text for key, text in metadata["annotations"].items() if key != _LAST_APPLIED}
    return {key: value for key, value in body.items() if key != "status"} | {"metadata": metadata}


def _in_namespace(document: Document, default: str) -> Json:
    """An empty `default` is for a kind that has no namespace. Charts often give such an object one."""
    if not isinstance(dig(document.data, "metadata", "name"), str):
        document.error(("metadata", "name"), "is required, as text")
    body = without_bulk(document.data)
    namespace = body["metadata"].pop("namespace", None) or default
    return body | {"metadata": body["metadata"] | {"namespace": namespace}} if default else body


def _pod_body(item: Item, manifests: Manifests) -> Json:
    spec = with_class(item.value, manifests.policies).spec
    if not spec.priority:
        return without_bulk(item.body)
    never = {"preemptionPolicy": "Never"} if spec.preemption_policy == "Never" else {}
    return without_bulk(item.body) | {"spec": item.body["spec"] | {"priority": spec.priority} | never}
