"""CEL selectors: whether each compiles, and whether it fails on the devices that the files describe."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

from moorline_model import names
from moorline_model.k8s.claims import Selector
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.slices import Attribute, Capacity, Device
from moorline_model.network.cni import PARENT_KEYS, Interface
from moorline_model.network.devices import BANDWIDTH, nic
from moorline_scheduling.cache.devices import DeviceId, PublishedDevice
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, flaw, selects
from moorline_scheduling.network.links import links, vlans_on


def fault_of(selector: Selector) -> str | None:
    """What is wrong with it on any device."""
    if not selector.cel:
        return "only CEL selectors are supported"
    return f"the selector {failure.problem}" if (failure := flaw(selector.cel.expression)) else None


def failures(expressions: Sequence[str], devices: Iterable[DeviceDescription]) -> Iterator[tuple[str, str]]:
    """Each expression that fails on a device which those before it let through, and how."""
    left = list(devices)
    for expression in expressions:
        outcomes = [selects((expression,), device) for device in left]
        if failure := next((outcome for outcome in outcomes if isinstance(outcome, SelectorError)), None):
            yield expression, f"the selector {failure.problem}"
        left = [device for device, outcome in zip(left, outcomes, strict=True) if outcome is not False]


def links_of(nics: Iterable[PublishedDevice], interface: Interface) -> set[DeviceDescription]:
    """One link of each NIC that could carry the interface."""
    found = (link for each in nics for link in itertools.islice(links([each], interface), 1))
    firsts = (
        next(vlans_on(each.published, (), ()), None) if interface.picks_vlan and not each.vlan else each
        for each in found
    )
    return {link.published.description for link in firsts if link}


@functools.cache
def usual_nic(name: str) -> PublishedDevice:
    """With every attribute that the node driver publishes."""
    plain = nic(name, PARENT_KEYS)
    measured = {"mac": Attribute(string="02:00:00:00:00:01"), "mtu": Attribute(1500), "speedMbps": Attribute(10_000)}
    device = Device(plain.name, plain.attributes | measured, {BANDWIDTH: Capacity(Quantity.of(10**10))})
    return PublishedDevice(
        DeviceId(names.DRIVER, "", name), device, DeviceDescription.of(names.DRIVER, device), "", None
    )
