"""Everything that the engine knows about one cluster, and reservations against it.

Free means allocatable, less bound, less assumed. A reservation and the watch event for the same pod or claim count
once, in whichever order they come. Every change goes through a method that records its own undo, which is all that
`simulate` needs.
"""

import contextlib
import functools
from collections import ChainMap, OrderedDict, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.k8s.taint_rules import DeviceTaintRule
from moorline_model.network.holdings import Shown, shown_by
from moorline_model.network.leases import lease_of
from moorline_model.network.mentions import Mentions
from moorline_model.network.vlan_pools import VlanPool
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache import lookups
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.allocations import AllocationCache
from moorline_scheduling.cache.change_log import ChangeLog
from moorline_scheduling.cache.claims import ClaimCache, holders_of
from moorline_scheduling.cache.device_usage import DeviceUsage
from moorline_scheduling.cache.devices import DeviceInventory
from moorline_scheduling.cache.multus_pods import MultusPods
from moorline_scheduling.cache.networks_claims import NetworksClaims
from moorline_scheduling.cache.node_table import NodeTable
from moorline_scheduling.cache.nominees import ForeignNominees
from moorline_scheduling.cache.observed_addresses import ObservedAddresses
from moorline_scheduling.cache.owners import Owners
from moorline_scheduling.cache.pod_counts import PodCounts
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodIndex, PodInfo
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.cache.simulation import Simulation
from moorline_scheduling.cache.storage_index import StorageIndex
from moorline_scheduling.cache.volumes import AssumedVolumes, VolumeBinding
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.resolved_pod import ResolvedPod, by_key, resolve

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
        inventory: DeviceInventory | None = None,
        runs_containers: bool = False,
    ) -> None:
        self.runs_containers = runs_containers
        """True for a real cluster, whose pods have passed admission. A simulated one, like a plan, has none."""
        self.name = name
        self.labels = labels or {}
        self.budget = budget or Budget()
        self.changes = ChangeLog()
        self.table = NodeTable(self.budget)
        self.pods = PodIndex()
        self.pod_counts = PodCounts(self.table, self.pods, self.budget)
        self.nominees = ForeignNominees(self.changes, self.table, self.pods)
        self.storage = StorageIndex(self.table)
        self.volumes = AssumedVolumes(self.changes, self.storage.note_volume)
        self.inventory = inventory or DeviceInventory()
        self.usage = DeviceUsage()
        self.address_cache = address_cache or AddressCache()
        self.allocations = AllocationCache(self.changes, self.address_cache)
        self.mentions = Mentions()
        self.unreadable: dict[Hashable, tuple[str, str]] = {}
        """For each pod or claim that holds something and cannot be decoded: its node, and what it is."""
        self.rules_version = 0
        """Counts the changes to device classes and VlanPools, and to what is unreadable."""
        self.prepared_pods: OrderedDict[Hashable, Any] = OrderedDict()
        self.demands: OrderedDict[Hashable, Any] = OrderedDict()
        self._claims = ClaimCache(
            changes=self.changes,
            table=self.table,
            inventory=self.inventory,
            usage=self.usage,
            address_cache=self.address_cache,
            allocations=self.allocations,
            mentions=self.mentions,
        )
        self._observed_addresses = ObservedAddresses(self.address_cache, self.mentions)
        self._objects: dict[type[Object], dict[Key, Any]] = defaultdict(dict, {ResourceClaim: self._claims.current})
        definitions = self.objects(NetworkAttachmentDefinition)
        self.networks_claims = NetworksClaims(definitions, self.table)
        self.multus_pods = MultusPods(self.changes, self.table, self.usage, self.address_cache, definitions)
        self.owners = Owners(
            self.objects, self.pods, self.multus_pods, self.networks_claims, self.allocations, self.address_cache
        )

    def objects(self, kind: type[T]) -> dict[Key, T]:
        """Returns the classes, templates, volumes, namespaces or claims. Claims include the reservations."""
        return self._objects[kind]

    def resolve(self, pod: Pod, unmade: Iterable[ResourceClaim] = ()) -> ResolvedPod | Verdict:
        """Finds the pod's claims among the cluster's own, or else among those that are yet to be made for it."""
        claims = self.objects(ResourceClaim)
        networks = None
        if name := pod.networks_claim:
            found = self.networks_claims.claim_for(pod, claims.get((pod.namespace, name)))
            if not isinstance(found, ResourceClaim):
                return found
            networks = found
        known = ChainMap(claims, by_key(unmade)) if unmade else claims
        resolved = resolve(pod, known, self.objects(ResourceClaimTemplate), networks=networks)
        if not (isinstance(resolved, ResolvedPod) and resolved.claims):
            return resolved
        try:
            return resolved._replace(ownership=self.owners.of_pending(pod))
        except PodRejected as rejected:
            return rejected.verdict

    @contextlib.contextmanager
    def inheriting(self, resolved: ResolvedPod) -> Iterator[None]:
        """Frees for the length of the block what the pod's owners keep for it, or its migration's source has."""
        ownership, pod = resolved.ownership, resolved.pod
        assert ownership
        with self.simulate():
            self.allocations.lift(((pod.namespace, owner) for owner in ownership.owners), "/".join(pod.key))
            if ownership.source:
                self.take_out(ownership.source.uid, only_networks=True)
            yield

    def is_reserved(self, claim: Key, pod_uid: str = "") -> bool:
        """Returns whether a reservation has the claim, or with a UID, whether that pod's has."""
        return any(not pod_uid or pod_uid in holders_of(assumed) for assumed in self._claims.assumed(claim))

    def claims_held_by(self, uid: str) -> list[ResourceClaim]:
        return self._claims.held_by(uid)

    def add_nominees(self, nominees: Iterable[PodInfo]) -> None:
        """Counts the pods as if they were on their nodes. It is for a simulation."""
        for nominee in nominees:
            self._set_pod(nominee.uid, nominee)

    def take_out(self, uid: str, *, only_networks: bool = False, unleased: bool = True) -> Callable[[], None]:
        """Frees what a pod holds, as if it had left, and returns the function that puts it back.

        It is for a simulation or a plan. Unless `unleased` is set, what Multus gave the pod on its own stays taken.
        """
        restore = contextlib.ExitStack()
        if not only_networks and (pod := self.pods.by_uid.get(uid)):
            self._set_pod(uid, None)
            restore.callback(self._set_pod, uid, pod)
        for claim in self.claims_held_by(uid):
            if not only_networks or lease_of(claim):
                self._claims.set_given_up(uid, claim.key, True)
                restore.callback(self._claims.set_given_up, uid, claim.key, False)
        if unleased and (attached := self.multus_pods.by_uid.get(uid)):
            self.multus_pods.remove(uid)
            restore.callback(self.multus_pods.put, attached.pod)
            restore.callback(self._set_shown, uid, self._set_shown(uid, ()))
        return restore.close

    def view(self, name: str) -> NodeView | None:
        row = self.table.rows.get(name)
        if row is None or not self.table.live[row]:
            return None
        pods = self.pods.on_node(name)
        resources = self.table.resources() - {SCORED_CPU, SCORED_MEMORY}
        total = {resource: int(self.table.total(resource)[row]) for resource in resources}
        return NodeView(
            node=self.table.node(row),
            pods=tuple(pod for pod in pods if not pod.assumed),
            assumed_pods=tuple(pod for pod in pods if pod.assumed),
            total=total,
            free={resource: total[resource] - int(self.table.used(resource)[row]) for resource in resources},
            last_pod_added=float(self.table.last_added[row]),
        )

    @contextlib.contextmanager
    def simulate(self) -> Iterator[Simulation]:
        """Asks "what if": whatever the block changes is undone at its end, and wakes no pod.

        The block works on this very state, so it must not await. Simulations may nest.
        """
        with contextlib.ExitStack() as cleanup, self.changes.transaction() as transaction:
            yield Simulation(self.changes, transaction, cleanup)

    def without_workloads(self, staying: Container[str]) -> "ClusterState":
        """Returns a new state with no claims, every address granted, and only the pods with these UIDs.

        It shares the devices and classes with this state, so it may be changed only inside its own `simulate`.
        """
        subnets = (subnet for space in self.address_cache.spaces.values() for subnet in space.plan.subnets.values())
        empty = ClusterState(self.name, self.labels, AddressCache.owning(subnets), self.budget, self.inventory)
        empty.runs_containers = self.runs_containers
        empty._objects |= {kind: objects for kind, objects in self._objects.items() if kind is not ResourceClaim}
        empty.storage.pointing_at = self.storage.pointing_at
        empty.storage.attachments = self.storage.attachments
        empty.networks_claims = self.networks_claims
        for node in self.table:
            empty.put(node)
        for pod in self.pods.by_uid.values():
            if pod.uid in staying:
                empty._set_pod(pod.uid, pod)
        return empty

    def put(self, new: Object) -> None:
        """Adds or updates an object of any kind that the engine reads."""
        match new:
            case Node():
                self._set_node(new.name, new)
            case Pod() if new.finished:
                self.remove(new)
            case Pod():
                self.nominees.put(new)
                if node := new.spec.node_name:  # an older, unbound version of a pod never unbinds it
                    self.note_unreadable(new, node if new.unreadable else None)
                    self._set_pod(new.uid, PodInfo.of(new, node))
                    self._set_shown(new.uid, shown_by(new))
                    self.multus_pods.put(new)
            case ResourceSlice():
                self._set_slice(new.name, new)
            case ResourceClaim():
                held = new.status.allocation
                reach = held.node_selector if new.unreadable and held and not held.devices.results else None
                self.note_unreadable(new, reach.only_node if reach else None)
                self._claims.observe(new.key, new)
            case _:
                self._set_object(type(new), new.key, None if new.unreadable else new)

    def remove(self, old: Object) -> None:
        match old:
            case Node():
                self._set_node(old.name, None)
            case Pod():
                self.note_unreadable(old, None)
                self.nominees.remove(old.uid)
                self._set_pod(old.uid, None)
                self._set_shown(old.uid, ())
                self.multus_pods.remove(old.uid)
            case ResourceSlice():
                self._set_slice(old.name, None)
            case ResourceClaim():
                self.note_unreadable(old, None)
                self._claims.observe(old.key, None)
            case _:
                self._set_object(type(old), old.key, None)

    def note_unreadable(self, value: Object, node: str | None) -> None:
        """Closes the node for as long as the object holds an unknown amount of it. None opens it again."""
        key = type(value), value.key
        entry = (node, f"{type(value).__name__} {'/'.join(value.key)}") if node else None
        old = self.unreadable.get(key)
        if old != entry:
            self.changes.on_undo(self.note_unreadable, value, old[0] if old else None)
            self.unreadable.pop(key, None)
            if entry:
                self.unreadable[key] = entry
            self.rules_version += 1
            self.changes.emit(ClusterEvent.NODE_CHANGED)

    def reserve(
        self,
        pod: Pod,
        node: str,
        claims: tuple[ResourceClaim, ...],
        now: float,
        volumes: tuple[VolumeBinding, ...] = (),
    ) -> Reservation:
        """Holds the pod's room on the node, all that `claims` are allocated, and the volumes."""
        if not (pod.spec.node_name == node and pod.uid in self.pods.by_uid):  # one that names its node has its room
            self._set_pod(pod.uid, PodInfo.of(pod, node, assumed=True))
        self._set_last_added(node, now)
        for claim in claims:
            self._claims.exchange(None, claim)
        for binding in volumes:
            self.volumes.count(binding, +1)
        return self._new_reservation(pod, node, claims, volumes)

    def assume(self, claim: ResourceClaim) -> Callable[[], None]:
        """Counts an allocation that someone else is about to write. Returns the function that ends that."""
        self._claims.exchange(None, claim)
        return functools.partial(self._claims.exchange, claim, None)

    def hand_over(self, old: Reservation, pod: Pod, claims: tuple[ResourceClaim, ...]) -> Reservation:
        """Moves a reservation to a pod that differs in nothing that bears on its place. That ends `old`."""
        self._set_active(old, False)
        self._set_uid(old.pod.uid, pod.uid)
        for before, claim in zip(old.claims, claims, strict=True):
            self._claims.exchange(before, claim)
        return self._new_reservation(pod, old.node, claims, old.volumes)

    def _new_reservation(
        self, pod: Pod, node: str, claims: tuple[ResourceClaim, ...], volumes: tuple[VolumeBinding, ...]
    ) -> Reservation:
        reservation = Reservation(pod, node, claims, volumes, self._end_reservation)
        self.changes.on_undo(self._set_active, reservation, False)
        return reservation

    def _end_reservation(self, reservation: Reservation, committed: bool) -> None:
        self._set_active(reservation, False)
        pod = self.pods.by_uid.get(reservation.pod.uid)
        if pod and pod.assumed:
            self._set_pod(pod.uid, pod._replace(assumed=False) if committed else None)
        for claim in reservation.claims:
            self._claims.exchange(claim, None)
        if reservation.volumes and not committed:  # `plan` commits them unbound, and they stay chosen
            for binding in reservation.volumes:
                self.volumes.count(binding, -1)
            self.changes.emit(ClusterEvent.VOLUME_CHANGED)

    def _set_active(self, reservation: Reservation, active: bool) -> None:
        self.changes.on_undo(self._set_active, reservation, reservation.is_active)
        reservation.is_active = active

    def _set_uid(self, old: str, new: str) -> None:
        self.changes.on_undo(self._set_uid, new, old)
        pod = self.pods.pop(old)
        assert pod
        self.pods.add(pod._replace(uid=new))

    def _set_last_added(self, node: str, when: float) -> None:
        row = self.table.rows[node]
        self.changes.on_undo(self._set_last_added, node, self.table.last_added.item(row))
        self.table.last_added[row] = when

    def _set_node(self, name: str, node: Node | None) -> None:
        old = self.table.get(name)
        if old and not node:
            self._set_last_added(name, 0)
        self.changes.on_undo(self._set_node, name, old)
        if node is None:
            self.table.remove(name)
        if node is None or self.table.put(node):
            self.changes.emit(ClusterEvent.NODE_CHANGED)

    def _set_pod(self, uid: str, new: PodInfo | None) -> None:
        old = self.pods.by_uid.get(uid)
        self.changes.on_undo(self._set_pod, uid, old)
        if old and new and old.takes_the_same(new):
            if old.assumed != new.assumed or old.started != new.started:
                self.pods.add(new)
            return
        self.pods.pop(uid)
        if new:
            self.pods.add(new)
            self.table.charge(new.node, new.requests, +1)
            self.pod_counts.count(new, +1)
            self.changes.emit(ClusterEvent.POD_ADDED)
        if old:
            self.pod_counts.count(old, -1)
            self.table.charge(old.node, old.requests, -1)
            self.changes.emit(ClusterEvent.POD_REMOVED, old.node)

    def _set_shown(self, uid: str, shown: tuple[Shown, ...]) -> tuple[Shown, ...]:
        """Returns what the pod showed before."""
        before = self._observed_addresses.put(uid, shown)
        if before != shown:
            self.changes.on_undo(self._set_shown, uid, before)
            if not set(before) <= set(shown):
                self.changes.emit(ClusterEvent.ADDRESSES_CHANGED)
        return before

    def _set_slice(self, name: str, new: ResourceSlice | None) -> None:
        self.changes.on_undo(self._set_slice, name, self.inventory.get(name))
        for node in self.inventory.put(name, new):
            self.table.invalidate(node or None)
            self.changes.emit(ClusterEvent.DEVICES_CHANGED)

    def _set_object(self, kind: type[Object], key: Key, new: Object | None) -> None:
        objects = self.objects(kind)
        old = objects.pop(key, None)
        self.changes.on_undo(self._set_object, kind, key, old)
        if new:
            objects[key] = new
        self.storage.put(old, new)
        self.mentions.count(lookups.mentions(new), +1)
        self.mentions.count(lookups.mentions(old), -1)
        if kind in (ResourceClaimTemplate, NetworkAttachmentDefinition):
            definition = self.objects(NetworkAttachmentDefinition).get(key)
            template = self.objects(ResourceClaimTemplate).get(key)
            self._observed_addresses.define(key, lookups.interface_of(definition, template))
        if kind is NetworkAttachmentDefinition:
            self.networks_claims.forget()
            self.multus_pods.define(key)
        if kind in (DeviceClass, VlanPool):
            self.rules_version += 1
        if kind is DeviceTaintRule or (kind is DeviceClass and self.objects(DeviceTaintRule)):
            self.table.invalidate(None)
        self.changes.emit(lookups.EVENTS[kind])
