"""Which devices exist, and which nodes reach them."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from moorline_model import names
from moorline_model.k8s.nodes import Node, NodeSelector
from moorline_model.k8s.slices import Device, ResourceSlice
from moorline_model.network.devices import subnet_cidr
from moorline_scheduling.cel.selectors import DeviceDescription


class DeviceId(NamedTuple):
    driver: str
    pool: str
    name: str


class PublishedDevice(NamedTuple):
    """A published device, and where it is."""

    id: DeviceId
    device: Device
    description: DeviceDescription
    node: str
    """Empty unless the device is local to one node."""
    reach: NodeSelector | None
    """The nodes that can use a device that is not local. None stands for all."""
    slice: str = ""
    skipped_operations: tuple[str, ...] = ()
    """Its slice's `skipNodeOperations`."""

    def reaches(self, node: Node) -> bool:
        if self.node:
            return self.node == node.name
        return self.reach is None or self.reach.matches(node)


@dataclass
class DevicePool:
    slices: dict[str, ResourceSlice] = field(default_factory=dict)
    published_devices: list[PublishedDevice] = field(default_factory=list)
    counters: dict[tuple[str, str, str], int] = field(default_factory=dict)
    """By slice, counter set and counter."""
    is_valid: bool = True
    """True if all of the pool's slices are present, and no device name occurs twice."""
    is_last_resort: bool = False
    """Some of its devices have to be waited for, or cannot be used. As in Kubernetes, such a pool is tried last."""
    places: set[str] = field(default_factory=set)
    """The nodes that it has devices for. An empty name stands for devices that several nodes may reach."""


class DeviceInventory:
    def __init__(self) -> None:
        self.pools: dict[tuple[str, str], DevicePool] = {}
        self.descriptions: Counter[DeviceDescription] = Counter()
        """How many of the other drivers' devices have each description."""
        self.failing: dict[tuple[str, ...], bool] = {}
        """For the selectors checked so far, whether they fail on any of those descriptions."""
        self._pool_of: dict[str, tuple[str, str]] = {}
        self._pools_at: dict[str, set[tuple[str, str]]] = {}

    def get(self, name: str) -> ResourceSlice | None:
        return self.pools[self._pool_of[name]].slices[name] if name in self._pool_of else None

    def put(self, name: str, new: ResourceSlice | None) -> set[str]:
        """Adds, replaces or removes a slice. Returns the places, as in `DevicePool.places`, whose devices changed."""
        if new and new.spec.driver == names.DRIVER and new.spec.devices and all(map(subnet_cidr, new.spec.devices)):
            new = None  # addresses come from the address cache; these slices only display it
        places: set[str] = set()
        if key := self._pool_of.pop(name, None):
            del self.pools[key].slices[name]
            places |= self._rebuild(key)
        if new:
            key = self._pool_of[name] = new.spec.driver, new.spec.pool.name
            self.pools.setdefault(key, DevicePool()).slices[name] = new
            places |= self._rebuild(key)
        return places

    def pools_for(self, node: Node) -> list[tuple[str, DevicePool]]:
        keys = self._pools_at.get(node.name, set()) | self._pools_at.get("", set())
        return [(key[1], self.pools[key]) for key in sorted(keys)]

    def slices_on(self, node: str) -> list[ResourceSlice]:
        pools = (self.pools[key] for key in sorted(self._pools_at.get(node, ())))
        return [resource_slice for pool in pools for resource_slice in pool.slices.values()]

    def published_devices(self, node: Node) -> list[PublishedDevice]:
        keys = self._pools_at.get(node.name, ())
        shared = self._pools_at.get("")
        by_name = (self.pools[key] for key in sorted(shared.union(keys) if shared else keys))
        pools = sorted(by_name, key=lambda pool: pool.is_last_resort)
        return [published for pool in pools for published in pool.published_devices if published.reaches(node)]

    def _rebuild(self, key: tuple[str, str]) -> set[str]:
        old = self.pools.pop(key)
        self._index(key, old, -1)
        if not old.slices:
            return old.places
        self.pools[key] = new = _build_pool(old.slices)
        self._index(key, new, +1)
        return old.places | new.places

    def _index(self, key: tuple[str, str], pool: DevicePool, sign: int) -> None:
        """Adds the pool to the indexes if `sign` is +1, and removes it if it is -1."""
        for place in pool.places:
            self._pools_at.setdefault(place, set()).symmetric_difference_update({key})
            if not self._pools_at[place]:
                del self._pools_at[place]
        if key[0] == names.DRIVER:
            return
        for published in pool.published_devices:
            self.failing = {}
            self.descriptions[published.description] += sign
            if not self.descriptions[published.description]:
                del self.descriptions[published.description]


def _build_pool(slices: dict[str, ResourceSlice]) -> DevicePool:
    """Builds a pool from those of its slices that have the newest generation."""
    pool = DevicePool(slices)
    generation = max(resource_slice.spec.pool.generation for resource_slice in slices.values())
    current = {name: slices[name].spec for name in sorted(slices) if slices[name].spec.pool.generation == generation}
    for name, spec in current.items():
        for device in spec.devices:
            where = device if spec.per_device_node_selection else spec
            identity = DeviceId(spec.driver, spec.pool.name, device.name)
            description = DeviceDescription.of(spec.driver, device)
            pool.published_devices.append(
                PublishedDevice(
                    identity, device, description, where.node_name, where.node_selector, name, spec.skip_node_operations
                )
            )
            pool.places.add(where.node_name)
            pool.is_last_resort |= bool(device.binding_conditions) or device.takes_node_resources
        if spec.node_name and spec.driver == names.DRIVER:  # with no NIC to offer, it still describes its node
            pool.places.add(spec.node_name)
        for counters in spec.shared_counters:
            pool.counters |= {(name, counters.name, key): c.value.nanos for key, c in counters.counters.items()}
        pool.is_valid &= spec.pool.resource_slice_count == len(current)
    if len({published.id for published in pool.published_devices}) < len(pool.published_devices):
        pool.published_devices = []
        pool.is_valid = False
    return pool
