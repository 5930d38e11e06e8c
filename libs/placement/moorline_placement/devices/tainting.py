"""Whether a device has a taint that a request does not tolerate: its own, or one from a DeviceTaintRule."""

from moorline_model.claims import DeviceClass
from moorline_model.network_devices import device_name
from moorline_model.nodes import Taint, untolerated
from moorline_model.taint_rules import DeviceTaintRule, TaintSelector
from moorline_placement.cel.selectors import selects
from moorline_placement.devices.demand import BUILT_IN_CLASS, Way
from moorline_placement.devices.inventory import Offer
from moorline_placement.state import ClusterState


def taint_on(state: ClusterState, way: Way, offer: Offer, vlan_on: str | None = None) -> Taint | None:
    """The first that is not tolerated. A rule that names a NIC holds for its VLANs too."""
    taints = offer.device.taints
    for rule in state.objects(DeviceTaintRule).values():
        if rule.spec.device_selector and _selected(state, rule.spec.device_selector, offer, vlan_on):
            taints += (rule.spec.taint,)
    return next(iter(untolerated(taints, way.spec.tolerations)), None) if taints else None


def _selected(state: ClusterState, selector: TaintSelector, offer: Offer, vlan_on: str | None) -> bool:
    """As in Kubernetes, a class that is missing or an expression that fails selects nothing."""
    if not (
        selector.driver in (None, offer.id.driver)
        and selector.pool in (None, offer.id.pool)
        and selector.device in (None, offer.id.name, vlan_on and device_name(vlan_on))
    ):
        return False
    selectors = selector.selectors
    if wanted := selector.device_class_name:
        found = state.objects(DeviceClass).get(("", wanted), BUILT_IN_CLASS)
        if found.name != wanted:
            return False
        selectors = (*found.spec.selectors, *selectors)
    return selects(tuple(each.cel.expression for each in selectors if each.cel), offer.description) is True
