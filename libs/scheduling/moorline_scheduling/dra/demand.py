"""Checks a pod's unallocated claims and puts their requests in the form that the search works on."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from moorline_model import names
from moorline_model.codec import encode
from moorline_model.field_errors import FieldError
from moorline_model.k8s.claims import (
    MAX_RESULTS,
    Cel,
    ClassSpec,
    Config,
    Constraint,
    DeviceClass,
    Exactly,
    Request,
    Selector,
    applies,
)
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.k8s.slices import Device
from moorline_model.network import cni
from moorline_model.network.devices import BANDWIDTH
from moorline_model.network.whereabouts import MAX_ADDRESSES
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.node_table import Integers, remember
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, compiled, selects
from moorline_scheduling.errors import PodRejected, concerning
from moorline_scheduling.network.address_choice import are_apart
from moorline_scheduling.network.links import contradicts, wanted
from moorline_scheduling.network.needs import (
    AddressNeed,
    InterfaceAddresses,
    SubnetSelection,
    is_about_subnets,
    network_of,
)
from moorline_scheduling.network.vlans import barred_ids
from moorline_scheduling.resolved_pod import MAX_REQUESTS, ResolvedClaim, ResolvedPod

_OUR_DRIVER = f'device.driver == "{names.DRIVER}"'
_MAX_DEVICES = 256
_MOST_DEMANDS = 256
BUILT_IN_CLASS = DeviceClass(ObjectMeta(names.DEVICE_CLASS), ClassSpec((Selector(Cel(_OUR_DRIVER)),)))


class ClaimOrigin(NamedTuple):
    """A claim, as in AskedClaim."""

    entry: str
    label: str


class SubRequest(NamedTuple):
    """One way to meet a request: the request itself, or one of its `firstAvailable` alternatives."""

    claim: ClaimOrigin
    name: str
    spec: Exactly
    device_class: DeviceClass
    selectors: tuple[str, ...]
    constraints: tuple[tuple[int, Constraint], ...]
    interface: cni.Interface | None
    needs: tuple[AddressNeed, ...]
    key: bytes
    """Equal for ways that match the same devices."""
    barred_vlans: frozenset[int] = frozenset()

    @property
    def bandwidth(self) -> int:
        asked = self.spec.capacity.requests.get(BANDWIDTH)
        return asked.units if asked else 0

    @property
    def label(self) -> str:
        return f"{self.claim.label}, request {self.name!r}" if self.claim.label else f"request {self.name!r}"


class ClaimDemand:
    """The devices and addresses that a pod asks for. Pods with equal claims share one."""

    def __init__(self, state: ClusterState, requests: list[tuple[SubRequest, ...]]) -> None:
        self.requests = requests
        """For each request, its ways in order of preference."""
        alternatives = [subrequest for each in requests for subrequest in each]
        self.owners = [subrequest for subrequest in alternatives for _ in subrequest.needs]
        self.needs = [need for subrequest in alternatives for need in subrequest.needs]
        self.simple = (
            len(alternatives) == len(requests)
            and len(alternatives) + len(self.needs) <= MAX_RESULTS
            and all((w.spec.allocation_mode, w.spec.count) == ("ExactCount", 1) for w in alternatives)
            and not any(subrequest.constraints or subrequest.spec.admin_access for subrequest in alternatives)
            and are_apart(self.needs)
        )
        """One device for each request, whatever the others get, and the same addresses on any node."""
        self.misses: dict[int, tuple[int, object]] = {}
        self._missed_at = np.zeros(0, np.int64)
        interfaces = [subrequest.interface for subrequest in alternatives if subrequest.interface]
        self.fixed = tuple(use for interface in interfaces for use in interface.fixed_uses(interface.segment))
        """The addresses and MACs that it asks for by number."""
        self._has_vlans = any(interface.picks_vlan or interface.segment.vlan for interface in interfaces)
        self._spaces = list({need.network: need.space for need in self.needs}.values())
        self._any_network = any(interface.ipam and interface.ipam.any_network for interface in interfaces)
        self._as_of = self._inputs(state)

    def holds(self, state: ClusterState) -> bool:
        """Says whether all that it was worked out from is unchanged."""
        return self._as_of == self._inputs(state)

    def _inputs(self, state: ClusterState) -> object:
        vlans = self._has_vlans and state.mentions.vlans_version
        addresses = self._spaces and state.mentions.addresses_version
        spaces = state.address_cache.spaces.values() if self._any_network else self._spaces
        return state.rules_version, vlans, addresses, [(space.plan, space.gateways) for space in spaces]

    def missed_at(self, rows: int) -> Integers:
        if len(self._missed_at) < rows:
            self._missed_at = np.pad(self._missed_at, (0, rows - len(self._missed_at)), constant_values=-1)
        return self._missed_at


def demand_key(resolved: ResolvedPod) -> bytes:
    """Returns a key that is equal for pods whose unallocated claims ask for the same."""
    pod = resolved.pod
    claims = [(entry, label, claim.spec) for entry, label, claim in resolved.claims if not claim.status.allocation]
    return encode((claims, resolved.classes, resolved.mentions, pod.namespace, pod.spec.host_network))


def demand_of(state: ClusterState, resolved: ResolvedPod) -> ClaimDemand:
    """Returns what the pod's unallocated claims ask for, from the state's cache if it can. Raises PodRejected."""
    key = demand_key(resolved)
    demand: ClaimDemand | None = state.demands.pop(key, None)
    if demand is None or not demand.holds(state):
        demand = _read_demand(state, resolved)
    remember(state.demands, key, demand, _MOST_DEMANDS)
    return demand


def _read_demand(state: ClusterState, resolved: ResolvedPod) -> ClaimDemand:
    classes = {c.name: c for c in (BUILT_IN_CLASS, *resolved.classes, *state.objects(DeviceClass).values())}
    requests: list[tuple[SubRequest, ...]] = []
    for asked in resolved.claims:
        if not asked.claim.status.allocation:
            with concerning(asked.label):
                requests += ClaimReader(state, resolved, asked, classes).requests()
        if len(requests) > MAX_REQUESTS:
            raise PodRejected.invalid(f"its claims have more than {MAX_REQUESTS} requests")
    if (
        devices := sum(min(subrequest.spec.count for subrequest in alternatives) for alternatives in requests)
    ) > _MAX_DEVICES:
        raise PodRejected.invalid(f"its claims ask for {devices} devices, and a pod can have {_MAX_DEVICES}")
    _refuse_repeated_macs(requests)
    taken: dict[str, SubRequest] = {}
    for alternatives in requests:
        for name, subrequest in {w.interface.name: w for w in alternatives if w.interface and w.interface.name}.items():
            if name in taken or name in ("eth0", "lo"):
                holder = taken[name].label if name in taken else "the pod's own network"
                raise PodRejected.invalid(f"{subrequest.label}: interface name {name!r} is already used by {holder}")
            taken[name] = subrequest
    if resolved.pod.spec.host_network and any(
        subrequest.interface for alternatives in requests for subrequest in alternatives
    ):
        raise PodRejected.invalid("a hostNetwork pod cannot have interfaces of its own")
    return ClaimDemand(state, requests)


def _refuse_repeated_macs(requests: list[tuple[SubRequest, ...]]) -> None:
    certain = [
        alternatives[0].interface
        for alternatives in requests
        if len(alternatives) == 1 and alternatives[0].interface and alternatives[0].interface.mac
    ]
    for one, other in itertools.combinations(certain, 2):
        if one.mac == other.mac and one.segment.meets(other.segment):
            raise PodRejected.invalid(f"two of its interfaces would have MAC address {one.mac} on one network")


def _selects_our_driver(expression: str) -> bool:
    """It names our driver, and not in order to prefer the others' devices to ours."""
    if names.DRIVER not in expression:
        return False
    ours, other = (
        selects((expression,), DeviceDescription.of(driver, Device(""))) for driver in (names.DRIVER, "other")
    )
    return ours is not False or other is False


class ClaimReader:
    def __init__(
        self, state: ClusterState, resolved: ResolvedPod, asked: ResolvedClaim, classes: dict[str, DeviceClass]
    ) -> None:
        self._state, self._resolved, self._classes = state, resolved, classes
        self._origin, self._devices = ClaimOrigin(asked.entry, asked.label), asked.claim.spec.devices
        self._addressing: dict[str, InterfaceAddresses] = {}

    def refuse(self, reason: str, request: str, *field: str | int, about_addresses: bool = False) -> None:
        """Raises PodRejected. `check` overrides this, notes the problem on its field, and reads on.

        The field is the request's, or with no request the claim's. `about_addresses` is set if the request and the
        CNI config disagree about those.
        """
        raise PodRejected.invalid(reason)

    def requests(self) -> list[tuple[SubRequest, ...]]:
        self._check_names()
        subnet_selections = {r.name: found for r in self._devices.requests if (found := self._subnet_selection(r))}
        requests = [
            tuple(self._subrequest(name, spec) for name, spec in request.alternatives)
            for request in self._devices.requests
            if request.name not in subnet_selections
        ]
        for selection in subnet_selections.values():
            if not any(addressing.answer(selection) for addressing in self._addressing.values()):
                self.refuse(
                    f"request {selection.request!r} contradicts the CNI config, "
                    f"which does not take {selection.amount} address(es) from a subnet that the request selects",
                    selection.request,
                    about_addresses=True,
                )
        fewest = sum(min(subrequest.spec.count for subrequest in alternatives) for alternatives in requests)
        if fewest > MAX_RESULTS:
            self.refuse(f"it asks for {fewest} devices, and a claim can hold {MAX_RESULTS}", "", "requests")
        needs = {name: addressing.needs() for name, addressing in self._addressing.items()}
        return [
            tuple(subrequest._replace(needs=needs.get(subrequest.name, ())) for subrequest in alternatives)
            for alternatives in requests
        ]

    def _check_names(self) -> None:
        known = [request.name for request in self._devices.requests]
        known += [name for request in self._devices.requests for name, _ in request.alternatives if "/" in name]
        for n, request in enumerate(self._devices.requests):
            if bool(request.exactly) == bool(request.first_available) or known.index(request.name) < n:
                reason = f"request {request.name!r} needs its own name, and exactly or firstAvailable"
                self.refuse(reason, "", "requests", n)
        for n, constraint in enumerate(self._devices.constraints):
            if bool(constraint.match_attribute) == bool(constraint.distinct_attribute):
                reason = "only constraints with one of matchAttribute and distinctAttribute are supported"
                self.refuse(reason, "", "constraints", n)
        for key in ("constraints", "config"):
            for n, entry in enumerate(getattr(self._devices, key)):
                for name in (name for name in entry.requests if name not in known):
                    reason = f"a config or constraint names request {name!r}, which the claim does not have"
                    self.refuse(reason, "", key, n, "requests", entry.requests.index(name))

    def _class(self, spec: Exactly) -> DeviceClass:
        if spec.device_class_name not in self._classes:
            raise PodRejected.pending(ReasonCode.CLASS_MISSING, spec.device_class_name)
        return self._classes[spec.device_class_name]

    def _selectors(self, name: str, spec: Exactly) -> Iterator[str]:
        for selector in (*self._class(spec).spec.selectors, *spec.selectors):
            self._state.budget.check()
            if not selector.cel:
                raise PodRejected.invalid(f"request {name!r}: only CEL selectors are supported")
            if isinstance(program := compiled(selector.cel.expression), SelectorError):
                raise PodRejected.invalid(f"request {name!r}: a selector {program.problem}")
            yield selector.cel.expression

    def _configs(self, name: str, spec: Exactly) -> list[Config]:
        """The claim's CNI configs for this request, or else its class's."""
        for configs in (self._devices.config, self._class(spec).spec.config):
            if ours := [
                c for c in configs if c.opaque and c.opaque.driver == names.DRIVER and applies(c.requests, name)
            ]:
                return ours
        return []

    def _is_ours(self, name: str, spec: Exactly) -> bool:
        """The built-in class, a class that selects our driver, or any request that a CNI config names."""
        selectors = self._class(spec).spec.selectors
        return (
            spec.device_class_name == names.DEVICE_CLASS
            or any(each.cel and _selects_our_driver(each.cel.expression) for each in selectors)
            or any(c.requests or c in self._class(spec).spec.config for c in self._configs(name, spec))
        )

    def _subnet_selection(self, request: Request) -> SubnetSelection | None:
        spec = request.exactly
        if not spec or len(self._devices.requests) == 1 or not self._is_ours(request.name, spec):
            return None
        selectors, ips = tuple(self._selectors(request.name, spec)), spec.capacity.requests.get("ips")
        if any(c.requests for c in self._configs(request.name, spec)) or not (
            ips or any(map(is_about_subnets, selectors))
        ):
            return None
        self._refuse_extras(request.name, spec, "ips")
        if any(applies(constraint.requests, request.name) for constraint in self._devices.constraints):
            self.refuse(f"request {request.name!r}: a constraint on a subnet is not supported", "", "constraints")
        count = spec.count * (ips.units if ips else 1)
        if not 1 <= count <= MAX_ADDRESSES:
            reason = f"request {request.name!r} asks for {count} addresses; an interface has 1 to {MAX_ADDRESSES}"
            self.refuse(reason, request.name)
        return SubnetSelection(request.name, selectors, min(count, MAX_ADDRESSES))

    def _refuse_extras(self, name: str, spec: Exactly, *allowed: str) -> None:
        extras = [("capacity", f"capacity {key!r}") for key in spec.capacity.requests if key not in allowed]
        if spec.admin_access:
            extras.append(("adminAccess", "adminAccess"))
        if spec.allocation_mode != "ExactCount":
            extras.append(("allocationMode", f"allocationMode {spec.allocation_mode}"))
        for field, extra in extras:
            self.refuse(f"request {name!r}: {extra} is not supported for network devices", name, field)

    def _subrequest(self, name: str, spec: Exactly) -> SubRequest:
        if spec.allocation_mode not in ("ExactCount", "All"):
            reason = f"request {name!r}: allocationMode {spec.allocation_mode!r} is not supported"
            self.refuse(reason, name, "allocationMode")
        selectors, interface = tuple(self._selectors(name, spec)), None
        barred: frozenset[int] = frozenset()
        if self._is_ours(name, spec) and (interface := self._interface(name, spec)):
            about_subnets = tuple(filter(is_about_subnets, selectors))
            selectors = tuple(s for s in selectors if s not in about_subnets and s != _OUR_DRIVER)
            for selector in (each for each in selectors if contradicts((each,), interface)):
                self.refuse(
                    f"request {name!r} contradicts its CNI config, which is for {wanted(interface)}: "
                    f"selector `{' '.join(selector.split())}` rejects that",
                    *(name, "selectors", selector),
                )
            ips = spec.capacity.requests.get("ips")
            if ips and ips.units > MAX_ADDRESSES:
                reason = f"request {name!r} asks for {ips.units} addresses; an interface has 1 to {MAX_ADDRESSES}"
                self.refuse(reason, name, "capacity")
            self._address(
                name, interface, SubnetSelection(name, about_subnets, min(ips.units, MAX_ADDRESSES) if ips else None)
            )
            mentions = (*self._state.mentions.vlans, *(each for each in self._resolved.mentions if each.is_vlan))
            asking = (*self._class(spec).spec.selectors, *spec.selectors)
            barred = barred_ids(interface, asking, self._resolved.pod.namespace, mentions)
        constraints = tuple((n, c) for n, c in enumerate(self._devices.constraints) if applies(c.requests, name))
        link = interface and (interface.plugin, interface.parent, interface.vlan, interface.link_mode)
        key = encode((selectors, spec.tolerations, spec.capacity, link, sorted(barred)))
        return SubRequest(
            self._origin, name, spec, self._class(spec), selectors, constraints, interface, (), key, barred
        )

    def _interface(self, name: str, spec: Exactly) -> cni.Interface | None:
        self._refuse_extras(name, spec, "ips", BANDWIDTH)
        if spec.count != 1:
            self.refuse(f"request {name!r}: count must be 1; use a request for each interface", name, "count")
        configs = self._configs(name, spec)
        if len(configs) != 1 or not configs[0].opaque:
            self.refuse(f"request {name!r} needs one CNI config for {names.DRIVER}, and has {len(configs)}", name)
            return None
        try:
            return cni.interface_of(configs[0].opaque.parameters)
        except FieldError as error:
            self.refuse(f"request {name!r}: {error}", "", "config")
            return None

    def _address(self, name: str, interface: cni.Interface, selection: SubnetSelection) -> None:
        asks = bool(selection.selectors) or selection.amount is not None
        if interface.ipam:
            network = network_of(interface.ipam, self._state.address_cache)
            interface = interface._replace(ipam=interface.ipam._replace(network=network))
            space = self._state.address_cache.space(network)
            mentions = (*self._state.mentions.addresses, *self._resolved.mentions)
            cluster, namespace = self._state.name, self._resolved.pod.namespace
            self._addressing[name] = InterfaceAddresses(name, interface, space, cluster, namespace, mentions)
        if asks and not (interface.ipam and self._addressing[name].answer(selection)):
            reason = f"request {name!r} contradicts its CNI config: the subnets or address counts differ"
            self.refuse(reason, name, about_addresses=True)
