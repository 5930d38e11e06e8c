"""Reads files into checked API objects: it sends each document through its dialect, its type and its rules."""

import contextlib
import copy
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from moorline_manifests import admission, dumps, helm, workloads
from moorline_manifests.contents import Item, Manifests, WorkloadItem
from moorline_manifests.dialects import beta, proposal, spellings, whereabouts
from moorline_manifests.dialects.conversion import POD_PATHS, Conversion, objection_to_use
from moorline_manifests.dialects.definitions import DEFINITION, Definition
from moorline_manifests.dialects.multus import SELECTORS, AnnotatedPod, Networks
from moorline_manifests.findings import Finding, Report, stop_at_errors
from moorline_manifests.node_groups import type_for
from moorline_manifests.validation.rules import validated
from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml import files
from moorline_manifests.yaml.documents import Document, documents
from moorline_model import kinds, names
from moorline_model.applications.objects import BUILT_IN_KINDS, CRON_JOB, WORKLOAD_KINDS, Reference, kind_id
from moorline_model.applications.workloads import spec_path
from moorline_model.codec import Json, decode, digest
from moorline_model.field_errors import suggestion
from moorline_model.k8s import clusterapi
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind
from moorline_model.multus.annotation import Selection
from moorline_model.nested import dig
from moorline_model.network.subnets import Subnet, merged

_KINDS_BY_TYPE = {
    (kind.api_version.rpartition("/")[0], kind.name): kind
    for kind in (*kinds.PLACEMENT_INPUTS, kinds.TAINT_RULE, kinds.SUBNET, kinds.VLAN_POOL, kinds.CLUSTER)
    if kind not in kinds.POLICIES
}
_OUR_GROUP = names.API_VERSION.partition("/")[0]
_KNOWN_TYPES = (
    *_KINDS_BY_TYPE,
    *workloads.KINDS,
    *admission.POLICIES,
    *((clusterapi.API_GROUP, kind) for kind in clusterapi.GROUP_KINDS),
    *(DEFINITION, whereabouts.POOL, (_OUR_GROUP, kinds.DEVICE_TEMPLATE.name)),
)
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
            if _is_namespaced(_type_of(document)) and isinstance(metadata, dict):
                metadata["namespace"] = metadata.get("namespace") or namespace
    if not converting:
        all_documents = dumps.without_doubles(
            [document for document in all_documents if not helm.is_left_out(document)]
        )
    _Reader(result, all_documents, checking=report is not None, converting=converting, for_hub=for_hub).read()
    return result


def _type_of(document: Document) -> tuple[str, str]:
    """Returns the document's API group and kind."""
    return document.data["apiVersion"].rpartition("/")[0], document.data["kind"]


def _key_of(document: Document) -> tuple[str, str]:
    return str(dig(document.data, "metadata", "namespace") or "default"), str(dig(document.data, "metadata", "name"))


def _is_namespaced(key: tuple[str, str]) -> bool:
    if key in _KINDS_BY_TYPE:
        return _KINDS_BY_TYPE[key].namespaced
    return (
        key in (*POD_PATHS, DEFINITION, ("", "LimitRange"), ("policy", "PodDisruptionBudget"))
        or type_for(*key) is not None
    )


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
        self._implied: dict[str, tuple[Subnet, Document]] = {}
        self._checking = checking
        self._networks = Networks(checking=checking, names_by_content=converting)
        self._conversion = Conversion(self._networks, all_documents) if converting else None
        self._without_namespace: list[Json] = []
        self._generated: Counter[str] = Counter()
        self._has_pods = bool(self._of(("", "Pod")))

    def read(self) -> None:
        expanded = [document for document in self._documents if _type_of(document) in workloads.KINDS]
        workloads.check_total([] if self._for_hub else expanded)
        for document in expanded:
            self._kinds_named.setdefault(_key_of(document), set()).add(document.data["kind"])
        for document in self._of(DEFINITION):
            self._define_network(document)
        for key, annotation in SELECTORS.items():
            for document in self._of(key):
                self._networks.add_selector(document, annotation)
        for document in self._documents:
            self._take(document)
        if self._conversion:
            self._finish_definitions(self._conversion)
        self._declare_implied_subnets()
        for item in self._result.of(kinds.POD):
            if item.value.spec.node_name and item.value.metadata.annotations.get(names.MULTUS_NETWORKS):
                problem = "of what Multus gave to bound pods, only the addresses and MACs that they show are counted"
                item.document.report("notice", (), problem)
                break
        for document in self._of(whereabouts.POOL):
            with document.checking():
                subnet = whereabouts.reservation(document, [item.value for item in self._result.of(kinds.SUBNET)])
                self._add(kinds.SUBNET, document.part(kinds.SUBNET.body(subnet)))
        for metadata in self._without_namespace:
            del metadata["namespace"]

    def _of(self, key: tuple[str, str]) -> list[Document]:
        return [document for document in self._documents if _type_of(document) == key]

    def _define_network(self, document: Document) -> None:
        self._networks.unreadable.add(_key_of(document))
        with document.checking():
            definition = Definition(document, checking=self._checking)
            self._networks.definitions[definition.key] = definition
            if not (self._conversion or definition.only_multus):
                self._add(kinds.TEMPLATE, definition.own_template(definition.key[1]))
                for subnet, source in definition.subnets(exclusive=False):
                    self._imply(subnet, source)

    def _finish_definitions(self, conversion: Conversion) -> None:
        """Adds the Subnets of what was converted, and keeps the definitions that are still needed."""
        kept = []
        for definition in self._networks.definitions.values():
            is_converted = definition.key in conversion.converted
            if conversion.is_unused(definition) and not objection_to_use(
                definition, Selection(definition.key, "net1", {})
            ):
                name = f"{definition.key[1][:200]}-{digest(definition.config)[:6]}"
                self._add(kinds.TEMPLATE, definition.own_template(name))
                is_converted = True
            for subnet, source in definition.subnets(exclusive=True) if is_converted else ():
                self._imply(subnet, source)
            if conversion.keeps(definition):
                kept.append(definition.document.data)
        self._result.plain[:0] = kept
        self._result.is_converted = conversion.is_complete

    def _take(self, document: Document) -> None:
        key = _type_of(document)
        data = document.data
        kind_name = kind_id(data["apiVersion"], data["kind"])
        is_workload = kind_name in WORKLOAD_KINDS and not self._conversion
        if (key in workloads.KINDS or key == ("", "Pod")) and not dig(data, "metadata", "name"):
            document = self._with_generated_name(document)
        template_path = (*spec_path(kind_name), "template")
        written = copy.deepcopy(dig(data, *template_path)) if is_workload else None
        self._translate_networks(document, key)
        is_new = not is_workload or self._take_workload(
            document, written if written != dig(data, *template_path) else None
        )
        if is_workload and (self._for_hub or not is_new or kind_name == CRON_JOB):
            return
        if kind := _KINDS_BY_TYPE.get(key):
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
            _skip(document)
        elif not self._conversion:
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

    def _translate_networks(self, document: Document, key: tuple[str, str]) -> None:
        """Outside a conversion, only the pods that are to be placed are translated."""
        conversion = self._conversion
        path = POD_PATHS.get(key)
        if conversion and key not in (DEFINITION, whereabouts.POOL):
            conversion.note_uses(document, path)
        pod = None if path is None else AnnotatedPod.at(document, path)
        is_to_be_placed = pod and key in (*workloads.KINDS, ("", "Pod")) and not pod.spec.get("nodeName")
        if pod and self._for_hub and key[1] in WORKLOAD_KINDS:
            is_to_be_placed = self._can_translate(pod)
        elif pod and key == ("apps", "DaemonSet") and not conversion:
            is_to_be_placed = self._knows_networks_of(pod)
        if not (pod and (conversion or is_to_be_placed)):
            return
        with document.checking(*pod.path):
            selections = pod.selections()
            if not conversion or (selections and conversion.admits(pod, selections)):
                for template in self._networks.translate(pod, selections):
                    self._add(kinds.TEMPLATE, template)

    def _can_translate(self, pod: AnnotatedPod) -> bool:
        """A workload may use a cluster's own definitions, in a namespace that is managed there."""
        with pod.document.checking(*pod.path):
            if missing := self._networks.lacking_for(pod, pod.selections()):
                problem = f"{missing} is not in the files, so the workload runs only where its namespace is managed"
                pod.document.report("notice", pod.source, problem)
                return False
        return True

    def _knows_networks_of(self, daemon: AnnotatedPod) -> bool:
        """A DaemonSet is often from a cluster's dump, which need not have its definitions."""
        with contextlib.suppress(ValueError):
            definitions = (self._networks.definitions.get(selection.definition) for selection in daemon.selections())
            if all(definition and not definition.only_multus for definition in definitions):
                return True
        daemon.document.report("notice", (), "not counting this DaemonSet's networks, which the files do not define")
        return False

    def _expand(self, workload: Document) -> None:
        kind = workload.data["kind"]
        running = {str(pod.get("name")) for pod in dumps.pods_of(workload.data, self._documents)}
        if running and (kind == "Job" or dumps.is_stored(workload.data)):
            workload.report("notice", (), f"not expanding this {kind}: its pods are in the files")
            return
        if running:
            text = f"the files have {len(running)} of this {kind}'s pods: adding only the rest, and rolling out nothing"
            workload.report("notice", (), text)
        reference = Reference(kind, *_key_of(workload))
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
            if kind.namespaced and not namespace and self._conversion:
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
                    self._imply(subnet, source)
        elif kind in (kinds.CLAIM, kinds.TEMPLATE):
            path = ("spec", "devices") if kind is kinds.CLAIM else ("spec", "spec", "devices")
            beta.nest_requests(dig(data, *path))
            proposal.translate_requests(document, path)
            spellings.respell_claim(dig(data, *path))
        elif kind is kinds.CLASS:
            spellings.respell_claim(data.get("spec"))

    def _imply(self, subnet: Subnet, source: Document) -> None:
        """Records an implied Subnet. One CIDR on several nodes is one subnet, which reaches them all."""
        if subnet.name in self._implied:
            earlier = self._implied[subnet.name][0]
            if earlier.spec.range_end != subnet.spec.range_end:
                source.warn((), f"{subnet.spec.cidr} is declared with different counts; using the smallest")
            larger, smaller = sorted((earlier, subnet), key=lambda declaration: -declaration.usable().size)
            subnet = merged(larger, smaller)
        self._implied[subnet.name] = subnet, source

    def _declare_implied_subnets(self) -> None:
        declared = [item.value for item in self._result.of(kinds.SUBNET)]
        for subnet, source in self._implied.values():
            if any(other.name == subnet.name for other in declared) and _shows_subnet(source):
                continue
            overridden = any(other.overrides(subnet) for other in declared)
            remainder = subnet.gateway_only() if overridden else subnet
            if remainder:
                self._add(
                    kinds.SUBNET, source.made(kinds.SUBNET.body(remainder), {("spec",): (), ("spec", "cidr"): ()})
                )


def _shows_subnet(document: Document) -> bool:
    """Returns whether the document is the ResourceSlice in which an agent shows a Subnet."""
    return bool(dig(document.data, "metadata", "annotations", names.SUBNET_SPEC))


def _skip(document: Document) -> None:
    """Reports a document of an unknown kind. It is someone else's, unless it is one of Moorline's, misspelt."""
    group, kind = _type_of(document)
    group_kinds = [name for api_group, name in _KNOWN_TYPES if api_group == group]
    normalised = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind).lower())
    if meant := next((name for name in group_kinds if name.lower() == normalised), None):
        document.error(("kind",), f"did you mean {meant!r}?")
        return
    hint = suggestion(kind, group_kinds, 0.8)
    other_groups = [
        api_group or "v1" for api_group, name in _KNOWN_TYPES if name == kind and kind not in ("Cluster", "IPPool")
    ]
    text = f"skipping unknown kind {kind} of {document.data['apiVersion']}"
    if group == _OUR_GROUP:
        document.error(("kind",), f"{group} has no such kind{hint}")
    elif other_groups:
        document.warn(("apiVersion",), f"{text}; Moorline reads the {kind} of {other_groups[0]}")
    elif hint:
        document.warn(("kind",), text + hint)
    else:
        document.report("skipped", (), text)
