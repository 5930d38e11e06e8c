"""What a new node of a group would be, from Cluster Autoscaler's annotations and with its precedence."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.field_errors import FieldError
from moorline_model.k8s import quantity
from moorline_model.k8s.clusterapi import API_GROUP, DeviceTemplate, InfrastructureTemplate, NodeGroup, TemplateSlice
from moorline_model.k8s.meta import Object, ObjectMeta, comma_list
from moorline_model.k8s.nodes import Node, NodeSpec, NodeStatus, Taint
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Device, Pool, ResourceSlice, SliceSpec
from moorline_model.k8s.storage import CsiDriver, CSINode, CsiNodeSpec, VolumeLimit
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.network.devices import nic, nic_slice, parse_vlans

T = TypeVar("T")
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
MIN_SIZE, MAX_SIZE = (f"{API_GROUP}/cluster-api-autoscaler-node-group-{end}-size" for end in ("min", "max"))
PRIORITY = "moorline.dev/priority"
STARTUP_TAINTS = (
    *(f"node.kubernetes.io/{state}" for state in ("not-ready", "unreachable", "network-unavailable")),
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "startup-taint.cluster-autoscaler.kubernetes.io/",
)
"""The beginnings of the keys of taints that a node loses by itself."""
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "\N{MICRO SIGN}s": 1e-6, "ns": 1e-9}
_SPAN = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+)(h|ms|m|s|us|\N{MICRO SIGN}s|ns)", re.ASCII)
_MOST_GPUS = 128
_MANAGED = re.compile(
    r"(node-role\.kubernetes\.io|([^/]+\.)?(node-restriction\.kubernetes|node\.cluster\.x-k8s)\.io)(/|$)"
)


class UnusableGroup(NamedTuple):
    group: str
    reason: str


class NodeTemplate(NamedTuple):
    group: str
    replicas: int
    minimum: int
    maximum: int
    priority: int
    capacity: dict[str, Quantity]
    labels: dict[str, str]
    taints: tuple[Taint, ...]
    nics: tuple[Device, ...]
    slices: tuple[tuple[str, TemplateSlice], ...]
    """Each with the name that its pool has before the node's, if any."""
    volume_limits: tuple[CsiDriver, ...]
    sources: dict[str, str]
    """Where each value came from, by `resource/NAME`, `label/KEY`, `taint/KEY` or `driver/NAME`."""
    fingerprint: str
    """Of all that was declared about the node."""
    provision_seconds: float | None
    unneeded_seconds: float | None
    notices: tuple[str, ...]

    @property
    def drivers(self) -> set[str]:
        return {each.driver for _, each in self.slices} | ({names.DRIVER} if self.nics else set())

    def instance(self, name: str) -> list[Object]:
        metadata = ObjectMeta(name, labels={"kubernetes.io/hostname": name} | self.labels)
        objects: list[Object] = [Node(metadata, NodeSpec(taints=self.taints), NodeStatus(self.capacity, self.capacity))]
        objects += [nic_slice(name, self.nics)] if self.nics else []
        objects += [CSINode(ObjectMeta(name), CsiNodeSpec(self.volume_limits))] if self.volume_limits else []
        for prefix, each in self.slices:
            pool = Pool(f"{prefix}-{name}" if prefix else name, 1, 1)
            spec = SliceSpec(each.driver, pool, name, devices=each.devices, shared_counters=each.shared_counters)
            objects.append(ResourceSlice(ObjectMeta(f"{pool.name}-{each.driver}"), spec=spec))
        return objects


def template_of(
    group: NodeGroup, infrastructure: InfrastructureTemplate | None, devices: DeviceTemplate | None
) -> NodeTemplate | UnusableGroup:
    return complete(declared(group, infrastructure, devices))


def declared(
    group: NodeGroup, infrastructure: InfrastructureTemplate | None, devices: DeviceTemplate | None
) -> NodeTemplate | UnusableGroup:
    """It may still lack CPU or memory, which a node of the group can teach."""
    reader = _Reader(group, infrastructure or InfrastructureTemplate(), devices or DeviceTemplate())
    template = reader.template()
    return UnusableGroup(group.id, reader.faults[0].problem) if reader.faults else template


def annotation_faults(group: NodeGroup) -> tuple[list[FieldError], set[str]]:
    """All that is wrong with the group's annotations, and the keys that have a meaning."""
    reader = _Reader(group, InfrastructureTemplate(), DeviceTemplate())
    reader.template()
    return reader.faults + reader.passed_over, reader.keys | {CAPACITY + "dra-pool"}


def complete(template: NodeTemplate | UnusableGroup) -> NodeTemplate | UnusableGroup:
    if isinstance(template, NodeTemplate) and (
        missing := [name for name in ("cpu", "memory") if template.capacity.get(name, Quantity(0)).nanos <= 0]
    ):
        return UnusableGroup(
            template.group,
            f"its nodes' {' and '.join(missing)} are not known: add the annotation "
            f"{' and '.join(CAPACITY + name for name in missing)}, or status.capacity in its infrastructure template",
        )
    return template


class _Reader:
    """It reads on past a bad value, as if that were absent."""

    def __init__(self, group: NodeGroup, infrastructure: InfrastructureTemplate, devices: DeviceTemplate) -> None:
        self._group, self._infrastructure, self._devices = group, infrastructure, devices
        self._annotations, self._machine = group.metadata.annotations, group.spec.template
        self._sources: dict[str, str] = {}
        self.faults: list[FieldError] = []
        self.passed_over: list[FieldError] = []
        """Faults that leave the group usable."""
        self.keys: set[str] = set()

    def template(self) -> NodeTemplate:
        (replicas, minimum, maximum), priority = self._sizes(), self._read(PRIORITY, _integer, 0)
        node = self._capacity(), self._labels(), self._taints(), self._nics(), self._slices()
        limits = self._read(CAPACITY + "csi-driver", _volume_limits, tuple[CsiDriver, ...]())
        described = {key: value for key, value in self._annotations.items() if key.startswith(CAPACITY)}
        reference = self._machine.spec.infrastructure_ref
        inputs = reference.kind, reference.name, self._machine.metadata.labels, self._machine.spec.taints
        fingerprint = digest((*inputs, described, self._devices.spec))
        times = self._option("maxnodeprovisiontime"), self._option("scaledownunneededtime")
        return NodeTemplate(
            self._group.id,
            replicas,
            minimum,
            maximum,
            priority,
            *node,
            limits,
            self._sources,
            fingerprint,
            *times,
            tuple(f"{error.problem}; using the agent's setting" for error in self.passed_over),
        )

    def _read(self, key: str, parse: Callable[[str], T], absent: T, faults: list[FieldError] | None = None) -> T:
        self.keys.add(key)
        try:
            return parse(text) if (text := self._annotations.get(key, "").strip()) else absent
        except ValueError as error:
            problem = f"annotation {key} is {self._annotations[key]!r}: {error}"
            (self.faults if faults is None else faults).append(_about(key, problem))
            return absent

    def _from(self, source: str, kind: str, values: dict[str, T]) -> dict[str, T]:
        self._sources |= {f"{kind}/{name}": source for name in values}
        return values

    def _option(self, name: str) -> float | None:
        return self._read(self._group.own_key(f"autoscaling-options-{name}"), _duration, None, self.passed_over)

    def _sizes(self) -> tuple[int, int, int]:
        low, high = (self._group.own_key(key.partition("/")[2]) for key in (MIN_SIZE, MAX_SIZE))
        minimum = self._read(low, _count, 0)
        maximum = self._read(high, functools.partial(_at_least, minimum or 1), 0)
        if (paused := self._group.own_key("paused")) in self._annotations:
            self.faults.append(_about(paused, f"it has the annotation {paused}"))
        if not self._annotations.get(high, "").strip():
            self.faults.append(_about(high, f"it lacks the annotation {high}"))
        return minimum if self._group.spec.replicas is None else self._group.spec.replicas, minimum, maximum

    def _capacity(self) -> dict[str, Quantity]:
        stated: dict[str, Quantity] = {}
        for resource, value in self._infrastructure.status.capacity.items():
            with contextlib.suppress(ValueError):
                stated[resource] = Quantity.from_json(value)
        keys = {"cpu": "cpu", "memory": "memory", "ephemeral-storage": "ephemeral-disk"}
        annotated = {resource: self._read(CAPACITY + key, _amount, Quantity(0)) for resource, key in keys.items()}
        annotated["pods"] = Quantity.of(self._read(CAPACITY + "maxPods", _count, 0))
        gpus = self._read(CAPACITY + "gpu-count", _count, 0)
        if resource := self._read(CAPACITY + "gpu-type", str, ""):
            annotated[resource] = Quantity.of(gpus)
        return (
            self._from("infrastructure template", "resource", stated)
            | self._from("default", "resource", {"pods": Quantity.of(110)})
            | self._from("annotation", "resource", {name: each for name, each in annotated.items() if each.nanos})
        )

    def _labels(self) -> dict[str, str]:
        platform = self._infrastructure.status.node_info
        stated = {"kubernetes.io/os": platform.operating_system, "kubernetes.io/arch": platform.architecture}
        managed = {key: value for key, value in self._machine.metadata.labels.items() if _MANAGED.match(key)}
        listed = self._read(CAPACITY + "labels", lambda text: dict(_pairs(text)), dict[str, str]())
        return (
            self._from("default", "label", {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"})
            | self._from("infrastructure template", "label", {key: value for key, value in stated.items() if value})
            | self._from("machine template", "label", managed)
            | self._from("annotation", "label", listed)
        )

    def _taints(self) -> tuple[Taint, ...]:
        taints: dict[tuple[str, str], Taint] = {}
        annotated = self._read(CAPACITY + "taints", _taints, list[Taint]())
        for source, listed in (("machine template", self._machine.spec.taints), ("annotation", annotated)):
            for each in (each for each in listed if not each.key.startswith(STARTUP_TAINTS)):
                taints[each.key, each.effect] = Taint(each.key, each.effect, each.value)
                self._sources[f"taint/{each.key}"] = source
        return tuple(taints.values())

    def _nics(self) -> tuple[Device, ...]:
        nics = []
        for each in self._devices.spec.interfaces:
            try:
                nics.append(_nic(each.name, each.capabilities, each.vlans))
            except ValueError as error:
                self.faults.append(FieldError((), f"its DeviceTemplate's interface {each.name}: {error}"))
            self._sources[f"driver/{names.DRIVER}"] = "DeviceTemplate"
        return tuple(nics)

    def _slices(self) -> tuple[tuple[str, TemplateSlice], ...]:
        slices = [(f"slice-{number}", each) for number, each in enumerate(self._devices.spec.slices)]
        described = self._from("DeviceTemplate", "driver", {each.driver: each for _, each in slices})
        driver = self._read(CAPACITY + "dra-driver", str, "")
        if driver and driver not in described and (gpus := self._read(CAPACITY + "gpu-count", _gpu_count, 0)):
            cards = tuple(Device(f"gpu-{number}", {"type": Attribute(string="gpu")}) for number in range(gpus))
            slices.append((self._read(CAPACITY + "dra-pool", str, ""), TemplateSlice(driver, cards)))
            self._sources[f"driver/{driver}"] = "annotation"
        return tuple(slices)


def _about(annotation: str, problem: str) -> FieldError:
    return FieldError(("metadata", "annotations", annotation), problem)


@functools.lru_cache(maxsize=256)
def _nic(name: str, capabilities: tuple[str, ...] | None, vlans: str) -> Device:
    return nic(name, PARENT_KEYS if capabilities is None else capabilities, itertools.chain(*parse_vlans(vlans)))


def _duration(text: str) -> float:
    """In Go's form."""
    if text != "0" and _SPAN.sub("", text.lower()):
        raise ValueError("expected a duration, such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text.lower()))


def _integer(text: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,10}", text, re.ASCII):
        raise ValueError("expected a whole number")
    return int(text)


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?\d{1,10}", text, re.ASCII):
        raise ValueError("expected a whole number, from 0 up")
    return int(text)


def _at_least(least: int, text: str) -> int:
    if _count(text) < least:
        raise ValueError(f"it must be at least {least}")
    return _count(text)


def _gpu_count(text: str) -> int:
    if _count(text) > _MOST_GPUS:
        raise ValueError(f"a slice holds at most {_MOST_GPUS} devices")
    return _count(text)


def _amount(text: str) -> Quantity:
    if (amount := quantity.parse(text)).nanos < 0:
        raise ValueError("it must not be negative")
    return amount


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    for item in comma_list(text):
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise ValueError(f"{item!r} is not KEY=VALUE")
        yield key.strip(), value.strip()


def _taints(text: str) -> list[Taint]:
    taints = []
    for item in comma_list(text):
        form = re.fullmatch(r"([\w./-]+)\s*(?:=\s*([\w.-]*))?\s*:\s*(NoSchedule|PreferNoSchedule|NoExecute)", item)
        if not form:
            raise ValueError(f"{item!r} is not KEY[=VALUE]:EFFECT")
        taints.append(Taint(form[1], form[3], form[2] or ""))
    return taints


def _volume_limits(text: str) -> tuple[CsiDriver, ...]:
    return tuple(CsiDriver(name, VolumeLimit(_count(limit) or None)) for name, limit in _pairs(text))
