"""What claims, templates and classes name by number, and what Moorline therefore does not pick for others."""

import contextlib
import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal

from moorline_model import names
from moorline_model.codec import Record
from moorline_model.field_errors import FieldError
from moorline_model.k8s.claims import Config, DeviceClass, ResourceClaim, ResourceClaimTemplate, Selector, TemplateSpec
from moorline_model.k8s.meta import Object
from moorline_model.network import cni
from moorline_model.network.subnets import Subnet

ANYONE = ""
"""The namespace of what a DeviceClass names."""
_VLAN_TEST = re.compile(r"""vlanId["'\]]*\s*==\s*(\d{1,4})\b|(?<![\w.])(\d{1,4})\s*==[^&=]{0,200}\bvlanId""")
_INNERMOST_GROUP = re.compile(r"(!\s*)?\(([^()]*)\)")
_ALTERNATIVE = re.compile(r"\|\||(?<![.\[])\?")
_DEEPEST_GROUP = 16
_MOST_ROUTERS = 16
"""Of one config, that are kept from other configs' pods. So one object cannot withhold a whole Subnet."""


class Mention(Record, frozen=True):
    """`picked` is a VLAN id that Moorline chose for the namespace. The others stand in a config."""

    kind: Literal["vlan", "picked", "gateway", "address"]
    number: int
    namespace: str
    network: str | None = ""
    """None stands for every network."""

    @property
    def is_vlan(self) -> bool:
        return self.kind in ("vlan", "picked")

    def is_in(self, network: str) -> bool:
        return self.network in (None, network)

    def counts_in(self, subnet: Subnet) -> bool:
        """A namespace that a Subnet bars has no say over its addresses."""
        return self.namespace == ANYONE or subnet.admits(self.namespace)


def configs_in(value: Object) -> tuple[Config, ...]:
    match value:
        case ResourceClaim():
            return value.spec.devices.config
        case ResourceClaimTemplate():
            return value.spec.spec.devices.config
        case DeviceClass():
            return value.spec.config
    return ()


def interfaces_in(configs: Iterable[Config]) -> Iterator[cni.Interface]:
    """Skips the configs that cannot be read. Their pods are told why."""
    for config in configs:
        if config.opaque and config.opaque.driver == names.DRIVER:
            with contextlib.suppress(FieldError):
                yield cni.interface_of(config.opaque.parameters)


def vlans_selected(selectors: Iterable[Selector]) -> set[int]:
    """The ids that selectors insist on, as `vlanId == 300` does. Among alternatives it is Moorline that picks."""
    expressions = (each.cel.expression for each in selectors if each.cel and "vlanId" in each.cel.expression)
    tests = (test for expression in expressions for test in _VLAN_TEST.findall(_required_part(expression)))
    return {int(after or before) for after, before in tests}


@functools.lru_cache(maxsize=1024)
def _required_part(expression: str) -> str:
    """The expression without the terms that are negated, or are one of several alternatives."""

    def unwrapped(group: re.Match[str]) -> str:
        return " " if group[1] or _ALTERNATIVE.search(group[2]) else f" {group[2]} "

    expression = f"({expression})"
    for _ in range(_DEEPEST_GROUP):
        expression, groups = _INNERMOST_GROUP.subn(unwrapped, expression)
        if not groups:
            return expression
    return ""


def vlans_selected_in(value: Object) -> set[int]:
    match value:
        case ResourceClaim(spec=spec) | ResourceClaimTemplate(spec=TemplateSpec(spec=spec)):
            ways = (way for request in spec.devices.requests for _, way in request.alternatives)
            return vlans_selected(selector for way in ways for selector in way.selectors)
    return set()


def mentions_in(value: Object) -> Iterator[Mention]:
    for interface in interfaces_in(configs_in(value)):
        for vlan in filter(None, (interface.segment.vlan, *interface.other_vlans)):
            yield Mention("vlan", vlan, value.namespace)
        if interface.picks_vlan:
            yield from (Mention("vlan", each, value.namespace) for each in vlans_selected_in(value))
        ipam = interface.ipam
        network = ipam.known_network if ipam else None
        for gateway in sorted(interface.gateways)[:_MOST_ROUTERS]:
            yield Mention("gateway", gateway, value.namespace, network)
        if ipam:
            yield from (Mention("address", each.address, value.namespace, network) for each in ipam.static)


class Mentions:
    """Counts the mentions. Each of the two versions goes up when one of its sort appears or disappears."""

    def __init__(self) -> None:
        self.vlans: Counter[Mention] = Counter()
        self.addresses: Counter[Mention] = Counter()
        self.vlans_version = 0
        self.addresses_version = 0

    def count(self, mentions: Iterable[Mention], sign: int) -> None:
        for mention in mentions:
            counts = self.vlans if mention.is_vlan else self.addresses
            before = counts.pop(mention, 0)
            if before + sign:
                counts[mention] = before + sign
            if not (before and before + sign):
                self.vlans_version += mention.is_vlan
                self.addresses_version += not mention.is_vlan

    def bearing_on(self, namespace: str, interfaces: list[cni.Interface] | None) -> Iterator[Mention]:
        """The mentions that could change what these interfaces are given. None stands for any interfaces."""
        if interfaces is None or any(interface.picks_vlan for interface in interfaces):
            yield from {each.number: each for each in self.vlans if each.namespace != namespace}.values()
        for mention in self.addresses:
            if interfaces is None or any(_may_take(interface, mention) for interface in interfaces):
                yield mention


def _may_take(interface: cni.Interface, mention: Mention) -> bool:
    ipam = interface.ipam
    if ipam is None or not (ipam.any_network or mention.is_in(ipam.network)) or mention.number in interface.gateways:
        return False
    if any(each.address == mention.number for each in ipam.static):
        return mention.kind == "gateway"
    by_selector = not (ipam.ranges or ipam.static)
    return by_selector or any(mention.number in each.allowed for each in ipam.ranges)
