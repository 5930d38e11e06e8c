"""Checks claims, templates and classes with the engine's own claim reader, whether or not a pod uses them."""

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
from moorline_model.network.config_rules import clash_among, lacks_addresses
from moorline_model.network.subnets import Subnet, implied_subnet
from moorline_model.reasons.codes import LINK_UNFIT, ReasonCode
from moorline_model.reasons.text import clause, summary
from moorline_model.reasons.verdicts import Invalid, Unschedulable, codes_of
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import DeviceDescription
from moorline_scheduling.dra.claim_reader import BUILT_IN_CLASS, ClaimReader
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.engine import evaluate
from moorline_scheduling.errors import PodRejected, SubnetSelectorFailed, SurplusAddresses
from moorline_scheduling.network.links import contradicts, wanted
from moorline_scheduling.network.needs import SubnetSelection, is_about_subnets
from moorline_scheduling.resolved_pod import ResolvedClaim, ResolvedPod

BARE_POD = PodSpec((Container("main"),))
_ANY_DEVICE = Selector(Cel("true"))
_ANY_SUBNET = Selector(Cel("'subnet' != ''"))
_NO_CLASS = ""
_NEEDS_THE_SUBNET = re.compile(r"subnetName|labels\.moorline\.dev")
_CIDR = re.compile(r"""["']([0-9a-fA-F.:]+/\d{1,3})["']""")


class Interfaces(NamedTuple):
    """What a claim gives its pod."""

    number: int
    taken: frozenset[str]
    """The interface names and VLAN ids, in words, that nothing else in the pod can have too."""
    certain: tuple[Interface, ...]
    """The interfaces that have no alternative."""


class ClaimChecker:
    """Checks claims and templates against the rest of the files. Its constructor checks the classes and taint rules."""

    def __init__(self, manifests: Manifests, states: list[ClusterState]) -> None:
        declared = [item.value for item in manifests.of(kinds.SUBNET)]
        self.states = states
        self.configs = ConfigChecker(declared)
        self.subnets = [replace(subnet, spec=replace(subnet.spec, clusters=(), namespaces=())) for subnet in declared]
        self.unrestricted_state = ClusterState("", address_cache=AddressCache.owning(self.subnets))
        """A cluster in which every namespace reaches every Subnet."""
        pools = [pool for state in states for pool in state.inventory.pools.values()]
        published = [device for pool in pools for device in pool.published_devices]
        distinct_nics = {(nic.id.name, nic.description): nic for nic in published if nic.id.driver == names.DRIVER}
        self.nics = list(distinct_nics.values())
        self.devices = {device.description for device in published if device.id.driver != names.DRIVER}
        for template in manifests.scaling.objects:
            if isinstance(template, DeviceTemplate):
                for device_slice in template.spec.slices:
                    self.devices |= {
                        DeviceDescription.of(device_slice.driver, device) for device in device_slice.devices
                    }
        self.classes = {BUILT_IN_CLASS.name: BUILT_IN_CLASS}
        self.faulty_classes: set[str] = set()
        self.class_ranges: dict[str, list[tuple[str, Cidr]]] = {}
        for item in manifests.of(kinds.CLASS):
            self._check_class(item)
        for item in manifests.of(kinds.TAINT_RULE):
            if selector := item.value.spec.device_selector:
                _check_selectors(item.document, ("spec", "deviceSelector"), selector.selectors)

    def check(self, item: Item) -> Interfaces:
        return _CheckingReader(self, item).check()

    def _check_class(self, item: Item) -> None:
        device_class: DeviceClass = item.value
        runnable = _check_selectors(item.document, ("spec",), device_class.spec.selectors)
        expressions = _expressions(runnable)
        for expression, problem in selectors.failures(expressions, self.devices):
            item.document.error(("spec", "selectors", expressions.index(expression), "cel", "expression"), problem)
            self.faulty_classes.add(device_class.name)
        if runnable != device_class.spec.selectors or item.document.is_spoiled("spec"):
            self.faulty_classes.add(device_class.name)
        self.class_ranges[device_class.name] = self.configs.check(item)
        self.classes[device_class.name] = replace(device_class, spec=replace(device_class.spec, selectors=runnable))


def _check_selectors(document: Document, path: FieldPath, written: tuple[Selector, ...]) -> tuple[Selector, ...]:
    """Reports the broken selectors. Returns all of them, with each broken one replaced by one that accepts anything."""
    runnable = list(written)
    for index, selector in enumerate(written):
        if problem := selectors.fault_of(selector):
            if not document.is_spoiled(*path, "selectors", index):
                field = ("cel", "expression") if selector.cel else ()
                document.error((*path, "selectors", index, *field), problem)
            runnable[index] = _ANY_SUBNET if selector.cel and is_about_subnets(selector.cel.expression) else _ANY_DEVICE
    return tuple(runnable)


def _expressions(written: tuple[Selector, ...]) -> list[str]:
    return [selector.cel.expression for selector in written if selector.cel]


def _exclusive_resources(alternatives: list[SubRequest]) -> dict[str, SubRequest]:
    """Returns the interface names and VLAN ids that a request takes, in words, each with the subrequest that does.

    A VLAN id counts only if the request has no other alternative.
    """
    resources = {}
    for subrequest in alternatives:
        interface = subrequest.interface
        if interface and interface.name:
            resources[f"interface name {interface.name!r}"] = subrequest
        if interface and interface.vlan and interface.parent and len(alternatives) == 1:
            resources[wanted(interface)] = subrequest
    return resources


class _CheckingReader(ClaimReader):
    """Reads one claim as the engine does, but reports each refusal on its field and reads on."""

    def __init__(self, checker: ClaimChecker, item: Item) -> None:
        self._checker = checker
        self._document = item.document
        self._claim: ResourceClaim = item.value if item.kind is kinds.CLAIM else item.value.instance(item.value.name)
        self._path: FieldPath = ("spec", "devices") if item.kind is kinds.CLAIM else ("spec", "spec", "devices")
        self._paths: dict[str, FieldPath] = {}
        """Where each subrequest is written, by name."""
        self._written_selectors: dict[str, tuple[Selector, ...]] = {}
        self._pod = Pod(ObjectMeta("pod", item.value.namespace, uid="pod"), spec=BARE_POD)
        spec = self._claim.spec
        self._faulty = bool(spec.class_names & checker.faulty_classes) or self._document.is_spoiled("spec")
        self._alternatives: dict[str, list[SubRequest]] = {}
        self._ranges_unreadable = False
        """Some interface's ranges could not be read, so a request for a subnet cannot be judged."""
        self._undeclared_ranges = checker.configs.check(item)
        for name in spec.class_names:
            self._undeclared_ranges += checker.class_ranges.get(name, ())
        requests = tuple(self._check_request(index, request) for index, request in enumerate(spec.devices.requests))
        runnable_claim = replace(self._claim, spec=ClaimSpec(replace(spec.devices, requests=requests)))
        empty_classes = {name: DeviceClass(ObjectMeta(name)) for name in (*spec.class_names, _NO_CLASS)}
        super().__init__(
            self._state_with_assumed_subnets(),
            ResolvedPod(self._pod),
            ResolvedClaim("", "", runnable_claim),
            empty_classes | checker.classes,
        )

    def check(self) -> Interfaces:
        try:
            self.requests()
        except PodRejected as refusal:
            self._report_address_refusals(refusal)
        taken: set[str] = set()
        interface_names: set[str | None] = set()
        interface_count = 0
        for alternatives in self._alternatives.values():
            for subrequest in alternatives:
                self._try_selectors(subrequest)
            for resource, subrequest in _exclusive_resources(alternatives).items():
                if resource in taken:
                    self._error(self._paths[subrequest.name], f"{resource} is used twice in this claim")
                taken.add(resource)
            if interfaces := [subrequest.interface for subrequest in alternatives if subrequest.interface]:
                interface_names.update(interface.name for interface in interfaces)
                interface_count += 1
        requests = filter(None, self._alternatives.values())
        certain = tuple(only.interface for only, *others in requests if only.interface and not others)
        if problem := clash_among(certain):
            self._error((*self._path, "requests"), problem)
            certain = ()
        is_incomplete = any(map(lacks_addresses, certain))  # which is a fault only of the pods that use it so
        if not (self._faulty or is_incomplete or interface_names & {"eth0", "lo"}):
            self._try_on_nodes()
        return Interfaces(interface_count, frozenset(taken), certain)

    def refuse(self, reason: str, request: str, *field: str | int, about_addresses: bool = False) -> None:
        """Reports the refusal on its field, unless it only follows from a problem that is already reported."""
        self._faulty = True
        if field == ("config",):  # ConfigChecker has said what is wrong with it
            self._ranges_unreadable = True
            return
        path = (*self._paths[request], *field) if request else (*self._path, *field)
        if request and field[:1] == ("selectors",):
            path = self._selector_path(request, str(field[1]))
        is_subnet_request = request.partition("/")[0] not in self._alternatives
        needs_unread_ranges = is_subnet_request and about_addresses and self._ranges_unreadable
        config_is_broken = needs_unread_ranges or self._document.is_spoiled(*self._path, "config")
        follows_from_config = request and not field and config_is_broken
        if not follows_from_config and not self._document.is_spoiled(*path):
            self._error(path, reason)

    def _subrequest(self, name: str, spec: Exactly) -> SubRequest:
        alternatives = self._alternatives.setdefault(name.partition("/")[0], [])
        subrequest = super()._subrequest(name, spec)
        alternatives.append(subrequest)
        return subrequest

    def _address(self, name: str, interface: Interface, selection: SubnetSelection) -> None:
        try:
            super()._address(name, interface, selection)
        except PodRejected as refusal:
            self._report(refusal, name)
            self._addressing.pop(name, None)
            self._ranges_unreadable = True

    def _error(self, path: FieldPath, problem: str) -> None:
        self._faulty = True
        self._document.error(path, problem)

    def _check_request(self, index: int, request: Request) -> Request:
        """Returns the request with selectors that the engine can run, and notes where its subrequests are written."""
        request_path = (*self._path, "requests", index)
        if not request.alternatives:
            self._error(request_path, f"request {request.name!r} needs exactly or firstAvailable")
            request = replace(request, exactly=Exactly(_NO_CLASS))
        alternatives = []
        for number, (name, subrequest) in enumerate(request.alternatives):
            path = (*request_path, "exactly") if request.exactly else (*request_path, "firstAvailable", number)
            self._paths.setdefault(name, path)
            self._written_selectors.setdefault(name, subrequest.selectors)
            class_name = subrequest.device_class_name
            if class_name not in (*self._checker.classes, _NO_CLASS):
                hint = suggestion(class_name, self._checker.classes, 0.8)
                problem = f"DeviceClass {class_name} is not in the files, so it must be in the fleet{hint}"
                self._document.warn((*path, "deviceClassName"), problem)
            runnable = _check_selectors(self._document, path, subrequest.selectors)
            self._faulty |= runnable != subrequest.selectors
            if self._undeclared_ranges:  # only the real Subnet could answer a selector on its name or labels
                runnable = tuple(
                    _ANY_SUBNET if selector.cel and _NEEDS_THE_SUBNET.search(selector.cel.expression) else selector
                    for selector in runnable
                )
            alternatives.append(replace(subrequest, selectors=runnable))
        if request.exactly:
            return replace(request, exactly=alternatives[0])
        return replace(request, first_available=tuple(alternatives))

    def _state_with_assumed_subnets(self) -> ClusterState:
        """Returns a cluster with the files' Subnets, and those that the fleet may have for the undeclared ranges.

        For such a range, the fleet may have the range's own CIDR, or an overlapping one that a selector names.
        """
        if not self._undeclared_ranges:
            return self._checker.unrestricted_state
        assumed: list[Subnet] = []
        for network, cidr in self._undeclared_ranges:
            for block in {cidr, *filter(cidr.overlaps, self._cidrs_in_selectors())}:
                with contextlib.suppress(FieldError):
                    subnet = implied_subnet(str(block), network)
                    subnet.usable()  # raises if the block makes no valid Subnet
                    assumed.append(replace(subnet, metadata=ObjectMeta(f"any-{subnet.name}")))
        return ClusterState("", address_cache=AddressCache.owning([*self._checker.subnets, *assumed]))

    def _cidrs_in_selectors(self) -> Iterator[Cidr]:
        for written in self._written_selectors.values():
            for expression in _expressions(written):
                for text in _CIDR.findall(expression):
                    with contextlib.suppress(ValueError):
                        yield parse_cidr(text)

    def _selector_path(self, request: str, expression: str) -> FieldPath:
        """Returns where the request has this selector, or its `deviceClassName` if the selector is its class's."""
        for index, selector in enumerate(self._written_selectors[request]):
            if selector.cel and selector.cel.expression == expression:
                return (*self._paths[request], "selectors", index, "cel", "expression")
        return (*self._paths[request], "deviceClassName")

    def _report_address_refusals(self, first: PodRejected) -> None:
        """Reports `first` if it names a request, or else each interface whose addresses do not add up.

        The engine stops at the first such interface, so each is tried again here.
        """
        if first.request in self._paths:
            self._report(first, first.request)
            return
        already_faulty = self._faulty or self._document.is_spoiled(*self._path)
        for name, addressing in self._addressing.items():
            try:
                addressing.needs()
            except PodRejected as refusal:
                if not (already_faulty and isinstance(refusal, SurplusAddresses)):
                    self._report(refusal, name)
        self._faulty = True

    def _report(self, refusal: PodRejected, request: str) -> None:
        """Reports a refusal of the request's addresses, on its first subnet selector if it has one."""
        about_subnets = list(filter(is_about_subnets, _expressions(self._written_selectors[request])))
        path = self._selector_path(request, about_subnets[0]) if about_subnets else self._paths[request]
        verdict = refusal.verdict
        if isinstance(refusal, SubnetSelectorFailed):
            self._error(path, f"the selector {refusal.problem}")
        elif isinstance(verdict, Invalid) or ReasonCode.ADDRESS_RESERVED in codes_of(verdict):
            self._error(path, clause(verdict))
        else:
            self._document.warn(path, f"{clause(verdict)} in the files; its pods wait unless the fleet has one")

    def _try_selectors(self, subrequest: SubRequest) -> None:
        """Runs the selectors on the files' devices, and reports those that fail.

        If the files have no NIC for an interface, a typical one is used, and a failure is only a warning.
        """
        expressions = subrequest.selectors
        on_real_devices = True
        if interface := subrequest.interface:
            expressions = tuple(expression for expression in expressions if not contradicts((expression,), interface))
            devices = selectors.links_of(self._checker.nics, interface)
            if not devices:
                on_real_devices = False
                devices = selectors.links_of([selectors.usual_nic(interface.parent or "eth0")], interface)
        elif subrequest.device_class.name in self._checker.classes.keys() - self._checker.faulty_classes:
            devices = self._checker.devices
        else:
            return
        for expression, problem in selectors.failures(expressions, devices):
            self._faulty = True
            path = self._selector_path(subrequest.name, expression)
            self._document.report("error" if on_real_devices else "warning", path, problem)

    def _try_on_nodes(self) -> None:
        """Evaluates the claim in each cluster, since some refusals come only from the search for devices."""
        resolved = ResolvedPod(self._pod, (ResolvedClaim("claim", "", self._claim),))
        unschedulable = []
        for state in self._checker.states:
            verdict = evaluate(state, resolved)
            if isinstance(verdict, Invalid):
                self._error((*self._path, "requests"), verdict.reason)
                return
            if isinstance(verdict, Unschedulable):
                unschedulable.append(verdict)
        shortages = (shortage for verdict in unschedulable for shortage in verdict.shortages)
        unfit = [shortage for shortage in shortages if shortage.code in (*LINK_UNFIT, ReasonCode.VLAN_RESERVED)]
        if unfit and len(unschedulable) == len(self._checker.states):
            self._document.warn((*self._path, "config"), f"no node in the files can make it: {summary(unfit)}")
