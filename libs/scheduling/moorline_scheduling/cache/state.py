"""Everything that placement knows about one cluster, and reservations against it.

Free means allocatable, less bound, less queued. A reservation and the watch event for the same pod or claim count
once, in whichever order they come.
"""

import contextlib
import copy
from collections import OrderedDict, defaultdict
from collections.abc import Container, Hashable, Iterator
from types import TracebackType
from typing import Any, NamedTuple, TypeVar

from moorline_model import names
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.k8s.taint_rules import DeviceTaintRule
from moorline_model.network.holdings import addresses_without_lease, shown_by, wiring_of
from moorline_model.network.leases import lease_of
from moorline_model.network.mentions import Mentions, mentions_in
from moorline_model.network.segments import ANY_SEGMENT
from moorline_model.reasons.verdicts import Invalid, Unschedulable
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.device_usage import DeviceUsage, uses_of
from moorline_scheduling.cache.devices import DeviceInventory
from moorline_scheduling.cache.node_table import NodeTable
from moorline_scheduling.cache.observed_addresses import ObservedAddresses
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodIndex, PodInfo
from moorline_scheduling.network.vlans import picked_in
from moorline_scheduling.resolved_pod import ResolvedPod, resolve

T = TypeVar("T", bound=Object)


class NodeView(NamedTuple):
    """A snapshot of one node. CPU is in thousandths."""

    node: Node
    pods: tuple[PodInfo, ...]
    assumed_pods: tuple[PodInfo, ...]
    total: dict[str, int]
    free: dict[str, int]
    last_pod_added: float


class ClusterState:
    def __init__(
        self,
        name: str,
        labels: dict[str, str] | None = None,
        address_cache: AddressCache | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.name, self.labels = name, labels or {}
        self.budget = budget or Budget()
        self.table = NodeTable(self.budget)
        self.pods = PodIndex()
        self.inventory = DeviceInventory()
        self.usage = DeviceUsage()
        self.address_cache = address_cache or AddressCache()
        self.mentions = Mentions()
        self.unreadable: dict[Hashable, tuple[str, str]] = {}
        """For each pod or claim that holds something and cannot be decoded: its node, and what it is."""
        self._shown = ObservedAddresses(self.address_cache, self.mentions)
        self.openings = 0
        """Counts the changes after which a pod that did not fit might."""
        self.arrivals = 0
        """Counts pods that came to a node, which matters only to pods that need company."""
        self.rules = 0
        """Counts the changes to device classes, and to what is unreadable."""
        self.shapes: OrderedDict[Hashable, Any] = OrderedDict()
        self.demands: OrderedDict[Hashable, Any] = OrderedDict()
        self._objects: dict[type[Object], dict[Key, Any]] = defaultdict(dict)
        self._observed: dict[Key, ResourceClaim] = {}
        self._assumed: dict[Key, list[ResourceClaim]] = {}

    def objects(self, kind: type[T]) -> dict[Key, T]:
        """Classes, templates, volumes, namespaces, and claims as they will be once reservations are written."""
        return self._objects[kind]

    def resolve(self, pod: Pod) -> ResolvedPod | Unschedulable | Invalid:
        return resolve(pod, self.objects(ResourceClaim), self.objects(ResourceClaimTemplate))

    def put(self, new: Object) -> None:
        match new:
            case Node():
                self.openings += self.table.put(new)
            case Pod() if new.finished:
                self.remove(new)
            case Pod():
                if new.spec.node_name:  # an older, unbound version of a pod never unbinds it
                    self.note_unreadable(new, new.spec.node_name if new.unreadable else None)
                    self._house(PodInfo.of(new, new.spec.node_name))
                    self.openings += self._shown.put(new.uid, shown_by(new))
            case ResourceSlice():
                self._put_slice(new.name, new)
            case ResourceClaim():
                held = new.status.allocation
                reach = held.node_selector if new.unreadable and held and not held.devices.results else None
                self.note_unreadable(new, reach.only_node if reach else None)
                self._observed[new.key] = new
                self._recount(new.key)
            case _:
                self._redefine(new, None if new.unreadable else new)

    def remove(self, old: Object) -> None:
        match old:
            case Node():
                self.table.remove(old.name)
                self.openings += 1
            case Pod():
                self.note_unreadable(old, None)
                self._evict(old.uid)
                self._shown.put(old.uid, ())
            case ResourceSlice():
                self._put_slice(old.name, None)
            case ResourceClaim():
                self.note_unreadable(old, None)
                self._observed.pop(old.key, None)
                self._recount(old.key)
            case _:
                self._redefine(old, None)

    def view(self, name: str) -> NodeView | None:
        row = self.table.rows.get(name)
        if row is None or not self.table.live[row]:
            return None
        pods = tuple(self.pods.on_node(name))
        resources = self.table.resources() - {SCORED_CPU, SCORED_MEMORY}
        total = {resource: int(self.table.total(resource)[row]) for resource in resources}
        free = {resource: total[resource] - int(self.table.used(resource)[row]) for resource in resources}
        bound, assumed = tuple(p for p in pods if not p.assumed), tuple(p for p in pods if p.assumed)
        return NodeView(self.table.node(row), bound, assumed, total, free, float(self.table.last_added[row]))

    def emptied(self, staying: Container[str]) -> "ClusterState":
        """The cluster with no claims, every address granted, and only the pods with these UIDs.

        It shares the devices with this state, so whatever is put into it has to be removed again at once.
        """
        subnets = (subnet for space in self.address_cache.spaces.values() for subnet in space.plan.subnets.values())
        empty = ClusterState(self.name, self.labels, AddressCache.owning(subnets), self.budget)
        empty.inventory = self.inventory
        empty._objects |= {kind: objects for kind, objects in self._objects.items() if kind is not ResourceClaim}
        for node in self.table:
            empty.table.put(node)
        for pod_info in (each for each in self.pods.by_uid.values() if each.uid in staying):
            empty._house(pod_info)
        return empty

    def twin(self) -> "ClusterState":
        """A copy on which to try new nodes, so that this state's counters and remembered answers stay as they are.

        It shares the devices and addresses with this state, so whatever is put into it has to be removed again at once.
        """
        twin = self.emptied(self.pods.by_uid)
        twin.address_cache, twin.usage, twin.mentions = self.address_cache, self.usage, copy.deepcopy(self.mentions)
        twin._objects[ResourceClaim] = dict(self.objects(ResourceClaim))
        twin._observed = dict(self.objects(ResourceClaim))
        return twin

    def is_reserved(self, claim: Key) -> bool:
        return claim in self._assumed

    def reserve(self, pod: Pod, node: str, claims: tuple[ResourceClaim, ...], now: float) -> "Reservation":
        """Holds the pod's room on the node, and all that `claims` are allocated."""
        self._house(PodInfo.of(pod, node, assumed=True))
        self.table.last_added[self.table.rows[node]] = now
        for claim in claims:
            self._assumed.setdefault(claim.key, []).append(claim)
            self._recount(claim.key)
        return Reservation(self, pod, node, claims)

    @contextlib.contextmanager
    def exchanging(self, old: "Reservation") -> Iterator[None]:
        """Releases a reservation for a block that replaces it: its addresses come first, and nothing opens."""
        openings = self.openings
        old.release()
        with contextlib.ExitStack() as rewound:
            for network, addresses in _by_network(old.claims).items():
                rewound.enter_context(self.address_cache.space(network).preferring(addresses))
            yield
        if any(pod_info.assumed and pod_info.name == old.pod.name for pod_info in self.pods.on_node(old.node)):
            self.openings = openings

    def hand_over(self, old: "Reservation", pod: Pod, claims: tuple[ResourceClaim, ...]) -> "Reservation":
        """The same room, devices and addresses, for a pod that differs in nothing that bears on them. It ends `old`."""
        pod_info = self.pods.pop(old.pod.uid)
        assert pod_info and old._state
        self.pods.add(pod_info._replace(uid=pod.uid))
        old._state = None
        for before, claim in zip(old.claims, claims, strict=True):
            self._assumed[claim.key].remove(before)
            self._assumed[claim.key].append(claim)
            self._recount(claim.key)
        return Reservation(self, pod, old.node, claims)

    def _end(self, reservation: "Reservation", *, committed: bool) -> None:
        pod_info = self.pods.by_uid.get(reservation.pod.uid)
        if pod_info and pod_info.assumed and committed:
            self._house(pod_info._replace(assumed=False))
        elif pod_info and pod_info.assumed:
            self._evict(pod_info.uid)
        for claim in reservation.claims:
            self._assumed[claim.key].remove(claim)
            if not self._assumed[claim.key]:
                del self._assumed[claim.key]
            self._recount(claim.key)

    def _house(self, pod_info: PodInfo) -> None:
        old = self.pods.by_uid.get(pod_info.uid)
        if old and old[:-1] == pod_info[:-1]:  # all but `queued`
            return self.pods.add(pod_info) if old.assumed != pod_info.assumed else None
        self.pods.pop(pod_info.uid)
        self.pods.add(pod_info)
        self.table.charge(pod_info.node, pod_info.requests, +1)
        if old:
            self.table.charge(old.node, old.requests, -1)
            self.openings += 1
        else:
            self.arrivals += 1
        return None

    def _evict(self, uid: str) -> None:
        if old := self.pods.pop(uid):
            self.table.charge(old.node, old.requests, -1)
            self.openings += 1

    def note_unreadable(self, value: Object, node: str | None) -> None:
        """Closes the node for as long as the object holds an unknown amount of it. None opens it again."""
        key = type(value), value.key
        entry = (node, f"{type(value).__name__} {'/'.join(value.key)}") if node else None
        if self.unreadable.get(key) != entry:
            self.unreadable.pop(key, None)
            self.unreadable |= {key: entry} if entry else {}
            self.rules += 1
            self.openings += 1

    def _mention(self, old: Object | None, new: Object | None) -> None:
        self.mentions.count(mentions_in(new) if new else (), +1)
        self.mentions.count(mentions_in(old) if old else (), -1)

    def _redefine(self, value: Object, new: Object | None) -> None:
        """Replaces or removes the object that has `value`'s kind and name."""
        objects = self.objects(type(value))
        self._mention(objects.pop(value.key, None), new)
        if new:
            objects[value.key] = new
        if isinstance(value, ResourceClaimTemplate):
            self._shown.define(value.key, new)
        self.openings += 1
        self.rules += isinstance(value, DeviceClass)
        if isinstance(value, DeviceTaintRule) or (isinstance(value, DeviceClass) and self.objects(DeviceTaintRule)):
            self.table.touch(None)

    def _put_slice(self, name: str, new: ResourceSlice | None) -> None:
        for place in self.inventory.put(name, new):
            self.table.touch(place or None)
            self.openings += 1

    def _recount(self, key: Key) -> None:
        claims = self.objects(ResourceClaim)
        old, new = claims.pop(key, None), self._observed.get(key)
        if key in self._assumed and not (new and new.status.allocation):
            new = self._assumed[key][-1]
        if new:
            claims[key] = new
        if not (old and new and (old.spec is new.spec or old.spec == new.spec)):
            self._mention(old, new)
        if not (old and new and _hold_the_same(old, new)):
            if new:
                self._count(new, +1)
            if old:
                self._count(old, -1)
        if old:
            kept = new and new.status.allocation and len(new.status.reserved_for) >= len(old.status.reserved_for)
            self.openings += not new or (bool(old.status.allocation) and not kept)

    def _count(self, claim: ResourceClaim, sign: int) -> None:
        if not claim.status.allocation:
            return
        uses = list(uses_of(claim.status.allocation, lease_of(claim)))
        self.usage.apply(uses, sign)
        for driver, pool in {use.id[:2] for use in uses}:
            known = self.inventory.pools.get((driver, pool))
            for place in (pool,) if driver == names.DRIVER else known.places if known else ():
                self.table.stir(place or None, freed=sign < 0)
        for wired in (wiring := wiring_of(claim)):
            attachment, segment = wired.attachment, wired.segment
            ipam = wired.interface.ipam if wired.interface else None
            for leased in attachment.addresses:
                homeless = ipam and ipam.any_network and not leased.subnet  # any network may yet get a Subnet for it
                self.address_cache.hold(None if homeless else attachment.network, leased.number, segment, sign)
            if wired.interface and wired.interface.mac:
                self.address_cache.hold(None, wired.interface.mac, segment, sign)
        self.mentions.count(picked_in(claim, wiring), sign)
        for address in () if wiring else addresses_without_lease(claim):
            self.address_cache.hold(None, address, ANY_SEGMENT, sign)


def _hold_the_same(old: ResourceClaim, new: ResourceClaim) -> bool:
    """A lease stands for our own devices, whose results the API server may have trimmed."""
    before, after = old.status.allocation, new.status.allocation
    if old is new or not (before and after):
        return old is new or before is after
    first, second = lease_of(old), lease_of(new)
    if not (first and second):
        return before == after and old.status.devices == new.status.devices
    foreign = [[result for result in each.devices.results if result.driver != names.DRIVER] for each in (before, after)]
    same_lease = (first.node, first.attachments, foreign[0]) == (second.node, second.attachments, foreign[1])
    return same_lease and before.devices.config == after.devices.config and old.spec == new.spec


def _by_network(claims: tuple[ResourceClaim, ...]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for network, address in (pair for lease in map(lease_of, claims) if lease for pair in lease.addresses):
        found.setdefault(network, []).append(address)
    return found


class Reservation:
    """Ends in exactly one of commit and release; later calls do nothing. Leaving a `with` block releases it."""

    def __init__(self, state: ClusterState, pod: Pod, node: str, claims: tuple[ResourceClaim, ...]) -> None:
        self.pod, self.node, self.claims = pod, node, claims
        self._state: ClusterState | None = state

    def commit(self) -> None:
        """Call it once the pod is bound and its claims, as written, have been put in the state."""
        self._end(committed=True)

    def release(self) -> None:
        self._end(committed=False)

    def _end(self, *, committed: bool) -> None:
        state, self._state = self._state, None
        if state:
            state._end(self, committed=committed)

    def __enter__(self) -> "Reservation":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.release()
