"""Finds another address for an interface whose leased one turned out to be in use on its network."""

from moorline_model.network.grants import AddressRequest
from moorline_model.network.holdings import Wired
from moorline_model.network.leases import LeasedAddress
from moorline_model.reasons.verdicts import Shortage
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.network.address_choice import pick
from moorline_scheduling.network.needs import InterfaceAddresses


def replacement(state: ClusterState, namespace: str, wired: Wired, leased: LeasedAddress) -> int | list[AddressRequest]:
    """Returns a free address, or else what the cluster would have to be granted to have one.

    It comes from the same Subnet, since a claim's allocation names that and cannot change.
    """
    attachment, interface = wired
    assert interface
    space = state.address_cache.space(attachment.network)
    try:
        addresses = InterfaceAddresses(attachment.request, interface, space, state.name, namespace, state.mentions)
        need = addresses.other_than(leased.number, leased.subnet)
    except PodRejected:  # the Subnet has changed since
        return []
    picked = pick([need], lambda _: True)
    if isinstance(picked, Shortage):
        return [AddressRequest(attachment.network, source.window, 1) for source in need.sources if source.subnet]
    return picked[0].address
