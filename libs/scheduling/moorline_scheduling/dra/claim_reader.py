"""Validates one claim, and turns its requests into sub-requests."""

from collections.abc import Iterator

from moorline_model import names
from moorline_model.codec import encode
from moorline_model.field_errors import FieldError
from moorline_model.k8s.claims import (
    MAX_RESULTS,
    Cel,
    ClassSpec,
    Config,
    DeviceClass,
    Exactly,
    Request,
    Selector,
    applies,
)
from moorline_model.k8s.meta import ObjectMeta
from moorline_model.k8s.slices import Device
from moorline_model.network import cni, config_rules
from moorline_model.network.devices import BANDWIDTH
from moorline_model.network.vlan_pools import VlanPool
from moorline_model.network.whereabouts import MAX_ADDRESSES
from moorline_model.node_support import requirements_of
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, compiled, selects
from moorline_scheduling.dra.subrequest import ClaimOrigin, SubRequest, fewest_devices
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.network.links import contradicts, wanted
from moorline_scheduling.network.needs import (
    InterfaceAddresses,
    SubnetSelection,
    is_about_subnets,
    network_of,
)
from moorline_scheduling.network.vlans import Barred, Tenant, barred_ids
from moorline_scheduling.resolved_pod import ResolvedClaim, ResolvedPod

_OUR_DRIVER = f'device.driver == "{names.DRIVER}"'
BUILT_IN_CLASS = DeviceClass(ObjectMeta(names.DEVICE_CLASS), ClassSpec((Selector(Cel(_OUR_DRIVER)),)))


def _selects_our_driver(expression: str) -> bool:
    """Returns whether the selector names our driver, other than to reject our devices and accept another's."""
    if names.DRIVER not in expression:
        return False
    on_ours = selects((expression,), DeviceDescription.of(names.DRIVER, Device("")))
    on_other = selects((expression,), DeviceDescription.of("other", Device("")))
    return on_ours is not False or on_other is False


class ClaimReader:
    """Validates one claim and builds its sub-requests."""

    def __init__(
        self, state: ClusterState, resolved: ResolvedPod, claim: ResolvedClaim, classes: dict[str, DeviceClass]
    ) -> None:
        self._state = state
        self._resolved = resolved
        self._classes = classes
        self._origin = ClaimOrigin(entry=claim.entry, label=claim.label)
        self._devices = claim.claim.spec.devices
        self._addressing: dict[str, InterfaceAddresses] = {}

    def refuse(self, reason: str, request: str, *field: str | int, about_addresses: bool = False) -> None:
        """Raises PodRejected. `moorline check` overrides this to report the problem on its field and read on.

        `field` is a path within the request, or within the claim if `request` is empty. `about_addresses` is set if
        the request and the CNI config disagree about addresses.
        """
        raise PodRejected.invalid(reason)

    def requests(self) -> list[tuple[SubRequest, ...]]:
        """Returns the sub-requests of each request for a device. A request for a Subnet becomes address needs."""
        self._check_names()
        subnet_selections = {r.name: found for r in self._devices.requests if (found := self._subnet_selection(r))}
        requests = [
            tuple(self._subrequest(name, spec) for name, spec in request.alternatives)
            for request in self._devices.requests
            if request.name not in subnet_selections
        ]
        for selection in subnet_selections.values():
            if not any(addressing.apply_selection(selection) for addressing in self._addressing.values()):
                self.refuse(
                    f"request {selection.request!r} contradicts the CNI config, "
                    f"which does not take {selection.amount} address(es) from a subnet that the request selects",
                    selection.request,
                    about_addresses=True,
                )
        fewest = fewest_devices(requests)
        if fewest > MAX_RESULTS:
            self.refuse(f"it asks for {fewest} devices, and a claim can hold {MAX_RESULTS}", "", "requests")
        needs = {name: addressing.needs() for name, addressing in self._addressing.items()}
        return [
            tuple(subrequest.with_needs(needs.get(subrequest.name, ())) for subrequest in alternatives)
            for alternatives in requests
        ]

    def _check_names(self) -> None:
        known = [request.name for request in self._devices.requests]
        known += [name for request in self._devices.requests for name, _ in request.alternatives if "/" in name]
        for index, request in enumerate(self._devices.requests):
            if bool(request.exactly) == bool(request.first_available) or known.index(request.name) < index:
                reason = f"request {request.name!r} needs its own name, and exactly or firstAvailable"
                self.refuse(reason, "", "requests", index)
        for index, constraint in enumerate(self._devices.constraints):
            if bool(constraint.match_attribute) == bool(constraint.distinct_attribute):
                reason = "only constraints with one of matchAttribute and distinctAttribute are supported"
                self.refuse(reason, "", "constraints", index)
        for key in ("constraints", "config"):
            for index, entry in enumerate(getattr(self._devices, key)):
                for name in entry.requests:
                    if name not in known:
                        reason = f"a config or constraint names request {name!r}, which the claim does not have"
                        self.refuse(reason, "", key, index, "requests", entry.requests.index(name))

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
        """Returns the claim's CNI configs for this request, or else those of its class."""
        for configs in (self._devices.config, self._class(spec).spec.config):
            ours = [c for c in configs if c.opaque and c.opaque.driver == names.DRIVER and applies(c.requests, name)]
            if ours:
                return ours
        return []

    def _is_ours(self, name: str, spec: Exactly) -> bool:
        """Returns whether the request is for our driver, going by its class or by a CNI config that names it."""
        selectors = self._class(spec).spec.selectors
        return (
            spec.device_class_name == names.DEVICE_CLASS
            or any(selector.cel and _selects_our_driver(selector.cel.expression) for selector in selectors)
            or any(c.requests or c in self._class(spec).spec.config for c in self._configs(name, spec))
        )

    def _subnet_selection(self, request: Request) -> SubnetSelection | None:
        """Returns what the request selects if it is for a Subnet, and None if it is for a device."""
        spec = request.exactly
        if not spec or len(self._devices.requests) == 1 or not self._is_ours(request.name, spec):
            return None
        selectors = tuple(self._selectors(request.name, spec))
        ips = spec.capacity.requests.get("ips")
        if any(config.requests for config in self._configs(request.name, spec)):
            return None
        if not ips and not any(map(is_about_subnets, selectors)):
            return None
        self._refuse_unsupported(request.name, spec, "ips")
        if any(applies(constraint.requests, request.name) for constraint in self._devices.constraints):
            self.refuse(f"request {request.name!r}: a constraint on a subnet is not supported", "", "constraints")
        count = spec.count * (ips.units if ips else 1)
        if not 1 <= count <= MAX_ADDRESSES:
            reason = f"request {request.name!r} asks for {count} addresses; an interface has 1 to {MAX_ADDRESSES}"
            self.refuse(reason, request.name)
        return SubnetSelection(request.name, selectors, min(count, MAX_ADDRESSES))

    def _refuse_unsupported(self, name: str, spec: Exactly, *allowed: str) -> None:
        unsupported = [("capacity", f"capacity {key!r}") for key in spec.capacity.requests if key not in allowed]
        if spec.admin_access:
            unsupported.append(("adminAccess", "adminAccess"))
        if spec.allocation_mode != "ExactCount":
            unsupported.append(("allocationMode", f"allocationMode {spec.allocation_mode}"))
        for field, feature in unsupported:
            self.refuse(f"request {name!r}: {feature} is not supported for network devices", name, field)

    def _subrequest(self, name: str, spec: Exactly) -> SubRequest:
        if spec.allocation_mode not in ("ExactCount", "All"):
            reason = f"request {name!r}: allocationMode {spec.allocation_mode!r} is not supported"
            self.refuse(reason, name, "allocationMode")
        selectors = tuple(self._selectors(name, spec))
        interface = None
        barred: Barred = {}
        pools = tuple(pool for pool in self._state.objects(VlanPool).values() if pool.reaches_cluster(self._state.name))
        tenant = Tenant(self._resolved.pod.namespace, pools)
        if self._is_ours(name, spec) and (interface := self._interface(name, spec)):
            about_subnets = tuple(filter(is_about_subnets, selectors))
            selectors = tuple(s for s in selectors if s not in about_subnets and s != _OUR_DRIVER)
            for selector in selectors:
                if contradicts((selector,), interface):
                    reason = (
                        f"request {name!r} contradicts its CNI config, which is for {wanted(interface)}: "
                        f"selector `{' '.join(selector.split())}` rejects that"
                    )
                    self.refuse(reason, name, "selectors", selector)
            ips = spec.capacity.requests.get("ips")
            if ips and ips.units > MAX_ADDRESSES:
                reason = f"request {name!r} asks for {ips.units} addresses; an interface has 1 to {MAX_ADDRESSES}"
                self.refuse(reason, name, "capacity")
            amount = min(ips.units, MAX_ADDRESSES) if ips else None
            self._address(name, interface, SubnetSelection(name, about_subnets, amount))
            own_vlans = (mention for mention in self._resolved.mentions if mention.is_vlan)
            mentions = (*self._state.mentions.vlans, *own_vlans)
            all_selectors = (*self._class(spec).spec.selectors, *spec.selectors)
            barred = barred_ids(interface, all_selectors, tenant, mentions)
        constraints = tuple(
            (index, constraint)
            for index, constraint in enumerate(self._devices.constraints)
            if applies(constraint.requests, name)
        )
        requirements = requirements_of(interface) if interface else None
        link = interface and (
            interface.plugin,
            interface.parent,
            interface.vlan,
            interface.link_mode,
            interface.definition,
            requirements,
            tenant if pools else None,
        )
        barred_by_parent = sorted((parent, sorted(ids)) for parent, ids in barred.items())
        return SubRequest(
            claim=self._origin,
            name=name,
            spec=spec,
            device_class=self._class(spec),
            selectors=selectors,
            constraints=constraints,
            interface=interface,
            needs=(),
            key=encode((selectors, spec.tolerations, spec.capacity, link, barred_by_parent)),
            barred_vlans=barred,
            tenant=tenant,
            requirements=requirements,
        )

    def _interface(self, name: str, spec: Exactly) -> cni.Interface | None:
        self._refuse_unsupported(name, spec, "ips", BANDWIDTH)
        if spec.count != 1:
            self.refuse(f"request {name!r}: count must be 1; use a request for each interface", name, "count")
        configs = self._configs(name, spec)
        if len(configs) != 1 or not configs[0].opaque:
            self.refuse(f"request {name!r} needs one CNI config for {names.DRIVER}, and has {len(configs)}", name)
            return None
        try:
            interface = cni.interface_of(configs[0].opaque.parameters)
            if fault := next(config_rules.faults_of(interface), None):
                raise fault.under(("config",))
        except FieldError as error:
            self.refuse(f"request {name!r}: {error}", "", "config")
            return None
        return interface

    def _address(self, name: str, interface: cni.Interface, selection: SubnetSelection) -> None:
        """Records the addresses that the interface needs, narrowed by the request's own subnet selectors."""
        has_selection = bool(selection.selectors) or selection.amount is not None
        if interface.ipam:
            network = network_of(interface.ipam, self._state.address_cache)
            interface = interface._replace(ipam=interface.ipam._replace(network=network))
            space = self._state.address_cache.space(network)
            kept = self._resolved.ownership.kept if self._resolved.ownership else ()
            self._addressing[name] = InterfaceAddresses(
                request=name,
                interface=interface,
                space=space,
                cluster=self._state.name,
                namespace=self._resolved.pod.namespace,
                mentions=self._state.mentions,
                other_mentions=self._resolved.mentions,
                kept=(leased.number for held in kept for leased in held.attachment.addresses),
            )
        if has_selection and not (interface.ipam and self._addressing[name].apply_selection(selection)):
            reason = f"request {name!r} contradicts its CNI config: the subnets or address counts differ"
            self.refuse(reason, name, about_addresses=True)
