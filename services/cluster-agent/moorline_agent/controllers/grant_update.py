"""The agent's side of the grant protocol, as a pure step."""

from msgspec.structs import replace

from moorline_model.api.grants import Grant, GrantUpdate
from moorline_model.network.addresses import AddressSet


def apply_grant_update(grant: Grant, order: GrantUpdate, taken: AddressSet) -> Grant:
    """The record after the order, which answers a report of `grant`. It is `grant` itself if nothing has to change."""
    held = order.grant.held - (order.give_back - taken)
    new = replace(order.grant, held=held)
    # An offer that is accepted and given back at once still needs a new number, or the hub would go on counting it.
    settled = order.grant.number == grant.number + 1 and order.grant.held == grant.held
    return grant if settled and replace(new, number=grant.number) == grant else new
