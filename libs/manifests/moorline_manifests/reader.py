"""Reads files into checked API objects. Nothing is returned unless everything can be read."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorline_manifests import admission, files, workloads
from moorline_manifests.conforming import conform
from moorline_manifests.dialects import beta, proposal
from moorline_manifests.documents import Document, documents
from moorline_model import cni, kinds, names
from moorline_model.claims import ClaimSpec, Config, DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.codec import Json, decode, without_nulls
from moorline_model.kinds import Kind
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
    notices: list[str] = field(default_factory=list)

    def of(self, kind: Kind[Any]) -> list[Item]:
        return [item for item in self.items if item.kind is kind]


def read(arguments: Iterable[str]) -> Manifests:
    """Raises InputError."""
    return read_texts(files.texts(arguments))


def read_texts(texts: Iterable[tuple[str, str]]) -> Manifests:
    reader = _Reader()
    found = [document for name, text in texts for document in documents(name, text, reader.result.notices.append)]
    for document in found:
        with _blaming(document):
            reader.take(document.part(without_nulls(document.data)), found)
    reader.declare_implied_subnets()
    return reader.result


@contextlib.contextmanager
def _blaming(document: Document) -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise document.error(error) from None


class _Reader:
    def __init__(self) -> None:
        self.result = Manifests()
        self._seen: dict[tuple[str | None, ...], Item] = {}
        self._implied: dict[str, tuple[Subnet, Document]] = {}

    def take(self, document: Document, everything: list[Document]) -> None:
        version, name = document.data["apiVersion"], document.data["kind"]
        key = version.rpartition("/")[0], name
        if kind := _READ.get(key):
            allowed = _DRA_VERSIONS if kind.api_version == kinds.DRA else [kind.api_version]
            if version not in allowed:
                raise FieldError(("apiVersion",), f"{version} is not supported: use {' or '.join(allowed)}")
            self._object(kind, document)
        elif key in workloads.KINDS and _has_pods(document, everything):
            self._notice(document, f"not expanding this {name}: its pods are in the files")
        elif key in workloads.KINDS:
            for pod in workloads.expand(document):
                with _blaming(pod):
                    self._object(kinds.POD, pod)
        elif key in admission.POLICIES:
            self.result.policies.append(conform(document, admission.POLICIES[key]))
        else:
            known = [kind for _, kind in (*_READ, *workloads.KINDS)]
            hint = (
                f" of {version}" if name in known else suggestion(name, known) if key[0] in ("", "moorline.dev") else ""
            )
            self._notice(document, f"skipping unknown kind {name}{hint}")

    def _notice(self, document: Document, text: str) -> None:
        self.result.notices.append(f"{document.where()}: {text}")

    def _object(self, kind: Kind[Any], document: Document) -> None:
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

    def _translate(self, kind: Kind[Any], document: Document) -> None:
        data = document.data
        if kind is kinds.SLICE:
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
                if not subnet.usable():
                    self._notice(item.document, f"Subnet {subnet.name} has no address left to hand out")
            case ResourceSlice(spec=spec):
                ways = (spec.node_name, spec.node_selector, spec.all_nodes, spec.per_device_node_selection)
                if sum(map(bool, ways)) != 1:
                    raise FieldError(
                        ("spec",), "needs one of nodeName, nodeSelector, allNodes and perDeviceNodeSelection"
                    )
                for index, device in enumerate(spec.devices if spec.driver == names.DRIVER else ()):
                    with at("spec", "devices", index, "attributes", "vlanIds"):
                        offered_vlans(device)
                        taken_vlans(device)
            case ResourceClaim(spec=ClaimSpec(devices=devices)):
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
                    ipam = cni.parse_parameters(config.opaque.parameters).ipam
                    if ipam and ipam.ignored:
                        self._notice(document, f"whereabouts keys with no effect here: {', '.join(ipam.ignored)}")

    def _imply(self, subnet: Subnet, document: Document) -> None:
        """One CIDR on several nodes is one subnet, which reaches them all."""
        if subnet.name in self._implied:
            earlier = self._implied[subnet.name][0]
            if earlier.spec.range_end != subnet.spec.range_end:
                self._notice(document, f"{subnet.spec.cidr} is declared with different counts; using the smallest")
            subnet = merged(earlier, subnet)
        self._implied[subnet.name] = subnet, document

    def declare_implied_subnets(self) -> None:
        """A Subnet that the files spell out wins over one that they imply."""
        declared = [item.value for item in self.result.of(kinds.SUBNET)]
        for subnet, document in self._implied.values():
            same = (subnet.cidr, subnet.spec.network)
            if not any(d.name == subnet.name or (d.cidr, d.spec.network) == same for d in declared):
                self.result.items.append(Item(kinds.SUBNET, subnet, document.part(kinds.SUBNET.body(subnet))))


def _has_pods(workload: Document, everything: list[Document]) -> bool:
    """Whether this is a live workload, as `kubectl get` prints it, together with its pods."""
    metadata, selector = workload.data.get("metadata"), beta.dig(workload.data, "spec", "selector", "matchLabels")
    if not beta.dig(metadata, "uid") or not isinstance(selector, dict):
        return False
    pods = (other.data.get("metadata") for other in everything if other.data["kind"] == "Pod")
    return any(
        beta.dig(pod, "namespace") == beta.dig(metadata, "namespace")
        and all(beta.dig(pod, "labels", key) == value for key, value in selector.items())
        for pod in pods
    )
