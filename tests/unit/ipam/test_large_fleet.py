"""What ipam does less often in a large fleet, and what it still does at once."""

import pytest
from msgspec.structs import replace

from moorline_ipam.ledger import Account, Ledger
from moorline_ipam.store import _is_routine
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import AddressRequest

HELD, USED = AddressSet([(1, 9)]), AddressSet([(1, 2)])


def ledger(sites):
    return Ledger(accounts={f"c{n}": Account() for n in range(1, sites)} | {"c0": Account(held=HELD, used=USED)})


@pytest.mark.parametrize(
    ("sites", "change", "is_routine"),
    [
        (100, {"used": AddressSet([(1, 3)])}, True),
        (10, {"used": AddressSet([(1, 3)])}, False),
        (100, {"used": AddressSet([(2, 3)])}, False),
        (100, {"used": AddressSet([(1, 2), (20, 20)])}, False),
        (100, {"used": AddressSet([(1, 3)]), "held": AddressSet([(1, 8)])}, False),
        (100, {"used": AddressSet([(1, 3)]), "wants": (AddressRequest("", HELD, 1),)}, False),
    ],
)
def test_only_a_lease_from_a_sites_own_grant_is_announced_late(sites, change, is_routine):
    before = ledger(sites)
    after = replace(before, accounts=before.accounts | {"c0": replace(before.accounts["c0"], **change)})
    assert _is_routine(before, after, ["c0"]) == is_routine


def test_the_silences_are_those_of_the_manual():
    assert [ledger(sites).silent_after for sites in (1, 10, 100)] == [10, 10, 190]
