"""`resource.k8s.io/v1` ResourceSlices: the devices that drivers offer."""

import builtins
from typing import Any

from moorline_model.k8s.meta import Api, Object
from moorline_model.k8s.nodes import NodeSelector, Taint
from moorline_model.k8s.quantity import Quantity


class Attribute(Api, frozen=True):
    int: builtins.int | None = None
    bool: builtins.bool | None = None
    string: str | None = None
    version: str | None = None
    ints: tuple[builtins.int, ...] = ()
    bools: tuple[builtins.bool, ...] = ()
    strings: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()

    @property
    def members(self) -> frozenset[tuple[str, object]]:
        """Returns each value with its type, as constraints compare them. A single value is a list of one."""
        kinds = (
            ("int", self.int, self.ints),
            ("bool", self.bool, self.bools),
            ("string", self.string, self.strings),
            ("version", self.version, self.versions),
        )
        return frozenset((kind, value) for kind, one, many in kinds for value in (one, *many) if value is not None)

    @property
    def value(self) -> builtins.int | builtins.bool | str | None:
        return next((value for value in (self.int, self.bool, self.string, self.version) if value is not None), None)


class ValidRange(Api, frozen=True):
    min: Quantity
    max: Quantity | None = None
    step: Quantity | None = None


class RequestPolicy(Api, frozen=True):
    default: Quantity | None = None
    valid_values: tuple[Quantity, ...] = ()
    valid_range: ValidRange | None = None


class Capacity(Api, frozen=True):
    value: Quantity
    request_policy: RequestPolicy | None = None


class Counter(Api, frozen=True):
    value: Quantity


class CounterSet(Api, frozen=True):
    name: str
    counters: dict[str, Counter] = {}


class CounterUse(Api, frozen=True):
    counter_set: str
    counters: dict[str, Counter] = {}


class Device(Api, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, Capacity] = {}
    allow_multiple_allocations: bool = False
    consumes_counters: tuple[CounterUse, ...] = ()
    taints: tuple[Taint, ...] = ()
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    binds_to_node: bool = False
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    node_allocatable_resources: dict[str, Any] = {}
    node_allocatable_resource_mappings: dict[str, Any] = {}
    """The same field, as Kubernetes 1.36 names it."""

    @property
    def takes_node_resources(self) -> bool:
        return bool(self.node_allocatable_resources or self.node_allocatable_resource_mappings)


class Pool(Api, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Api, frozen=True):
    UNREAD = "partitionTypeAttribute"
    driver: str
    pool: Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False
    per_device_node_selection: bool = False
    devices: tuple[Device, ...] = ()
    shared_counters: tuple[CounterSet, ...] = ()
    skip_node_operations: tuple[str, ...] = ()


class ResourceSlice(Object, frozen=True, kw_only=True):
    spec: SliceSpec
