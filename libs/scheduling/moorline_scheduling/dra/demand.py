"""What all of a pod's unallocated claims ask for together. It is worked out once for pods with equal claims."""

import functools
import itertools

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.claims import (
    MAX_RESULTS,
    DeviceClass,
)
from moorline_model.network.addresses import AddressSet
from moorline_model.network.cni import DEFINITION
from moorline_model.network.config_rules import clash_among, lacks_addresses
from moorline_scheduling.cache.node_table import Integers, remember
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.claim_reader import BUILT_IN_CLASS, ClaimReader
from moorline_scheduling.dra.inheritance import inherit
from moorline_scheduling.dra.subrequest import SubRequest, fewest_devices
from moorline_scheduling.errors import PodRejected, concerning
from moorline_scheduling.network.address_choice import are_apart
from moorline_scheduling.network.needs import node_bound
from moorline_scheduling.network.reach import Reach
from moorline_scheduling.resolved_pod import MAX_REQUESTS, NETWORKS_LABEL, ResolvedPod

_MAX_DEVICES = 256
_MOST_POOLS = 8
_MAX_CACHED_DEMANDS = 256


class ClaimDemand:
    """The devices and addresses that a pod asks for. Pods with equal claims share one."""

    def __init__(self, state: ClusterState, requests: list[tuple[SubRequest, ...]]) -> None:
        self.requests = requests
        """For each request, its sub-requests in order of preference."""
        subrequests = [subrequest for alternatives in requests for subrequest in alternatives]
        self.needs = [need for subrequest in subrequests for need in subrequest.needs]
        self.owners = [subrequest for subrequest in subrequests for _ in subrequest.needs]
        """For each of `needs`, the sub-request that has it."""
        self.certain_needs = [need for only, *others in requests if not others for need in only.needs]
        """Those of the requests that have no alternatives."""
        self._is_node_bound = node_bound(self.certain_needs)
        self._reach: Reach | None = None
        self.simple = (
            len(subrequests) == len(requests)
            and len(subrequests) + len(self.needs) <= MAX_RESULTS
            and all(sub.spec.allocation_mode == "ExactCount" and sub.spec.count == 1 for sub in subrequests)
            and not any(sub.constraints or sub.spec.admin_access for sub in subrequests)
            and are_apart(self.needs)
        )
        """True if each request takes one device, whatever the others get, and the addresses are equal on all nodes."""
        self.misses: dict[int, tuple[int, object]] = {}
        """By row: the device generation at which the node was found infeasible, and the allocator's outcome."""
        self._checked_at = np.zeros((2, 0), np.int64)
        interfaces = [subrequest.interface for subrequest in subrequests if subrequest.interface]
        self.fixed = tuple(use for interface in interfaces for use in interface.fixed_uses(interface.segment))
        """The static addresses and MACs that the interfaces require."""
        self._has_vlans = any(interface.picks_vlan or interface.segment.vlan for interface in interfaces)
        self._spaces = list({need.network: need.space for need in self.needs}.values())
        self._any_network = any(interface.ipam and interface.ipam.any_network for interface in interfaces)
        self._built_from = self._inputs(state)

    def holds(self, state: ClusterState) -> bool:
        """Returns whether everything that the demand was computed from is unchanged."""
        return self._built_from == self._inputs(state)

    @functools.cached_property
    def pools(self) -> tuple[str, ...]:
        """Ranges that have all the Subnets of the needs. There are none if an address may come from outside those."""
        subnets = [source.subnet for need in self.needs for source in need.sources]
        blocks = AddressSet((subnet.cidr.first, subnet.cidr.last) for subnet in subnets if subnet)
        return tuple(blocks.coarse(_MOST_POOLS).to_json()) if all(subnets) else ()

    def reach(self, state: ClusterState) -> Reach | None:
        """Returns which nodes reach the Subnets of the certain needs, or None if all nodes reach them all."""
        if self._is_node_bound and (self._reach is None or self._reach.generation != state.table.generation):
            self._reach = Reach(state, self.certain_needs)
        return self._reach

    def _inputs(self, state: ClusterState) -> object:
        vlans = self._has_vlans and state.mentions.vlans_version
        addresses = self._spaces and state.mentions.addresses_version
        spaces = state.address_cache.spaces.values() if self._any_network else self._spaces
        return state.rules_version, vlans, addresses, [(space.plan, space.gateways) for space in spaces]

    def checked_at(self, rows: int, *, feasible: bool) -> Integers:
        """Returns by row the device generation at which the node last had the devices, or lacked them. -1 is never."""
        if missing := rows - self._checked_at.shape[1]:
            self._checked_at = np.pad(self._checked_at, ((0, 0), (0, missing)), constant_values=-1)
        generations: Integers = self._checked_at[int(feasible)]
        return generations


def demand_key(resolved: ResolvedPod) -> bytes:
    """Returns a key that is equal for pods whose unallocated claims ask for the same."""
    pod = resolved.pod
    claims = [(entry, label, claim.spec) for entry, label, claim in resolved.claims if not claim.status.allocation]
    inherited = resolved.ownership if resolved.ownership and resolved.ownership.kept else None
    return encode((claims, resolved.classes, resolved.mentions, pod.namespace, pod.spec.host_network, inherited))


def demand_of(state: ClusterState, resolved: ResolvedPod) -> ClaimDemand:
    """Returns what the pod's unallocated claims ask for, from the state's cache if it can. Raises PodRejected."""
    key = demand_key(resolved)
    demand: ClaimDemand | None = state.demands.pop(key, None)
    if demand is None or not demand.holds(state):
        demand = _read_demand(state, resolved)
    remember(state.demands, key, demand, _MAX_CACHED_DEMANDS)
    return demand


def _read_demand(state: ClusterState, resolved: ResolvedPod) -> ClaimDemand:
    classes = {c.name: c for c in (BUILT_IN_CLASS, *resolved.classes, *state.objects(DeviceClass).values())}
    requests: list[tuple[SubRequest, ...]] = []
    for resolved_claim in resolved.claims:
        if not resolved_claim.claim.status.allocation:
            with concerning(resolved_claim.label):
                requests += ClaimReader(state, resolved, resolved_claim, classes).requests()
        if len(requests) > MAX_REQUESTS:
            raise PodRejected.invalid(f"its claims have more than {MAX_REQUESTS} requests")
    devices = fewest_devices(requests)
    if devices > _MAX_DEVICES:
        raise PodRejected.invalid(f"its claims ask for {devices} devices, and a pod can have {_MAX_DEVICES}")
    _check_origins(requests)
    _check_macs(requests)
    _check_links(requests)
    _check_interface_names(requests)
    if resolved.pod.spec.host_network and any(sub.interface for alternatives in requests for sub in alternatives):
        raise PodRejected.invalid("a hostNetwork pod cannot have interfaces of its own")
    if resolved.ownership and resolved.ownership.kept:
        requests = inherit(requests, resolved.ownership)
    return ClaimDemand(state, requests)


def _check_origins(requests: list[tuple[SubRequest, ...]]) -> None:
    """Rejects a claim that passes itself off as a definition, for which nodes allow more."""
    for subrequest in itertools.chain.from_iterable(requests):
        definition = subrequest.interface.definition if subrequest.interface else None
        if definition is None or subrequest.claim.label == NETWORKS_LABEL:
            continue
        if definition.only_multus:
            problem = f"{definition.name} needs Multus and a managed namespace: {definition.only_multus}"
            raise PodRejected.invalid(f"NetworkAttachmentDefinition {problem}")
        raise PodRejected.invalid(f"{subrequest.label}: only Moorline's agent sets the key {DEFINITION}")


def _check_interface_names(requests: list[tuple[SubRequest, ...]]) -> None:
    """Rejects the pod if two requests name the same interface. The alternatives of one request may."""
    taken: dict[str, SubRequest] = {}
    for alternatives in requests:
        by_name = {sub.interface.name: sub for sub in alternatives if sub.interface and sub.interface.name}
        for name, subrequest in by_name.items():
            if name in taken or name in ("eth0", "lo"):
                holder = taken[name].label if name in taken else "the pod's own network"
                raise PodRejected.invalid(f"{subrequest.label}: interface name {name!r} is already used by {holder}")
            taken[name] = subrequest


def _check_links(requests: list[tuple[SubRequest, ...]]) -> None:
    """Rejects the pod if no node could make one of its interfaces, or all of those that have no alternative."""
    for subrequest in itertools.chain.from_iterable(requests):
        if subrequest.interface and (problem := lacks_addresses(subrequest.interface)):
            raise PodRejected.invalid(f"{subrequest.label}: {problem}")
    certain = [only.interface for only, *others in requests if only.interface and not others]
    if problem := clash_among(certain):
        raise PodRejected.invalid(problem)


def _check_macs(requests: list[tuple[SubRequest, ...]]) -> None:
    """Rejects the pod if two requests without alternatives would put the same MAC address on one segment."""
    interfaces = [
        alternatives[0].interface
        for alternatives in requests
        if len(alternatives) == 1
        and alternatives[0].interface
        and alternatives[0].interface.mac
        and not alternatives[0].interface.needs_multus
    ]
    for one, other in itertools.combinations(interfaces, 2):
        if one.mac == other.mac and one.segment.meets(other.segment):
            raise PodRejected.invalid(f"two of its interfaces would have MAC address {one.mac} on one network")
