"""Checks CEL selectors: whether each compiles, and whether it fails on the devices that the files describe."""

import functools
from collections.abc import Iterable, Iterator, Sequence

from moorline_model import names
from moorline_model.k8s.claims import Selector
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Capacity, Device
from moorline_model.network.cni import PARENT_KEYS, Interface
from moorline_model.network.devices import BANDWIDTH, CARRIER, nic
from moorline_scheduling.cache.devices import DeviceId, PublishedDevice
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, flaw, selects
from moorline_scheduling.network.links import links, vlans_on


def fault_of(selector: Selector) -> str | None:
    """Returns what is wrong with the selector whatever the device, or None."""
    if not selector.cel:
        return "only CEL selectors are supported"
    failure = flaw(selector.cel.expression)
    return f"the selector {failure.problem}" if failure else None


def failures(expressions: Sequence[str], devices: Iterable[DeviceDescription]) -> Iterator[tuple[str, str]]:
    """Yields each expression that fails on a device which those before it let through, with the problem."""
    remaining = list(devices)
    for expression in expressions:
        outcomes = [selects((expression,), device) for device in remaining]
        if failure := next((outcome for outcome in outcomes if isinstance(outcome, SelectorError)), None):
            yield expression, f"the selector {failure.problem}"
        remaining = [device for device, outcome in zip(remaining, outcomes, strict=True) if outcome is not False]


def links_of(nics: Iterable[PublishedDevice], interface: Interface) -> set[DeviceDescription]:
    """Returns one link of each NIC that could carry the interface."""
    descriptions = set()
    for published in nics:
        link = next(links([published], interface), None)
        if link and interface.picks_vlan and not link.vlan:
            link = next(vlans_on(link.published, (), ()), None)
        if link:
            descriptions.add(link.published.description)
    return descriptions


@functools.cache
def usual_nic(name: str) -> PublishedDevice:
    """Returns a typical NIC, with every attribute that the node driver publishes."""
    base = nic(name, PARENT_KEYS)
    base.attributes[CARRIER] = Attribute(bool=True)
    measured = {"mac": Attribute(string="02:00:00:00:00:01"), "mtu": Attribute(1500), "speedMbps": Attribute(10_000)}
    device = Device(base.name, base.attributes | measured, {BANDWIDTH: Capacity(Quantity.of(10**10))})
    return PublishedDevice(
        id=DeviceId(names.DRIVER, "", name),
        device=device,
        description=DeviceDescription.of(names.DRIVER, device),
        node="",
        reach=None,
    )
