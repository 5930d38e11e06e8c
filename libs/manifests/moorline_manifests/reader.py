"""Reads files into checked API objects. Nothing is returned unless everything can be read."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorline_manifests import admission, files, workloads
from moorline_manifests.conforming import conform
from moorline_manifests.dialects import beta, multus, proposal
from moorline_manifests.documents import Document, documents
from moorline_manifests.scaling import Scaling, type_for
from moorline_model import cni, kinds, names
from moorline_model.claims import ClaimSpec, Config, DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.codec import Json, decode, without_nulls
from moorline_model.kinds import Kind
from moorline_model.leases import read_lease
from moorline_model.meta import Object, check_name
from moorline_model.network_devices import offered_vlans, taken_vlans
from moorline_model.problems import FieldError, Unsupported, at, suggestion
from moorline_model.slices import ResourceSlice
from moorline_model.subnets import Subnet, merged

_READ = {
    (kind.api_version.rpartition("/")[0], kind.name): kind
    for kind in (*kinds.PLACEMENT_INPUTS, kinds.SUBNET, kinds.CLUSTER)
}
_DRA_VERSIONS = [f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1")]


class Item(NamedTuple):
    kind: Kind[Any]
    value: Any
    document: Document

    @property
    def cluster(self) -> str | None:
        label: str | None = self.value.metadata.labels.get(names.CLUSTER_LABEL)
        return label

    @property
    def body(self) -> Json:
        return self.document.data


@dataclass
class Manifests:
    items: list[Item] = field(default_factory=list)
    """In file order, with Subnets that are only implied last."""
    policies: list[Object] = field(default_factory=list)
    scaling: Scaling = field(default_factory=Scaling)
    plain: list[Json] = field(default_factory=list)
    """Everything as kubectl takes it: translated, not expanded, and with the kinds that are otherwise skipped."""
    notices: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Notices of unknown kinds."""

    def of(self, kind: Kind[Any]) -> list[Item]:
        return [item for item in self.items if item.kind is kind]


def read(arguments: Iterable[str]) -> Manifests:
    """Raises InputError."""
    return read_texts(files.texts(arguments))


def read_texts(texts: Iterable[tuple[str, str]]) -> Manifests:
    result = Manifests()
    found = [
        each.part(without_nulls(each.data))
        for name, text in texts
        for each in documents(name, text, result.notices.append)
    ]
    reader = _Reader(result, found)
    for document in found:
        with _blaming(document):
            reader.take(document)
    reader.declare_implied_subnets()
    if held := [item for item in result.of(kinds.POD) if item.value.metadata.annotations.get(names.MULTUS_NETWORKS)]:
        problem = "what Multus gave to bound pods is not counted, but for the addresses in IPPools"
        result.notices.append(f"{held[0].document.where()}: {problem}")
    for document in (each for each in found if _type_of(each) == multus.POOL):
        with _blaming(document):
            reader.import_pool(document)
    return result


def _type_of(document: Document) -> tuple[str, str]:
    return document.data["apiVersion"].rpartition("/")[0], document.data["kind"]


@contextlib.contextmanager
def _blaming(document: Document) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise document.error(error) from None


class _Reader:
    def __init__(self, result: Manifests, everything: list[Document]) -> None:
        self.result, self._everything = result, everything
        self._seen: dict[tuple[str | None, ...], Item] = {}
        self._implied: dict[str, tuple[Subnet, Document]] = {}
        self._networks = multus.Networks(self._notice)
        for document in (each for each in everything if _type_of(each) == multus.DEFINITION):
            if not beta.dig(document.data, "spec", "config"):
                self._notice(document, "skipping this definition: its config is not in it, but in a file on each node")
                continue
            with _blaming(document):
                template, subnets = self._networks.define(document)
                self._add(kinds.TEMPLATE, template)
                for subnet in subnets:
                    self._imply(subnet, document)

    def take(self, document: Document) -> None:
        key, data = _type_of(document), document.data
        if kind := _READ.get(key):
            allowed = _DRA_VERSIONS if kind.api_version == kinds.DRA else [kind.api_version]
            if data["apiVersion"] not in allowed:
                raise FieldError(("apiVersion",), f"{data['apiVersion']} is not supported: use {' or '.join(allowed)}")
            self._translate_networks(document, data if kind is kinds.POD else None)
            self._add(kind, document)
        elif key in workloads.KINDS:
            with at("spec", "template"):
                self._translate_networks(document, beta.dig(data, "spec", "template"))
            self.result.plain.append(data)
            self._expand(document)
        elif key in admission.POLICIES:
            self.result.policies.append(conform(document, admission.POLICIES[key]))
            self.result.plain.append(data)
        elif shape := type_for(*key):
            self.result.scaling.take(document, shape)
            self.result.plain.append(data)
        elif key not in (multus.DEFINITION, multus.POOL):
            for group, name in (*_READ, *workloads.KINDS, multus.DEFINITION, multus.POOL):
                if (group, name.lower()) == (key[0], re.sub(r"\W", "", unicodedata.normalize("NFKC", key[1]).lower())):
                    raise FieldError(("kind",), f"did you mean {name!r}?")
            hint = suggestion(key[1], (name for group, name in _READ if group == key[0]))
            self.result.skipped.append(
                f"{document.where()}: skipping unknown kind {key[1]} of {data['apiVersion']}{hint}"
            )
            self.result.plain.append(data)

    def import_pool(self, document: Document) -> None:
        declared = [item.value for item in self.result.of(kinds.SUBNET)]
        self._add(kinds.SUBNET, document.part(kinds.SUBNET.body(multus.reservation(document, declared))))

    def _translate_networks(self, document: Document, pod: object) -> None:
        for template in self._networks.translate(document, pod) if isinstance(pod, dict) else ():
            self._add(kinds.TEMPLATE, template)

    def _expand(self, workload: Document) -> None:
        if workloads.has_pods(workload, self._everything):
            self._notice(workload, f"not expanding this {workload.data['kind']}: its pods are in the files")
            return
        for pod in workloads.expand(workload):
            with _blaming(pod):
                self._object(kinds.POD, pod)

    def _add(self, kind: Kind[Any], document: Document) -> None:
        if self._object(kind, document):
            self.result.plain.append(document.data)

    def _notice(self, document: Document, text: str) -> None:
        self.result.notices.append(f"{document.where()}: {text}")

    def _object(self, kind: Kind[Any], document: Document) -> bool:
        """Says whether the object is new."""
        data = document.data
        data["apiVersion"] = kind.api_version
        if isinstance(metadata := data.get("metadata"), dict):
            namespace = metadata.pop("namespace", None)
            metadata |= {"namespace": namespace or "default"} if kind.namespaced else {}
        self._translate(kind, document)
        value = conform(document, kind.type)
        with at("metadata", "name"):
            check_name(value.name)
        with at("metadata", "namespace"):
            check_name(value.namespace or "default", dots=False)
        item = Item(kind, value, document)
        with at("metadata", "labels", names.CLUSTER_LABEL):
            check_name(value.name if kind is kinds.CLUSTER else item.cluster or "default")
        self._validate(item)
        bound = kind is not kinds.POD or value.spec.node_name
        earlier = self._seen.setdefault((kind.name, *value.key, item.cluster if bound else None), item)
        if earlier is item:
            self.result.items.append(item)
        elif earlier.body != item.body:
            raise FieldError(("metadata", "name"), f"is also defined, differently, at {earlier.document.where()}")
        return earlier is item

    def _translate(self, kind: Kind[Any], document: Document) -> None:
        data = document.data
        if kind is kinds.SUBNET:
            data.pop("status", None)
        elif kind is kinds.SLICE:
            beta.flatten_devices(data.get("spec"))
            if beta.dig(data, "spec", "driver") == names.DRIVER:
                subnets = proposal.translate_slice(data)
                if published := beta.dig(data, "metadata", "annotations", names.SUBNET_SPEC):
                    with at("metadata", "annotations", names.SUBNET_SPEC):
                        subnets = [decode(str(published), Subnet)]
                for subnet in subnets:
                    self._imply(subnet, document)
        elif kind in (kinds.CLAIM, kinds.TEMPLATE):
            path = ("spec", "devices") if kind is kinds.CLAIM else ("spec", "spec", "devices")
            with at(*path):
                beta.nest_requests(beta.dig(data, *path))
                proposal.translate_requests(beta.dig(data, *path))

    def _validate(self, item: Item) -> None:
        match item.value:
            case Subnet() as subnet:
                if not subnet.usable() and not subnet.only_reserves:
                    self._notice(item.document, f"Subnet {subnet.name} has no address left to hand out")
            case ResourceSlice(spec=spec):
                ways = (spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection)
                if sum(map(bool, ways)) != 1:
                    raise FieldError(
                        ("spec",), "needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection"
                    )
                with at("spec", "nodeName"):
                    check_name(spec.node_name or "any")
                for index, device in enumerate(spec.devices if spec.driver == names.DRIVER else ()):
                    with at("spec", "devices", index, "attributes", "vlanIds"):
                        offered_vlans(device)
                        taken_vlans(device)
            case ResourceClaim(spec=ClaimSpec(devices=devices), status=status):
                for index, entry in enumerate(status.devices):
                    with at("status", "devices", index, "data"):
                        read_lease(entry)
                self._check_configs(item.document, devices.config, "spec", "devices")
            case ResourceClaimTemplate(spec=template):
                self._check_configs(item.document, template.spec.devices.config, "spec", "spec", "devices")
            case DeviceClass(spec=class_spec):
                self._check_configs(item.document, class_spec.config, "spec")

    def _check_configs(self, document: Document, configs: tuple[Config, ...], *path: str) -> None:
        for index, config in enumerate(configs):
            if config.opaque and config.opaque.driver == names.DRIVER:
                # What is well formed but not supported makes the pods that use it invalid, not the file.
                with contextlib.suppress(Unsupported), at(*path, "config", index, "opaque", "parameters"):
                    interface = cni.parse_parameters(config.opaque.parameters)
                    if interface.plugin != "vlan" and cni.plugins_of(interface.config)[0].get("vlanId"):
                        self._notice(document, f"vlanId has no effect with type {interface.plugin}")
                    if (ipam := interface.ipam) and ipam.ignored:
                        self._notice(document, f"whereabouts keys with no effect here: {', '.join(ipam.ignored)}")

    def _imply(self, subnet: Subnet, document: Document) -> None:
        """One CIDR on several nodes is one subnet, which reaches them all."""
        if subnet.name in self._implied:
            earlier = self._implied[subnet.name][0]
            if earlier.spec.range_end != subnet.spec.range_end:
                self._notice(document, f"{subnet.spec.cidr} is declared with different counts; using the smallest")
            subnet = merged(*sorted((earlier, subnet), key=lambda each: -each.usable().size))
        self._implied[subnet.name] = subnet, document

    def declare_implied_subnets(self) -> None:
        declared = [item.value for item in self.result.of(kinds.SUBNET)]
        for subnet, document in self._implied.values():
            if left := subnet.gateway_only() if any(each.overrides(subnet) for each in declared) else subnet:
                self._add(kinds.SUBNET, document.part(kinds.SUBNET.body(left)))
