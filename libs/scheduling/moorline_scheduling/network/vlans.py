"""Keeps namespaces apart on the VLANs that Moorline picks."""

from collections.abc import Iterable

from moorline_model.k8s.claims import Selector
from moorline_model.network.cni import Interface
from moorline_model.network.mentions import Mention, vlans_selected
from moorline_model.reasons.codes import ReasonCode
from moorline_scheduling.errors import PodRejected

_DEFAULT_VLAN = 1
"""A switch's ports are in it unless they are told otherwise."""


def barred_ids(
    interface: Interface, selectors: Iterable[Selector], namespace: str, mentions: Iterable[Mention]
) -> frozenset[int]:
    """Returns the VLAN ids not to pick for the interface.

    Raises PodRejected if the interface names an id that was picked for another namespace.
    """
    others = [mention for mention in mentions if mention.namespace != namespace]
    picked = {mention.number for mention in others if mention.kind == "picked"}
    if interface.picks_vlan:
        named = {_DEFAULT_VLAN, *(mention.number for mention in others if mention.kind == "vlan")}
        return frozenset(picked | (named - vlans_selected(selectors)))
    if (vlan := interface.segment.vlan) in picked:
        raise PodRejected.pending(ReasonCode.VLAN_TAKEN, f"VLAN {vlan}, which was picked for another namespace,")
    return frozenset()
