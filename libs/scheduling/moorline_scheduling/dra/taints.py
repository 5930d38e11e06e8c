"""Device taints: those that a device publishes, and those that a DeviceTaintRule adds."""

from collections.abc import Iterator

from moorline_model.k8s.claims import DeviceClass, ResourceClaim, Result
from moorline_model.k8s.nodes import Node, Taint, untolerated
from moorline_model.k8s.taint_rules import DeviceTaintRule, TaintSelector
from moorline_model.network.devices import device_name
from moorline_model.network.holdings import wiring_of
from moorline_scheduling.cache.devices import PublishedDevice
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import selects
from moorline_scheduling.dra.claim_reader import BUILT_IN_CLASS
from moorline_scheduling.dra.subrequest import SubRequest
from moorline_scheduling.network.links import links


def taint_on(
    state: ClusterState, subrequest: SubRequest, published: PublishedDevice, vlan_on: str | None = None
) -> Taint | None:
    """Returns the device's first taint that the sub-request does not tolerate."""
    taints = taints_on(state, published, vlan_on)
    return next(iter(untolerated(taints, subrequest.spec.tolerations)), None) if taints else None


def taints_on(state: ClusterState, published: PublishedDevice, vlan_on: str | None = None) -> tuple[Taint, ...]:
    """Returns all of the device's taints.

    For a VLAN, `vlan_on` is its NIC, because a rule that names a NIC applies to its VLANs too.
    """
    taints = published.device.taints
    for rule in state.objects(DeviceTaintRule).values():
        if rule.spec.device_selector and _selected(state, rule.spec.device_selector, published, vlan_on):
            taints += (rule.spec.taint,)
    return taints


def vlan_taints(state: ClusterState, claim: ResourceClaim, node: Node) -> Iterator[tuple[Taint, Result]]:
    """Yields the taints on the VLANs of a claim's lease, each with that VLAN's allocation result."""
    results = claim.status.allocation.devices.results if claim.status.allocation else ()
    for attachment, interface in wiring_of(claim):
        if not (interface and attachment.vlan_in_use):
            continue
        allocated = interface._replace(parent=attachment.parent, vlan=attachment.vlan)
        result = next(result for result in results if result.request == attachment.request)
        for link in links(state.inventory.published_devices(node), allocated):
            yield from ((taint, result) for taint in taints_on(state, link.published, link.trunk))


def _selected(state: ClusterState, selector: TaintSelector, published: PublishedDevice, vlan_on: str | None) -> bool:
    """Returns whether a rule selects the device. As in Kubernetes, a missing class or a CEL error selects nothing."""
    if not (
        selector.driver in (None, published.id.driver)
        and selector.pool in (None, published.id.pool)
        and selector.device in (None, published.id.name, vlan_on and device_name(vlan_on))
    ):
        return False
    selectors = selector.selectors
    if class_name := selector.device_class_name:
        device_class = state.objects(DeviceClass).get(("", class_name), BUILT_IN_CLASS)
        if device_class.name != class_name:
            return False
        selectors = (*device_class.spec.selectors, *selectors)
    expressions = tuple(entry.cel.expression for entry in selectors if entry.cel)
    return selects(expressions, published.description) is True
