"""Reads a NetworkAttachmentDefinition from a file, and turns it into claim templates and Subnets."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorline_manifests.dialects.spellings import respell_config
from moorline_manifests.dialects.whereabouts import implied_subnets
from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds, names
from moorline_model.codec import Json, digest
from moorline_model.field_errors import FieldError, FieldPath, Unsupported, at
from moorline_model.k8s.meta import Api, Key, Object
from moorline_model.k8s.multus import resource_name_of
from moorline_model.multus import configs
from moorline_model.network import cni
from moorline_model.network.subnets import Subnet
from moorline_model.network.whereabouts import Ipam, range_paths

DEFINITION = "k8s.cni.cncf.io", "NetworkAttachmentDefinition"
CONFIG = ("spec", "spec", "devices", "config", 0, "opaque", "parameters", "config")
"""The path of the CNI config in a template."""
NO_MASTER = (
    "with no `master`, Multus takes the NIC of the default route, and a claim takes any NIC: name a master, or run it "
    "unconverted in a managed namespace"
)
_NOT_COPIED = ("k8s.v1.cni.cncf.io/", "kubectl.kubernetes.io/")


class _Spec(Api, frozen=True):
    config: Any = ""


class _Written(Object, frozen=True):
    spec: _Spec = _Spec()


class Definition:
    """One definition of the files. Errors in its config are left for its template's own check to find."""

    def __init__(self, document: Document, *, checking: bool, for_hub: bool) -> None:
        """Raises FieldError. With `checking`, stray keys that leave it with no network are an error.

        With `for_hub`, its templates name it, so that the hub can delete them with it.
        """
        written = conform(document, _Written)
        self.document = document
        self.key: Key = written.namespace or "default", written.name
        self.resource_name = resource_name_of(written)
        self.config: Json = {}
        self.only_multus = ""
        """Why no claim can stand for it, although nothing is wrong with it."""
        self.is_faulty = False
        self.is_unusable = False
        """Its pods are invalid, though the files are not."""
        self.lacks_master = False
        self._metadata = written.metadata
        self._source = {names.MADE_FROM: "/".join(self.key)} if for_hub else {}
        self._ipam: Ipam | None = None
        if written.spec.config:
            self._read(written.spec.config, checking=checking)
        else:
            self.only_multus = "its config is not in it, but in a file on each node"
        if self.only_multus:
            document.report("notice", ("spec",), f"only Multus can make this network: {self.only_multus}")

    def template(self, namespace: str | None, name: str, config: Json, interface: str | None) -> Json:
        """Returns a claim template for the config, with the definition's own labels and annotations."""
        parameters = {"apiVersion": cni.API_VERSION, "kind": "CNI"} | ({"ifName": interface} if interface else {})
        devices = {
            "requests": [{"name": "network", "exactly": {"deviceClassName": names.DEVICE_CLASS}}],
            "config": [
                {
                    "requests": ["network"],
                    "opaque": {"driver": names.DRIVER, "parameters": parameters | {"config": config}},
                }
            ],
        }
        annotations = self._annotations | self._source
        given = {"name": name, "namespace": namespace, "labels": self._labels, "annotations": annotations}
        metadata = {key: value for key, value in given.items() if value}
        return kinds.TEMPLATE.body({"metadata": metadata, "spec": {"spec": {"devices": devices}}})

    def own_template(self, name: str) -> Document:
        body = self.template(self._metadata.namespace, name, self.config, None)
        return self.document.made(body, {CONFIG: ("spec", "config"), ("metadata",): ("metadata",)})

    def subnets(self, *, exclusive: bool) -> Iterator[tuple[Subnet, Document]]:
        """Yields each Subnet that the definition implies, with the range that does.

        An `exclusive` one is named after the definition too, so that two releases of a chart do not own one Subnet.
        """
        if not self._ipam:
            return
        plugin_path, plugin = cni.located_plugins(self.config)[0]
        for subnet, path in zip(implied_subnets(self._ipam), range_paths(plugin["ipam"]), strict=True):
            if exclusive:
                metadata = replace(
                    subnet.metadata,
                    name=f"{subnet.name}-{digest(self.key)[:6]}",
                    labels=self._labels,
                    annotations=subnet.metadata.annotations | self._annotations,
                )
                subnet = replace(subnet, metadata=metadata)
            yield subnet, self.document.part({}, "spec", "config", *plugin_path, "ipam", *path)

    @property
    def _labels(self) -> dict[str, str]:
        return dict(self._metadata.labels)

    @property
    def _annotations(self) -> dict[str, str]:
        return {key: value for key, value in self._metadata.annotations.items() if not key.startswith(_NOT_COPIED)}

    def _note(self, path: FieldPath, text: str) -> None:
        self.document.warn(("spec", "config", *path), text)

    def _read(self, written: object, *, checking: bool) -> None:
        with at("spec", "config"):
            self.config, unusable = configs.config_in(written, self.key[1], self._note)
        respell_config(self.config)
        dropped = [f"ipam.{key}" for key in configs.drop_operational_keys(self.config)]
        try:
            self._take(cni.parse_parameters({"config": self.config}))
        except FieldError as errors:
            self._take_errors(errors, [] if checking else unusable)
        if self.only_multus or self.is_faulty:
            return
        others = (key for key in self._metadata.annotations if key.startswith(_NOT_COPIED[0]))
        dropped[:0] = (f"annotation {key}" for key in others if not (key == names.RESOURCE_NAME and self.resource_name))
        if dropped:
            self.document.warn((), f"not carried over: {', '.join(dropped)}")
        try:
            configs.check_args(self.config)
        except FieldError as errors:
            for fault in () if checking else errors.each():  # `check` reports these with the config's other faults
                self._note(fault.path, fault.problem)

    def _take(self, interface: cni.Interface) -> None:
        if interface.plugin == "host-device" and not interface.parent and self.resource_name:
            self.only_multus = f"its host-device takes a device of {self.resource_name}, from a device plugin"
            return
        self._ipam = interface.ipam
        self.lacks_master = bool(interface.link_mode) and not interface.parent
        if self.lacks_master:
            self._note(cni.located_plugins(self.config)[0][0], NO_MASTER)

    def _take_errors(self, errors: FieldError, unusable: list[FieldPath]) -> None:
        if all(isinstance(fault, Unsupported) for fault in errors.each()):
            self.only_multus = errors.problem if errors.path[-1] == "type" else str(errors).removeprefix("config.")
            return
        self.is_faulty = not unusable
        self.is_unusable = bool(unusable)
        for path in unusable:
            problems = (fault.problem for fault in errors.each() if fault.path[1:] == path)
            self._note(path, f"pods cannot use this network: {next(problems, 'it is misspelt')}")
        if unusable:
            self.document.spoil(("spec", "config"))
