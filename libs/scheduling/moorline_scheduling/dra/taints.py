"""Whether a device has a taint that a request does not tolerate: its own, or one from a DeviceTaintRule."""

from moorline_model.k8s.claims import DeviceClass
from moorline_model.k8s.nodes import Taint, untolerated
from moorline_model.k8s.taint_rules import DeviceTaintRule, TaintSelector
from moorline_model.network.devices import device_name
from moorline_scheduling.cache.devices import PublishedDevice
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import selects
from moorline_scheduling.dra.demand import BUILT_IN_CLASS, SubRequest


def taint_on(
    state: ClusterState, subrequest: SubRequest, published: PublishedDevice, vlan_on: str | None = None
) -> Taint | None:
    """The first that is not tolerated. A rule that names a NIC holds for its VLANs too."""
    taints = published.device.taints
    for rule in state.objects(DeviceTaintRule).values():
        if rule.spec.device_selector and _selected(state, rule.spec.device_selector, published, vlan_on):
            taints += (rule.spec.taint,)
    return next(iter(untolerated(taints, subrequest.spec.tolerations)), None) if taints else None


def _selected(state: ClusterState, selector: TaintSelector, published: PublishedDevice, vlan_on: str | None) -> bool:
    """As in Kubernetes, a class that is missing or an expression that fails selects nothing."""
    if not (
        selector.driver in (None, published.id.driver)
        and selector.pool in (None, published.id.pool)
        and selector.device in (None, published.id.name, vlan_on and device_name(vlan_on))
    ):
        return False
    selectors = selector.selectors
    if wanted := selector.device_class_name:
        found = state.objects(DeviceClass).get(("", wanted), BUILT_IN_CLASS)
        if found.name != wanted:
            return False
        selectors = (*found.spec.selectors, *selectors)
    return selects(tuple(each.cel.expression for each in selectors if each.cel), published.description) is True
