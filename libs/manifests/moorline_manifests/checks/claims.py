"""Claims, templates and classes, whether or not a pod uses them. The engine's own claim reader judges them."""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from moorline_manifests.checks import selectors
from moorline_manifests.checks.configs import ConfigChecker
from moorline_manifests.contents import Item, Manifests
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds, names
from moorline_model.field_errors import FieldError, FieldPath, suggestion
from moorline_model.k8s.claims import Cel, ClaimSpec, DeviceClass, Exactly, Request, ResourceClaim, Selector
from moorline_model.k8s.clusterapi import DeviceTemplate
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.k8s.pods import Container, Pod, PodSpec
from moorline_model.network.addresses import Cidr, parse_cidr
from moorline_model.network.cni import Interface
from moorline_model.network.subnets import Subnet, implied_subnet
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.text import clause
from moorline_model.reasons.verdicts import Invalid, codes_of
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import DeviceDescription
from moorline_scheduling.dra.demand import BUILT_IN_CLASS, ClaimReader, SubRequest
from moorline_scheduling.engine import evaluate
from moorline_scheduling.errors import PodRejected, SubnetSelectorFailed, SurplusAddresses
from moorline_scheduling.network.links import contradicts, wanted
from moorline_scheduling.network.needs import SubnetSelection, is_about_subnets
from moorline_scheduling.resolved_pod import ResolvedClaim, ResolvedPod

BARE_POD = PodSpec((Container("main"),))
_ANY_DEVICE, _ANY_SUBNET = Selector(Cel("true")), Selector(Cel("'subnet' != ''"))
_NO_CLASS = ""
_NEEDS_THE_SUBNET = re.compile(r"subnetName|labels\.moorline\.dev")
_CIDR = re.compile(r"""["']([0-9a-fA-F.:]+/\d{1,3})["']""")


class Interfaces(NamedTuple):
    """What a claim gives its pod."""

    number: int
    taken: frozenset[str]
    """The interface names and VLAN ids, in words, that nothing else in the pod can have too."""


class ClaimChecker:
    """Checks the classes and taint rules when it is made."""

    def __init__(self, manifests: Manifests, states: list[ClusterState]) -> None:
        declared = [item.value for item in manifests.of(kinds.SUBNET)]
        self.states, self.configs = states, ConfigChecker(declared)
        self.subnets = [replace(s, spec=replace(s.spec, clusters=(), namespaces=())) for s in declared]
        self.anywhere = ClusterState("", address_cache=AddressCache.owning(self.subnets))
        published_devices = [
            published
            for state in states
            for pool in state.inventory.pools.values()
            for published in pool.published_devices
        ]
        self.nics = list(
            {(o.id.name, o.description): o for o in published_devices if o.id.driver == names.DRIVER}.values()
        )
        self.devices = {published.description for published in published_devices if published.id.driver != names.DRIVER}
        for template in (each for each in manifests.scaling.objects if isinstance(each, DeviceTemplate)):
            self.devices |= {DeviceDescription.of(s.driver, d) for s in template.spec.slices for d in s.devices}
        self.classes, self.faulty_classes = {BUILT_IN_CLASS.name: BUILT_IN_CLASS}, set[str]()
        self.class_ranges: dict[str, list[tuple[str, Cidr]]] = {}
        for item in manifests.of(kinds.CLASS):
            self._check_class(item)
        for item in manifests.of(kinds.TAINT_RULE):
            if selector := item.value.spec.device_selector:
                _sound(item.document, ("spec", "deviceSelector"), selector.selectors)

    def check(self, item: Item) -> Interfaces:
        return _Claim(self, item).check()

    def _check_class(self, item: Item) -> None:
        own: DeviceClass = item.value
        sound = _sound(item.document, ("spec",), own.spec.selectors)
        expressions = [each.cel.expression for each in sound if each.cel]
        for expression, problem in selectors.failures(expressions, self.devices):
            item.document.error(("spec", "selectors", expressions.index(expression), "cel", "expression"), problem)
            self.faulty_classes.add(own.name)
        if sound != own.spec.selectors or item.document.is_spoiled("spec"):
            self.faulty_classes.add(own.name)
        self.class_ranges[own.name] = self.configs.check(item)
        self.classes[own.name] = replace(own, spec=replace(own.spec, selectors=sound))


def _sound(document: Document, path: FieldPath, listed: tuple[Selector, ...]) -> tuple[Selector, ...]:
    """Reports the broken selectors, and puts ones that accept anything in their places."""
    result = list(listed)
    for index, selector in enumerate(listed):
        if problem := selectors.fault_of(selector):
            if not document.is_spoiled(*path, "selectors", index):
                document.error((*path, "selectors", index, *(("cel", "expression") if selector.cel else ())), problem)
            result[index] = _ANY_SUBNET if selector.cel and is_about_subnets(selector.cel.expression) else _ANY_DEVICE
    return tuple(result)


def _exclusive(subrequest: SubRequest, *, sure: bool) -> Iterator[str]:
    """An alternative's VLAN id is not sure to be taken, since another may do."""
    if subrequest.interface and subrequest.interface.name:
        yield f"interface name {subrequest.interface.name!r}"
    if subrequest.interface and subrequest.interface.vlan and subrequest.interface.parent and sure:
        yield wanted(subrequest.interface)


class _Claim(ClaimReader):
    """The engine's reader, made to note each refusal on its field and read on."""

    def __init__(self, world: ClaimChecker, item: Item) -> None:
        self._world, self._document = world, item.document
        self._claim: ResourceClaim = item.value if item.kind is kinds.CLAIM else item.value.instance(item.value.name)
        self._path: FieldPath = ("spec", "devices") if item.kind is kinds.CLAIM else ("spec", "spec", "devices")
        self._places: dict[str, tuple[FieldPath, Exactly]] = {}
        spec, self._pod = self._claim.spec, Pod(ObjectMeta("pod", item.value.namespace, "pod"), spec=BARE_POD)
        self._faulty = bool(spec.class_names & world.faulty_classes) or self._document.is_spoiled("spec")
        self._alternatives: dict[str, list[SubRequest]] = {}
        self._lost_addresses = False
        """Some interface's ranges could not be read, so a request for a subnet cannot be judged."""
        self._undeclared = world.configs.check(item)
        self._undeclared += [each for name in spec.class_names for each in world.class_ranges.get(name, ())]
        requests = tuple(self._request(index, each) for index, each in enumerate(spec.devices.requests))
        asked = ResolvedClaim("", "", replace(self._claim, spec=ClaimSpec(replace(spec.devices, requests=requests))))
        unknown = {name: DeviceClass(ObjectMeta(name)) for name in (*spec.class_names, _NO_CLASS)}
        super().__init__(self._with_stand_ins(), ResolvedPod(self._pod), asked, unknown | world.classes)

    def check(self) -> Interfaces:
        try:
            self.requests()
        except PodRejected as refusal:
            self._refused_addresses(refusal)
        taken: set[str] = set()
        for alternatives in self._alternatives.values():
            for subrequest in alternatives:
                self._try_selectors(subrequest)
            for what, subrequest in {
                own: each for each in alternatives for own in _exclusive(each, sure=len(alternatives) == 1)
            }.items():
                if what in taken:
                    self._error(self._places[subrequest.name][0], f"{what} is used twice in this claim")
                taken.add(what)
        if not self._faulty and not taken & {"interface name 'eth0'", "interface name 'lo'"}:
            self._try_on_nodes()
        return Interfaces(
            sum(
                any(subrequest.interface for subrequest in alternatives) for alternatives in self._alternatives.values()
            ),
            frozenset(taken),
        )

    def refuse(self, reason: str, request: str, *field: str | int, about_addresses: bool = False) -> None:
        self._faulty = True
        if field == ("config",):  # its own check has said what is wrong with it
            self._lost_addresses = True
            return
        path = (*self._places[request][0], *field) if request else (*self._path, *field)
        if request and field[:1] == ("selectors",):
            path = self._selector_path(request, str(field[1]))
        for_subnet = request.partition("/")[0] not in self._alternatives and self._lost_addresses and about_addresses
        against_config = request and not field and (for_subnet or self._document.is_spoiled(*self._path, "config"))
        if not against_config and not self._document.is_spoiled(*path):
            self._error(path, reason)

    def _subrequest(self, name: str, spec: Exactly) -> SubRequest:
        alternatives = self._alternatives.setdefault(name.partition("/")[0], [])
        alternatives.append(subrequest := super()._subrequest(name, spec))
        return subrequest

    def _address(self, name: str, interface: Interface, selection: SubnetSelection) -> None:
        try:
            super()._address(name, interface, selection)
        except PodRejected as refusal:
            self._report(refusal, name)
            self._addressing.pop(name, None)
            self._lost_addresses = True

    def _error(self, path: FieldPath, problem: str) -> None:
        self._faulty = True
        self._document.error(path, problem)

    def _request(self, index: int, request: Request) -> Request:
        """Notes where each of its ways is written, and returns it with selectors that the engine can run."""
        alternatives, own = [], (*self._path, "requests", index)
        if not request.alternatives:
            self._error(own, f"request {request.name!r} needs exactly or firstAvailable")
            request = replace(request, exactly=Exactly(_NO_CLASS))
        for number, (name, subrequest) in enumerate(request.alternatives):
            path = (*own, "exactly") if request.exactly else (*own, "firstAvailable", number)
            self._places.setdefault(name, (path, subrequest))
            if subrequest.device_class_name not in (*self._world.classes, _NO_CLASS):
                hint = suggestion(subrequest.device_class_name, self._world.classes, 0.8)
                problem = (
                    f"DeviceClass {subrequest.device_class_name} is not in the files, so it must be in the fleet{hint}"
                )
                self._document.warn((*path, "deviceClassName"), problem)
            sound = _sound(self._document, path, subrequest.selectors)
            self._faulty |= sound != subrequest.selectors
            if self._undeclared:  # only the real Subnet could answer these
                sound = tuple(_ANY_SUBNET if s.cel and _NEEDS_THE_SUBNET.search(s.cel.expression) else s for s in sound)
            alternatives.append(replace(subrequest, selectors=sound))
        return (
            replace(request, exactly=alternatives[0])
            if request.exactly
            else replace(request, first_available=tuple(alternatives))
        )

    def _with_stand_ins(self) -> ClusterState:
        """For a range that the files do not declare, the fleet may have its CIDR, or one that a selector names."""
        if not self._undeclared:
            return self._world.anywhere
        stand_ins: list[Subnet] = []
        for network, cidr in self._undeclared:
            for block in {cidr, *(each for each in self._named_blocks() if each.overlaps(cidr))}:
                with contextlib.suppress(FieldError):
                    (subnet := implied_subnet(str(block), network)).usable()
                    stand_ins.append(replace(subnet, metadata=ObjectMeta(f"any-{subnet.name}")))
        return ClusterState("", address_cache=AddressCache.owning([*self._world.subnets, *stand_ins]))

    def _named_blocks(self) -> Iterator[Cidr]:
        for expression in (
            s.cel.expression for _, subrequest in self._places.values() for s in subrequest.selectors if s.cel
        ):
            for text in _CIDR.findall(expression):
                with contextlib.suppress(ValueError):
                    yield parse_cidr(text)

    def _selector_path(self, request: str, expression: str) -> FieldPath:
        """One that the request does not have is its class's."""
        path, subrequest = self._places[request]
        own = (
            n
            for n, selector in enumerate(subrequest.selectors)
            if selector.cel and selector.cel.expression == expression
        )
        return next(((*path, "selectors", n, "cel", "expression") for n in own), (*path, "deviceClassName"))

    def _refused_addresses(self, first: PodRejected) -> None:
        """It is about a request for a subnet, or else the first of the interfaces whose addresses do not add up."""
        if first.request in self._places:
            self._report(first, first.request)
            return
        follows = self._faulty or self._document.is_spoiled(*self._path)
        for name, addressing in self._addressing.items():
            try:
                addressing.needs()
            except PodRejected as refusal:
                if not (follows and isinstance(refusal, SurplusAddresses)):
                    self._report(refusal, name)
        self._faulty = True

    def _report(self, refusal: PodRejected, request: str) -> None:
        path, subrequest = self._places[request]
        about = [s.cel.expression for s in subrequest.selectors if s.cel and is_about_subnets(s.cel.expression)]
        path = self._selector_path(request, about[0]) if about else path
        verdict = refusal.verdict
        if isinstance(refusal, SubnetSelectorFailed):
            self._error(path, f"the selector {refusal.problem}")
        elif isinstance(verdict, Invalid) or ReasonCode.ADDRESS_RESERVED in codes_of(verdict):
            self._error(path, clause(verdict))
        else:
            self._document.warn(path, f"{clause(verdict)} in the files; its pods wait unless the fleet has one")

    def _try_selectors(self, subrequest: SubRequest) -> None:
        world, certain, expressions = self._world, True, subrequest.selectors
        if subrequest.interface:
            expressions = tuple(each for each in expressions if not contradicts((each,), subrequest.interface))
            devices = selectors.links_of(world.nics, subrequest.interface)
            if not (certain := bool(devices)):
                devices = selectors.links_of(
                    [selectors.usual_nic(subrequest.interface.parent or "eth0")], subrequest.interface
                )
        elif subrequest.device_class.name in world.classes.keys() - world.faulty_classes:
            devices = world.devices
        else:
            return
        for expression, problem in selectors.failures(expressions, devices):
            self._faulty = True
            self._document.report(
                "error" if certain else "warning", self._selector_path(subrequest.name, expression), problem
            )

    def _try_on_nodes(self) -> None:
        """Some refusals come only with the search for devices."""
        resolved = ResolvedPod(self._pod, (ResolvedClaim("claim", "", self._claim),))
        for state in self._world.states:
            if isinstance(verdict := evaluate(state, resolved), Invalid):
                self._error((*self._path, "requests"), verdict.reason)
                return
