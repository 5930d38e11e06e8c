"""What a new node of a group would be, from Cluster Autoscaler's annotations and with its precedence."""

import contextlib
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s import quantity
from moorline_model.k8s.clusterapi import (
    API_GROUP,
    DeviceTemplate,
    InfrastructureTemplate,
    NodeGroup,
    TemplateSlice,
    WorkloadCluster,
)
from moorline_model.k8s.meta import Object, ObjectMeta, comma_list
from moorline_model.k8s.nodes import ANY_FEATURE, Node, NodeSpec, NodeStatus, Taint
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Device, Pool, ResourceSlice, SliceSpec
from moorline_model.k8s.storage import CSINode, CsiNodeDriver, CsiNodeSpec, VolumeLimit
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.network.devices import nic, nic_slice, parse_vlans

T = TypeVar("T")
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
MIN_SIZE = f"{API_GROUP}/cluster-api-autoscaler-node-group-min-size"
MAX_SIZE = f"{API_GROUP}/cluster-api-autoscaler-node-group-max-size"
ZONE = "topology.kubernetes.io/zone"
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
_DURATION_PART = re.compile(r"(\d{1,12}(?:\.\d*)?|\.\d+)(h|ms|m|s|us|\N{MICRO SIGN}s|ns)", re.ASCII)
_MOST_GPUS = 128
_MANAGED_LABEL = re.compile(
    r"(node-role\.kubernetes\.io|([^/]+\.)?(node-restriction\.kubernetes|node\.cluster\.x-k8s)\.io)(/|$)"
)


class UnusableGroup(NamedTuple):
    group: str
    reason: str


class GroupFault(NamedTuple):
    """Something that is wrong with how a node group is declared."""

    problem: str
    annotation: str = ""
    value_problem: str = ""
    """If the annotation's value is wrong, the problem without the annotation's name."""


class NodeTemplate(NamedTuple):
    """A node group's size and limits, and what its next node would have."""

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
    """Each slice, with the prefix (if any) that its pool's name has before the node's name."""
    volume_limits: tuple[CsiNodeDriver, ...]
    sources: dict[str, str]
    """Where each value came from, by `resource/NAME`, `label/KEY`, `taint/KEY` or `driver/NAME`."""
    fingerprint: str
    """A digest of all that was declared about the node."""
    provision_seconds: float | None
    unneeded_seconds: float | None
    notices: tuple[str, ...]
    support: str = ""
    """The NodeSupport that a live node of the group has published, as JSON."""
    failure_domain: str = ""

    @property
    def drivers(self) -> set[str]:
        return {template_slice.driver for _, template_slice in self.slices} | ({names.DRIVER} if self.nics else set())

    def instance(self, name: str) -> list[Object]:
        """Returns the Node, ResourceSlices and CSINode that a new node of this name would have."""
        metadata = ObjectMeta(name, labels={"kubernetes.io/hostname": name} | self.labels)
        status = NodeStatus(capacity=self.capacity, allocatable=self.capacity, declared_features=(ANY_FEATURE,))
        objects: list[Object] = [Node(metadata, NodeSpec(taints=self.taints), status)]
        if self.nics or self.support:
            objects.append(nic_slice(name, self.nics, support=self.support))
        if self.volume_limits:
            objects.append(CSINode(ObjectMeta(name), CsiNodeSpec(self.volume_limits)))
        for prefix, template_slice in self.slices:
            pool = Pool(f"{prefix}-{name}" if prefix else name, generation=1, resource_slice_count=1)
            spec = SliceSpec(
                driver=template_slice.driver,
                pool=pool,
                node_name=name,
                devices=template_slice.devices,
                shared_counters=template_slice.shared_counters,
            )
            objects.append(ResourceSlice(ObjectMeta(f"{pool.name}-{spec.driver}"), spec=spec))
        return objects


def template_of(
    group: NodeGroup, infrastructure: InfrastructureTemplate | None, devices: DeviceTemplate | None
) -> NodeTemplate | UnusableGroup:
    """Returns the group's declared template if it is complete, or else why the group cannot be used."""
    return complete(declared(group, infrastructure, devices))


def declared(
    group: NodeGroup,
    infrastructure: InfrastructureTemplate | None,
    devices: DeviceTemplate | None,
    cluster: WorkloadCluster | None = None,
) -> NodeTemplate | UnusableGroup:
    """Returns the template as it was declared. It may still lack CPU or memory, which a live node can supply."""
    if cluster and (cluster.spec.paused or group.own_key("paused") in cluster.metadata.annotations):
        return UnusableGroup(group.id, f"its Cluster {cluster.name} is paused")
    if cluster and cluster.sets_replicas_of(group):
        return UnusableGroup(group.id, f"its replicas are set in the spec.topology of Cluster {cluster.name}")
    reader = _Reader(group, infrastructure or InfrastructureTemplate(), devices or DeviceTemplate())
    template = reader.template()
    return UnusableGroup(group.id, reader.faults[0].problem) if reader.faults else template


def annotation_faults(group: NodeGroup) -> tuple[list[GroupFault], set[str]]:
    """Returns all that is wrong with the group's annotations, and the keys that have a meaning."""
    reader = _Reader(group, InfrastructureTemplate(), DeviceTemplate())
    reader.template()
    return reader.faults + reader.minor_faults, reader.keys | {CAPACITY + "dra-pool"}


def template_nics(devices: DeviceTemplate) -> tuple[tuple[Device, ...], list[str]]:
    """Returns the NICs that a DeviceTemplate declares, and what is wrong with those that are left out."""
    nics = []
    problems = []
    for interface in devices.spec.interfaces:
        try:
            nics.append(_nic(interface.name, interface.capabilities, interface.vlans))
        except ValueError as error:
            problems.append(f"interface {interface.name}: {error}")
    return tuple(nics), problems


def complete(template: NodeTemplate | UnusableGroup) -> NodeTemplate | UnusableGroup:
    """Returns the template if it has CPU and memory, or else why the group cannot be used."""
    if isinstance(template, UnusableGroup):
        return template
    missing = [name for name in ("cpu", "memory") if template.capacity.get(name, Quantity(0)).nanos <= 0]
    if not missing:
        return template
    return UnusableGroup(
        template.group,
        f"its nodes' {' and '.join(missing)} are not known: add the annotation "
        f"{' and '.join(CAPACITY + name for name in missing)}, or status.capacity in its infrastructure template",
    )


class _Reader:
    """Builds a group's template. It notes a bad value and reads on, as if that were absent."""

    def __init__(self, group: NodeGroup, infrastructure: InfrastructureTemplate, devices: DeviceTemplate) -> None:
        self._group = group
        self._infrastructure = infrastructure
        self._devices = devices
        self._annotations = group.metadata.annotations
        self._machine = group.spec.template
        self._sources: dict[str, str] = {}
        self.faults: list[GroupFault] = []
        self.minor_faults: list[GroupFault] = []
        """Faults that leave the group usable."""
        self.keys: set[str] = set()

    def template(self) -> NodeTemplate:
        replicas, minimum, maximum = self._sizes()
        return NodeTemplate(
            group=self._group.id,
            replicas=replicas,
            minimum=minimum,
            maximum=maximum,
            priority=self._read(PRIORITY, _integer, 0),
            capacity=self._capacity(),
            labels=self._labels(),
            taints=self._taints(),
            nics=self._nics(),
            slices=self._slices(),
            volume_limits=self._read(CAPACITY + "csi-driver", _volume_limits, tuple[CsiNodeDriver, ...]()),
            sources=self._sources,
            fingerprint=self._fingerprint(),
            provision_seconds=self._option("maxnodeprovisiontime"),
            unneeded_seconds=self._option("scaledownunneededtime"),
            failure_domain=self._group.failure_domain,
            # Last, since reading the options above is what finds these faults.
            notices=tuple(f"{error.problem}; using the agent's setting" for error in self.minor_faults),
        )

    def _fingerprint(self) -> str:
        annotations = {key: value for key, value in self._annotations.items() if key.startswith(CAPACITY)}
        reference = self._machine.spec.infrastructure_ref
        labels = self._machine.metadata.labels
        taints = self._machine.spec.taints
        return digest((reference.kind, reference.name, labels, taints, annotations, self._devices.spec))

    def _read(self, key: str, parse: Callable[[str], T], default: T, faults: list[GroupFault] | None = None) -> T:
        self.keys.add(key)
        text = self._annotations.get(key, "").strip()
        try:
            return parse(text) if text else default
        except ValueError as error:
            value_problem = f"is {self._annotations[key]!r}: {error}"
            fault = GroupFault(f"annotation {key} {value_problem}", annotation=key, value_problem=value_problem)
            (self.faults if faults is None else faults).append(fault)
            return default

    def _from(self, source: str, kind: str, values: dict[str, T]) -> dict[str, T]:
        """Records where the values came from, and returns them."""
        self._sources |= {f"{kind}/{name}": source for name in values}
        return values

    def _option(self, name: str) -> float | None:
        return self._read(self._group.own_key(f"autoscaling-options-{name}"), _duration, None, self.minor_faults)

    def _sizes(self) -> tuple[int, int, int]:
        min_key, max_key = (self._group.own_key(key.partition("/")[2]) for key in (MIN_SIZE, MAX_SIZE))
        minimum = self._read(min_key, _count, 0)
        maximum = self._read(max_key, functools.partial(_at_least, minimum or 1), 0)
        paused_key = self._group.own_key("paused")
        if paused_key in self._annotations:
            self.faults.append(GroupFault(f"it has the annotation {paused_key}", annotation=paused_key))
        manager_key = self._group.own_key("replicas-managed-by")
        if self._annotations.get(manager_key, "false") != "false":
            problem = f"the annotation {manager_key} says that another autoscaler sets its replicas"
            self.faults.append(GroupFault(problem, annotation=manager_key))
        if not self._annotations.get(max_key, "").strip():
            self.faults.append(GroupFault(f"it lacks the annotation {max_key}", annotation=max_key))
        replicas = minimum if self._group.spec.replicas is None else self._group.spec.replicas
        return replicas, minimum, maximum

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
            | self._from("annotation", "resource", {name: amount for name, amount in annotated.items() if amount.nanos})
        )

    def _labels(self) -> dict[str, str]:
        platform = self._infrastructure.status.node_info
        stated = {"kubernetes.io/os": platform.operating_system, "kubernetes.io/arch": platform.architecture}
        managed = {key: value for key, value in self._machine.metadata.labels.items() if _MANAGED_LABEL.match(key)}
        annotated = self._read(CAPACITY + "labels", lambda text: dict(_pairs(text)), dict[str, str]())
        zone = {ZONE: self._group.failure_domain} if self._group.failure_domain else {}
        return (
            self._from("default", "label", {"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"})
            | self._from("infrastructure template", "label", {key: value for key, value in stated.items() if value})
            | self._from("failureDomain", "label", zone)
            | self._from("machine template", "label", managed)
            | self._from("annotation", "label", annotated)
        )

    def _taints(self) -> tuple[Taint, ...]:
        taints: dict[tuple[str, str], Taint] = {}
        annotated = self._read(CAPACITY + "taints", _taints, list[Taint]())
        for source, source_taints in (("machine template", self._machine.spec.taints), ("annotation", annotated)):
            for taint in source_taints:
                if not taint.key.startswith(STARTUP_TAINTS):
                    taints[taint.key, taint.effect] = Taint(taint.key, taint.effect, taint.value)
                    self._sources[f"taint/{taint.key}"] = source
        return tuple(taints.values())

    def _nics(self) -> tuple[Device, ...]:
        nics, problems = template_nics(self._devices)
        self.faults += [GroupFault(f"its DeviceTemplate's {problem}") for problem in problems]
        if self._devices.spec.interfaces:
            self._sources[f"driver/{names.DRIVER}"] = "DeviceTemplate"
        return nics

    def _slices(self) -> tuple[tuple[str, TemplateSlice], ...]:
        slices = [(f"slice-{number}", pool) for number, pool in enumerate(self._devices.spec.slices)]
        described = self._from("DeviceTemplate", "driver", {pool.driver: pool for _, pool in slices})
        driver = self._read(CAPACITY + "dra-driver", str, "")
        gpus = self._read(CAPACITY + "gpu-count", _gpu_count, 0) if driver and driver not in described else 0
        if gpus:
            devices = tuple(Device(f"gpu-{number}", {"type": Attribute(string="gpu")}) for number in range(gpus))
            slices.append((self._read(CAPACITY + "dra-pool", str, ""), TemplateSlice(driver, devices)))
            self._sources[f"driver/{driver}"] = "annotation"
        return tuple(slices)


@functools.lru_cache(maxsize=256)
def _nic(name: str, capabilities: tuple[str, ...] | None, vlans: str) -> Device:
    return nic(name, PARENT_KEYS if capabilities is None else capabilities, itertools.chain(*parse_vlans(vlans)))


def _duration(text: str) -> float:
    """Reads a duration in Go's form, and returns it in seconds."""
    if text != "0" and _DURATION_PART.sub("", text.lower()):
        raise ValueError("expected a duration, such as 90s, 10m or 1h30m")
    return sum(float(number) * _SECONDS[unit] for number, unit in _DURATION_PART.findall(text.lower()))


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
    amount = quantity.parse(text)
    if amount.nanos < 0:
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
        match = re.fullmatch(r"([\w./-]+)\s*(?:=\s*([\w.-]*))?\s*:\s*(NoSchedule|PreferNoSchedule|NoExecute)", item)
        if not match:
            raise ValueError(f"{item!r} is not KEY[=VALUE]:EFFECT")
        taints.append(Taint(key=match[1], value=match[2] or "", effect=match[3]))
    return taints


def _volume_limits(text: str) -> tuple[CsiNodeDriver, ...]:
    return tuple(CsiNodeDriver(name, VolumeLimit(_count(limit) or None)) for name, limit in _pairs(text))
