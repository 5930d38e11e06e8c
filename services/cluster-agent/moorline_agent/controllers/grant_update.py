"""The agent's side of the grant protocol, as a pure step."""

from msgspec.structs import replace

from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import Grant, GrantUpdate
from moorline_model.network.shares import Counts, combined


def apply_grant_update(grant: Grant, update: GrantUpdate, taken: AddressSet, use: Counts | None = None) -> Grant:
    """Returns the record after ipam's answer to a report of `grant`. It is `grant` itself if nothing has to change.

    `taken` and each namespace's `use` may have grown since the report, and are not given back.
    """
    shares = combined(max, update.grant.shares, combined(min, grant.shares, use or {}))
    new = replace(update.grant, held=update.grant.held - (update.give_back - taken), shares=shares)
    # An offer that is accepted and given back at once still needs a new number, or the hub would go on counting it.
    has_no_offer = update.grant.number == grant.number + 1 and update.grant.held == grant.held
    return grant if has_no_offer and replace(new, number=grant.number) == grant else new
