"""What a new node of a group would be, from Cluster Autoscaler's annotations and with its precedence."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from moorline_model import quantity
from moorline_model.cni import PARENT_KEYS
from moorline_model.groups import API_GROUP, DeviceTemplate, InfrastructureTemplate, NodeGroup, TemplateSlice
from moorline_model.meta import Object, ObjectMeta, comma_list
from moorline_model.network_devices import nic, nic_slice, parse_vlans
from moorline_model.nodes import Node, NodeSpec, NodeStatus, Taint
from moorline_model.quantity import Quantity
from moorline_model.slices import Attribute, Device, Pool, ResourceSlice, SliceSpec
from moorline_model.storage import CsiDriver, CSINode, CsiNodeSpec, VolumeLimit

T = TypeVar("T")
CAPACITY = "capacity.cluster-autoscaler.kubernetes.io/"
MIN_SIZE, MAX_SIZE = (f"{API_GROUP}/cluster-api-autoscaler-node-group-{end}-size" for end in ("min", "max"))
PRIORITY = "moorline.dev/priority"
_MOST_GPUS = 128
_MANAGED = re.compile(
    r"(node-role\.kubernetes\.io|([^/]+\.)?(node-restriction\.kubernetes|node\.cluster\.x-k8s)\.io)(/|$)"
)


class Unusable(NamedTuple):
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
) -> NodeTemplate | Unusable:
    try:
        return _template(group, infrastructure or InfrastructureTemplate(), devices or DeviceTemplate())
    except ValueError as error:
        return Unusable(group.id, str(error))


def _template(group: NodeGroup, infrastructure: InfrastructureTemplate, devices: DeviceTemplate) -> NodeTemplate:
    annotations, machine = group.metadata.annotations, group.spec.template

    def read(key: str, parse: Callable[[str], T], absent: T) -> T:
        try:
            return parse(text) if (text := annotations.get(key, "").strip()) else absent
        except ValueError as error:
            raise ValueError(f"annotation {key} is {annotations[key]!r}: {error}") from None

    minimum, maximum = read(MIN_SIZE, _count, 0), read(MAX_SIZE, _count, 0)
    if f"{API_GROUP}/paused" in annotations:
        raise ValueError(f"it has the annotation {API_GROUP}/paused")
    if maximum < max(minimum, 1):
        raise ValueError(
            f"annotation {MAX_SIZE} is {annotations.get(MAX_SIZE, '')!r}: it must be at least {minimum or 1}"
        )

    capacity: dict[str, Quantity] = {}
    for resource, value in infrastructure.status.capacity.items():
        with contextlib.suppress(ValueError):
            capacity[resource] = Quantity.from_json(value)
    for key, resource in (("cpu", "cpu"), ("memory", "memory"), ("ephemeral-disk", "ephemeral-storage")):
        if (amount := read(CAPACITY + key, _amount, Quantity(0))).nanos:
            capacity[resource] = amount
    capacity["pods"] = Quantity.of(read(CAPACITY + "maxPods", _count, 0) or 110)
    gpus = read(CAPACITY + "gpu-count", _gpu_count, 0)
    if gpus and (resource := read(CAPACITY + "gpu-type", str, "")):
        capacity[resource] = Quantity.of(gpus)
    if missing := [name for name in ("cpu", "memory") if not capacity.get(name, Quantity(0)).nanos]:
        raise ValueError(
            f"its nodes' {' and '.join(missing)} are not known: add the annotation "
            f"{' and '.join(CAPACITY + name for name in missing)}, or status.capacity in its infrastructure template"
        )

    platform = infrastructure.status.node_info
    labels = {
        "kubernetes.io/os": platform.operating_system or "linux",
        "kubernetes.io/arch": platform.architecture or "amd64",
    }
    labels |= {key: value for key, value in machine.metadata.labels.items() if _MANAGED.match(key)}
    labels |= read(CAPACITY + "labels", lambda text: dict(_pairs(text)), dict[str, str]())
    listed = (*machine.spec.taints, *read(CAPACITY + "taints", _taints, list[Taint]()))
    taints = {(each.key, each.effect): Taint(each.key, each.effect, each.value) for each in listed}

    slices = [(f"slice-{number}", each) for number, each in enumerate(devices.spec.slices)]
    driver = read(CAPACITY + "dra-driver", str, "")
    if gpus and driver and all(each.driver != driver for each in devices.spec.slices):
        cards = tuple(Device(f"gpu-{number}", {"type": Attribute(string="gpu")}) for number in range(gpus))
        slices.append((read(CAPACITY + "dra-pool", str, ""), TemplateSlice(driver, cards)))
    nics = tuple(
        nic(
            each.name,
            PARENT_KEYS if each.capabilities is None else each.capabilities,
            (v for s in parse_vlans(each.vlans) for v in s),
        )
        for each in devices.spec.interfaces
    )
    sizes = minimum if group.spec.replicas is None else group.spec.replicas, minimum, maximum, read(PRIORITY, int, 0)
    limits = read(CAPACITY + "csi-driver", _volume_limits, tuple[CsiDriver, ...]())
    return NodeTemplate(group.id, *sizes, capacity, labels, tuple(taints.values()), nics, tuple(slices), limits)


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?\d{1,10}", text, re.ASCII):
        raise ValueError("expected a whole number, from 0 up")
    return int(text)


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
