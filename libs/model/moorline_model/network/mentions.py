"""The VLAN ids and addresses that claims, templates and classes name. Moorline does not pick them for others."""

import bisect
import functools
import operator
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
_NUMBER = operator.attrgetter("number")
_DEEPEST_GROUP = 16
_MOST_ROUTERS = 16
"""How many of a config's routers are kept from other configs' pods, so that one object cannot withhold a Subnet."""


class Mention(Record, frozen=True):
    """A VLAN id or an address that a namespace names.

    The kind `picked` is a VLAN id that Moorline chose for the namespace. The others stand in a config.
    """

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
        """Returns whether the mention affects the Subnet. A namespace that it bars cannot withhold its addresses."""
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
    """Yields the interface of each CNI config. It skips those that cannot be read: their pods are told why."""
    for config in configs:
        if config.opaque and config.opaque.driver == names.DRIVER:
            try:
                yield cni.interface_of(config.opaque.parameters)
            except FieldError:
                continue


def vlans_selected(selectors: Iterable[Selector]) -> set[int]:
    """Returns the ids that selectors require, as `vlanId == 300` does. Among alternatives it is Moorline that picks."""
    ids = set()
    for selector in selectors:
        if selector.cel and "vlanId" in selector.cel.expression:
            for right_operand, left_operand in _VLAN_TEST.findall(_required_part(selector.cel.expression)):
                ids.add(int(right_operand or left_operand))
    return ids


@functools.lru_cache(maxsize=1024)
def _required_part(expression: str) -> str:
    """Returns the expression without the terms that are negated, or are one of several alternatives."""

    def unwrapped(group: re.Match[str]) -> str:
        return " " if group[1] or _ALTERNATIVE.search(group[2]) else f" {group[2]} "

    expression = f"({expression})"
    for _ in range(_DEEPEST_GROUP):
        expression, groups = _INNERMOST_GROUP.subn(unwrapped, expression)
        if not groups:
            return expression
    return ""


def vlans_selected_in(value: Object) -> set[int]:
    """Returns the VLAN ids that the selectors of a claim or template require."""
    match value:
        case ResourceClaim(spec=spec) | ResourceClaimTemplate(spec=TemplateSpec(spec=spec)):
            alternatives = (exactly for request in spec.devices.requests for _, exactly in request.alternatives)
            return vlans_selected(selector for exactly in alternatives for selector in exactly.selectors)
    return set()


def mentions_in(value: Object) -> Iterator[Mention]:
    """Yields the VLAN ids, gateways and static addresses that a claim, template or class names."""
    for interface in interfaces_in(configs_in(value)):
        yield from mentions_of(interface, value.namespace)
        if interface.picks_vlan:
            yield from (Mention("vlan", vlan, value.namespace) for vlan in vlans_selected_in(value))


def mentions_of(interface: cni.Interface, namespace: str) -> Iterator[Mention]:
    """Yields the VLAN ids, gateways and static addresses that one config names."""
    for vlan in filter(None, (interface.segment.vlan, *interface.other_vlans)):
        yield Mention("vlan", vlan, namespace)
    ipam = interface.ipam
    network = ipam.known_network if ipam else None
    for gateway in sorted(interface.gateways)[:_MOST_ROUTERS]:
        yield Mention("gateway", gateway, namespace, network=network)
    for static in ipam.static if ipam else ():
        yield Mention("address", static.address, namespace, network=network)


class Mentions:
    """Counts the mentions. Each of the two versions goes up when one of its sort appears or disappears."""

    def __init__(self) -> None:
        self.vlans: Counter[Mention] = Counter()
        self.addresses: Counter[Mention] = Counter()
        self.vlans_version = 0
        self.addresses_version = 0
        self._in_order: list[Mention] = []
        """The mentions of addresses, by number."""

    def count(self, mentions: Iterable[Mention], sign: int) -> None:
        """Adds the mentions if `sign` is 1, and removes them if it is -1."""
        for mention in mentions:
            counts = self.vlans if mention.is_vlan else self.addresses
            before = counts.pop(mention, 0)
            after = before + sign
            if after:
                counts[mention] = after
            if before and after:
                continue
            if mention.is_vlan:
                self.vlans_version += 1
            else:
                self.addresses_version += 1
                position = bisect.bisect_left(self._in_order, mention.number, key=_NUMBER)
                if after:
                    self._in_order.insert(position, mention)
                else:
                    del self._in_order[self._in_order.index(mention, position)]

    def between(self, first: int, last: int) -> list[Mention]:
        """Returns the mentions of the addresses from `first` to `last`."""
        start = bisect.bisect_left(self._in_order, first, key=_NUMBER)
        return self._in_order[start : bisect.bisect_right(self._in_order, last, key=_NUMBER)]

    def bearing_on(self, namespace: str, interfaces: list[cni.Interface] | None) -> Iterator[Mention]:
        """Yields the mentions that could change what these interfaces are given. None stands for any interfaces."""
        if interfaces is None or any(interface.picks_vlan for interface in interfaces):
            yield from {vlan.number: vlan for vlan in self.vlans if vlan.namespace != namespace}.values()
        for mention in self.addresses:
            if interfaces is None or any(_may_take(interface, mention) for interface in interfaces):
                yield mention


def _may_take(interface: cni.Interface, mention: Mention) -> bool:
    """Returns whether the mention withholds an address that the interface could otherwise be given."""
    ipam = interface.ipam
    if ipam is None or not (ipam.any_network or mention.is_in(ipam.network)) or mention.number in interface.gateways:
        return False
    if any(static.address == mention.number for static in ipam.static):
        return mention.kind == "gateway"
    by_selector = not (ipam.ranges or ipam.static)
    return by_selector or any(mention.number in ip_range.allowed for ip_range in ipam.ranges)
