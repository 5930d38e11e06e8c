"""Reads files into checked API objects: it sends each document through its dialect, its type and its rules."""

import copy
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from moorline_manifests import admission, dumps, helm, workloads
from moorline_manifests.contents import Item, Manifests, WorkloadItem
from moorline_manifests.dialects import beta, proposal, spellings, whereabouts
from moorline_manifests.dialects.definitions import DEFINITION
from moorline_manifests.findings import Finding, Report, stop_at_errors
from moorline_manifests.known_types import KINDS_BY_TYPE, is_namespaced, key_of, report_unknown, type_of
from moorline_manifests.network_reader import NetworkReader
from moorline_manifests.node_groups import type_for
from moorline_manifests.validation.rules import validated
from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml import files
from moorline_manifests.yaml.documents import Document, documents
from moorline_model import kinds, names
from moorline_model.applications.objects import BUILT_IN_KINDS, CRON_JOB, WORKLOAD_KINDS, Reference, kind_id
from moorline_model.applications.workloads import spec_path
from moorline_model.codec import Json, decode, digest
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind
from moorline_model.nested import dig
from moorline_model.network.subnets import Subnet

_LONGEST_PREFIX = 58
"""The length to which the API server cuts a `generateName`."""
_DRA_VERSIONS = [f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1")]


def read(
    arguments: Iterable[str],
    namespace: str | None = None,
    report: Report | None = None,
    *,
    converting: bool = False,
    for_hub: bool = False,
) -> Manifests:
    """Reads the files and folders that `-f` names. See `read_texts` for the other parameters."""
    texts = files.texts(arguments, report or stop_at_errors)
    return read_texts(texts, namespace, report, converting=converting, for_hub=for_hub)


def read_texts(
    texts: Iterable[tuple[str, str]],
    namespace: str | None = None,
    report: Report | None = None,
    *,
    converting: bool = False,
    for_hub: bool = False,
) -> Manifests:
    """Reads (file name, text) pairs into checked objects. `namespace` is for the objects that name none.

    Without `report`, nothing is returned unless everything can be read: the first error raises InputError. With it,
    that gets every finding, and the result is only good for finding more. It has one or two pods of each workload.

    With `converting`, the result's `plain` is for kubectl or Helm. Every pod template in it is translated, unless it
    would then behave differently, and an object that names no namespace gets none.

    With `for_hub`, workloads are not expanded into pods, and must be such that the fleet can run them.
    """
    result = Manifests(namespace=namespace or "default")

    def keep(finding: Finding) -> None:
        stop_at_errors(finding)
        unknown = finding.severity == "skipped" or finding.field in ("kind", "apiVersion")
        line = str(finding) if finding.field and not unknown else f"{finding.where}: {finding.message}"
        (result.skipped if unknown else result.notices).append(line)

    all_documents = [document for name, text in texts for document in documents(name, text, report or keep)]
    if namespace:
        for document in all_documents:
            metadata = document.data.get("metadata")
            if is_namespaced(type_of(document)) and isinstance(metadata, dict):
                metadata["namespace"] = metadata.get("namespace") or namespace
    if not converting:
        all_documents = dumps.without_doubles(
            [document for document in all_documents if not helm.is_left_out(document)]
        )
    _Reader(result, all_documents, checking=report is not None, converting=converting, for_hub=for_hub).read()
    return result


class _Reader:
    def __init__(
        self, result: Manifests, all_documents: list[Document], *, checking: bool, converting: bool, for_hub: bool
    ) -> None:
        self._for_hub = for_hub
        self._kinds_named: dict[tuple[str, str], set[str]] = {}
        """By namespace and name, the kinds of the workloads."""
        self._result = result
        self._documents = all_documents
        self._most_replicas = 2 if checking else None
        self._seen: dict[tuple[str | None, ...], Document] = {}
        self._converting = converting
        self._networks = NetworkReader(
            result, all_documents, self._add, checking=checking, converting=converting, for_hub=for_hub
        )
        self._without_namespace: list[Json] = []
        self._generated: Counter[str] = Counter()
        self._has_pods = any(type_of(document) == ("", "Pod") for document in all_documents)

    def read(self) -> None:
        expanded = [document for document in self._documents if type_of(document) in workloads.KINDS]
        workloads.check_total([] if self._for_hub else expanded)
        for document in expanded:
            self._kinds_named.setdefault(key_of(document), set()).add(document.data["kind"])
        self._networks.define()
        for document in self._documents:
            self._take(document)
        self._networks.finish()
        for metadata in self._without_namespace:
            del metadata["namespace"]

    def _take(self, document: Document) -> None:
        key = type_of(document)
        data = document.data
        kind_name = kind_id(data["apiVersion"], data["kind"])
        is_workload = kind_name in WORKLOAD_KINDS and not self._converting
        if (key in workloads.KINDS or key == ("", "Pod")) and not dig(data, "metadata", "name"):
            document = self._with_generated_name(document)
        template_path = (*spec_path(kind_name), "template")
        written = copy.deepcopy(dig(data, *template_path)) if is_workload else None
        self._networks.translate(document, key)
        is_new = not is_workload or self._take_workload(
            document, written if written != dig(data, *template_path) else None
        )
        if is_workload and (self._for_hub or not is_new or kind_name == CRON_JOB):
            return
        if kind := KINDS_BY_TYPE.get(key):
            allowed = _DRA_VERSIONS if kind.api_version == kinds.DRA else [kind.api_version]
            if kind is kinds.TAINT_RULE:
                allowed = [*allowed, "resource.k8s.io/v1alpha3"]
            if data["apiVersion"] not in allowed:
                document.error(("apiVersion",), f"{data['apiVersion']} is not supported: use {' or '.join(allowed)}")
            if self._read_object(kind, document):
                self._result.plain.append(data)
            return
        if key in workloads.KINDS:
            self._expand(document)
        elif key in admission.POLICIES:
            self._result.policies.append(conform(document, admission.POLICIES[key]))
            self._result.others.append(document)
        elif object_type := type_for(*key):
            value = conform(document, object_type)
            validated(document, value)
            if not self._is_new(document, value, value.metadata.labels.get(names.CLUSTER_LABEL)):
                return
            self._result.scaling.take(document, value)
        elif key in (DEFINITION, whereabouts.POOL):
            self._result.others += [document] if key == DEFINITION else []
            return
        else:
            self._take_other(document)
        self._result.plain.append(data)

    def _take_workload(self, document: Document, written_template: Json | None) -> bool:
        """Keeps a workload as it was written. Returns False if the same has been read before."""
        spec = workloads.checked(document, written_template, for_hub=self._for_hub)
        if spec is None or not self._is_new(
            document, Object(spec.metadata), spec.metadata.labels.get(names.CLUSTER_LABEL)
        ):
            return spec is None
        pods = dumps.pods_of(document.data, self._documents) if self._has_pods else []
        running = Counter(str(dig(pod, "labels", names.CLUSTER_LABEL) or names.DEFAULT_CLUSTER) for pod in pods)
        self._result.workloads.append(WorkloadItem(spec, document, running))
        return True

    def _take_other(self, document: Document) -> None:
        """Keeps an object that `plan` has no use for. The cluster checks most of a supporting object's fields."""
        kind = BUILT_IN_KINDS.get(kind_id(document.data["apiVersion"], document.data["kind"]))
        if kind is None:
            report_unknown(document)
        elif not self._converting:
            value = conform(document.part({"metadata": document.data.get("metadata", {})}), Object)
            value = replace(
                value, metadata=replace(value.metadata, namespace=value.namespace or self._result.namespace)
            )
            if not (
                validated(document, value)
                and self._is_new(document, value, value.metadata.labels.get(names.CLUSTER_LABEL))
            ):
                return
        self._result.others.append(document)

    def _with_generated_name(self, document: Document) -> Document:
        """Names the object from its `generateName`. The same files give the same names, so `delete -f` finds them."""
        prefix = dig(document.data, "metadata", "generateName")
        if not isinstance(prefix, str):
            return document
        content = digest(document.data)
        self._generated[content] += 1
        name = prefix[:_LONGEST_PREFIX] + digest((content, self._generated[content]))[:5]
        return document.part(document.data | {"metadata": document.data["metadata"] | {"name": name}})

    def _expand(self, workload: Document) -> None:
        kind = workload.data["kind"]
        running = {str(pod.get("name")) for pod in dumps.pods_of(workload.data, self._documents)}
        if running and (kind == "Job" or dumps.is_stored(workload.data)):
            workload.report("notice", (), f"not expanding this {kind}: its pods are in the files")
            return
        if running:
            text = f"the files have {len(running)} of this {kind}'s pods: adding only the rest, and rolling out nothing"
            workload.report("notice", (), text)
        reference = Reference(kind, *key_of(workload))
        has_namesake = kind != "StatefulSet" and len(self._kinds_named.get(reference.key, ())) > 1
        stem = f"{reference.name}-{kind.lower()}" if has_namesake else ""
        for pod in workloads.expand(workload, self._most_replicas, running, stem):
            if self._read_object(kinds.POD, pod, reference) and kind == "StatefulSet":
                self._result.volume_claims += workloads.volume_claims(workload, pod.data["metadata"]["name"])

    def _add(self, kind: Kind[Any], document: Document) -> None:
        if self._read_object(kind, document):
            self._result.plain.append(document.data)

    def _read_object(self, kind: Kind[Any], document: Document, workload: Reference | None = None) -> bool:
        """Translates and checks an object, and keeps it if it is new. Returns whether it was kept."""
        data = document.data
        data["apiVersion"] = kind.api_version
        if isinstance(metadata := data.get("metadata"), dict):
            namespace = metadata.pop("namespace", None)
            if kind.namespaced:
                metadata["namespace"] = namespace or "default"
            if kind.namespaced and not namespace and self._converting:
                self._without_namespace.append(metadata)
        self._translate(kind, document)
        value = validated(document, conform(document, kind.type))
        if value is None:
            return False
        item = Item(kind, value, document, workload)
        fleet_wide = kind in (kinds.SUBNET, kinds.VLAN_POOL) or (kind is kinds.POD and not item.value.spec.node_name)
        is_new = self._is_new(document, value, None if fleet_wide else item.cluster)
        if is_new:
            self._result.items.append(item)
        return is_new

    def _is_new(self, document: Document, value: Object, cluster: str | None) -> bool:
        """Returns whether the object is new. One that differs from its namesake is an error, but new, to be checked."""
        key = document.data["kind"], value.namespace or "default", value.name, cluster
        earlier = self._seen.setdefault(key, document)
        if earlier is document or not value.name:
            return True
        differs = earlier.data != document.data
        if differs:
            document.error(("metadata", "name"), f"is also defined, differently, at {earlier.where()}")
        return differs and not isinstance(value, Subnet)  # Subnets are told apart by name alone

    def _translate(self, kind: Kind[Any], document: Document) -> None:
        data = document.data
        if kind in (kinds.SUBNET, kinds.VLAN_POOL):
            data.pop("status", None)
        elif kind is kinds.SLICE:
            beta.flatten_devices(data.get("spec"))
            if dig(data, "spec", "driver") == names.DRIVER:
                subnets = proposal.translate_slice(document)
                if published := dig(data, "metadata", "annotations", names.SUBNET_SPEC):
                    with document.checking("metadata", "annotations", names.SUBNET_SPEC):
                        subnet = decode(str(published), Subnet)
                        subnet.usable()  # raises if the spec is wrong
                        subnets = [(subnet, document)]
                for subnet, source in subnets:
                    self._networks.imply(subnet, source)
        elif kind in (kinds.CLAIM, kinds.TEMPLATE):
            path = ("spec", "devices") if kind is kinds.CLAIM else ("spec", "spec", "devices")
            beta.nest_requests(dig(data, *path))
            proposal.translate_requests(document, path)
            spellings.respell_claim(dig(data, *path))
        elif kind is kinds.CLASS:
            spellings.respell_claim(data.get("spec"))
