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
from moorline_model.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.holdings import addresses_without_lease, shown_by, wiring_of
from moorline_model.leases import lease_of
from moorline_model.mentions import Mentions, mentions_in
from moorline_model.meta import Key, Object
from moorline_model.nodes import Node
from moorline_model.pods import Pod
from moorline_model.segments import ANY_SEGMENT
from moorline_model.shortages import Invalid, NoFit
from moorline_model.slices import ResourceSlice
from moorline_model.taint_rules import DeviceTaintRule
from moorline_placement.asks import Ask, resolve
from moorline_placement.budget import Budget
from moorline_placement.devices.inventory import Inventory
from moorline_placement.devices.usage import Usage, takes_of
from moorline_placement.network.book import AddressBook
from moorline_placement.network.shown import ShownAddresses
from moorline_placement.network.vlans import picked_in
from moorline_placement.residents import SCORED_CPU, SCORED_MEMORY, Resident, Residents
from moorline_placement.table import NodeTable

T = TypeVar("T", bound=Object)


class NodeView(NamedTuple):
    """A snapshot of one node. CPU is in thousandths."""

    node: Node
    pods: tuple[Resident, ...]
    queued_pods: tuple[Resident, ...]
    total: dict[str, int]
    free: dict[str, int]
    last_pod_added: float


class ClusterState:
    def __init__(
        self,
        name: str,
        labels: dict[str, str] | None = None,
        book: AddressBook | None = None,
        budget: Budget | None = None,
    ) -> None:
        self.name, self.labels = name, labels or {}
        self.budget = budget or Budget()
        self.table = NodeTable(self.budget)
        self.residents = Residents()
        self.inventory = Inventory()
        self.usage = Usage()
        self.book = book or AddressBook()
        self.mentions = Mentions()
        self.unreadable: dict[Hashable, tuple[str, str]] = {}
        """For each pod or claim that holds something and cannot be decoded: its node, and what it is."""
        self._shown = ShownAddresses(self.book, self.mentions)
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
        self._queued: dict[Key, list[ResourceClaim]] = {}

    def objects(self, kind: type[T]) -> dict[Key, T]:
        """Classes, templates, volumes, namespaces, and claims as they will be once reservations are written."""
        return self._objects[kind]

    def resolve(self, pod: Pod) -> Ask | NoFit | Invalid:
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
                    self._house(Resident.of(new, new.spec.node_name))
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
        pods = tuple(self.residents.on_node(name))
        resources = self.table.resources() - {SCORED_CPU, SCORED_MEMORY}
        total = {resource: int(self.table.total(resource)[row]) for resource in resources}
        free = {resource: total[resource] - int(self.table.used(resource)[row]) for resource in resources}
        bound, queued = tuple(p for p in pods if not p.queued), tuple(p for p in pods if p.queued)
        return NodeView(self.table.node(row), bound, queued, total, free, float(self.table.last_added[row]))

    def emptied(self, staying: Container[str]) -> "ClusterState":
        """The cluster with no claims, every address granted, and only the pods with these UIDs.

        It shares the devices with this state, so whatever is put into it has to be removed again at once.
        """
        subnets = (subnet for space in self.book.spaces.values() for subnet in space.plan.subnets.values())
        empty = ClusterState(self.name, self.labels, AddressBook.owning(subnets), self.budget)
        empty.inventory = self.inventory
        empty._objects |= {kind: objects for kind, objects in self._objects.items() if kind is not ResourceClaim}
        for node in self.table:
            empty.table.put(node)
        for resident in (each for each in self.residents.by_uid.values() if each.uid in staying):
            empty._house(resident)
        return empty

    def twin(self) -> "ClusterState":
        """A copy on which to try new nodes, so that this state's counters and remembered answers stay as they are.

        It shares the devices and addresses with this state, so whatever is put into it has to be removed again at once.
        """
        twin = self.emptied(self.residents.by_uid)
        twin.book, twin.usage, twin.mentions = self.book, self.usage, copy.deepcopy(self.mentions)
        twin._objects[ResourceClaim] = dict(self.objects(ResourceClaim))
        twin._observed = dict(self.objects(ResourceClaim))
        return twin

    def is_reserved(self, claim: Key) -> bool:
        return claim in self._queued

    def reserve(self, pod: Pod, node: str, claims: tuple[ResourceClaim, ...], now: float) -> "Reservation":
        """Holds the pod's room on the node, and all that `claims` are allocated."""
        self._house(Resident.of(pod, node, queued=True))
        self.table.last_added[self.table.rows[node]] = now
        for claim in claims:
            self._queued.setdefault(claim.key, []).append(claim)
            self._recount(claim.key)
        return Reservation(self, pod, node, claims)

    @contextlib.contextmanager
    def exchanging(self, old: "Reservation") -> Iterator[None]:
        """Releases a reservation for a block that replaces it: its addresses come first, and nothing opens."""
        openings = self.openings
        old.release()
        with contextlib.ExitStack() as rewound:
            for network, addresses in _by_network(old.claims).items():
                rewound.enter_context(self.book.space(network).preferring(addresses))
            yield
        if any(resident.queued and resident.name == old.pod.name for resident in self.residents.on_node(old.node)):
            self.openings = openings

    def hand_over(self, old: "Reservation", pod: Pod, claims: tuple[ResourceClaim, ...]) -> "Reservation":
        """The same room, devices and addresses, for a pod that differs in nothing that bears on them. It ends `old`."""
        resident = self.residents.pop(old.pod.uid)
        assert resident and old._state
        self.residents.add(resident._replace(uid=pod.uid))
        old._state = None
        for before, claim in zip(old.claims, claims, strict=True):
            self._queued[claim.key].remove(before)
            self._queued[claim.key].append(claim)
            self._recount(claim.key)
        return Reservation(self, pod, old.node, claims)

    def _end(self, reservation: "Reservation", *, committed: bool) -> None:
        resident = self.residents.by_uid.get(reservation.pod.uid)
        if resident and resident.queued and committed:
            self._house(resident._replace(queued=False))
        elif resident and resident.queued:
            self._evict(resident.uid)
        for claim in reservation.claims:
            self._queued[claim.key].remove(claim)
            if not self._queued[claim.key]:
                del self._queued[claim.key]
            self._recount(claim.key)

    def _house(self, resident: Resident) -> None:
        old = self.residents.by_uid.get(resident.uid)
        if old and old[:-1] == resident[:-1]:  # all but `queued`
            return self.residents.add(resident) if old.queued != resident.queued else None
        self.residents.pop(resident.uid)
        self.residents.add(resident)
        self.table.charge(resident.node, resident.requests, +1)
        if old:
            self.table.charge(old.node, old.requests, -1)
            self.openings += 1
        else:
            self.arrivals += 1
        return None

    def _evict(self, uid: str) -> None:
        if old := self.residents.pop(uid):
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
        if key in self._queued and not (new and new.status.allocation):
            new = self._queued[key][-1]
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
        takes = list(takes_of(claim.status.allocation, lease_of(claim)))
        self.usage.apply(takes, sign)
        for driver, pool in {take.id[:2] for take in takes}:
            known = self.inventory.pools.get((driver, pool))
            for place in (pool,) if driver == names.DRIVER else known.places if known else ():
                self.table.stir(place or None, freed=sign < 0)
        for wired in (wiring := wiring_of(claim)):
            attachment, segment = wired.attachment, wired.segment
            ipam = wired.interface.ipam if wired.interface else None
            for leased in attachment.addresses:
                homeless = ipam and ipam.any_network and not leased.subnet  # any network may yet get a Subnet for it
                self.book.hold(None if homeless else attachment.network, leased.number, segment, sign)
            if wired.interface and wired.interface.mac:
                self.book.hold(None, wired.interface.mac, segment, sign)
        self.mentions.count(picked_in(claim, wiring), sign)
        for address in () if wiring else addresses_without_lease(claim):
            self.book.hold(None, address, ANY_SEGMENT, sign)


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
