"""What ipam and the sites do less often in a large fleet, and what they still do at once."""

import pytest
from msgspec.structs import replace

from moorline_agent.controllers.grant_sync import only_leased_more
from moorline_common import messages as m
from moorline_common.sites import pace
from moorline_ipam.ledger import Account, Ledger
from moorline_ipam.store import _is_routine
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import AddressRequest, Grant, UsageReport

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


@pytest.mark.parametrize(
    ("change", "may_wait"),
    [
        ({}, True),
        ({"used": AddressSet([(1, 3)])}, True),
        ({"used": AddressSet([(2, 3)])}, False),
        ({"used": AddressSet([(1, 2), (20, 20)])}, False),
        ({"used": AddressSet([(1, 3)]), "grant": Grant(2, HELD)}, False),
        ({"used": AddressSet([(1, 3)]), "wants": (AddressRequest("", HELD, 1),)}, False),
        ({"used": AddressSet([(1, 3)]), "namespace_use": {"net": {"shop": 1}}}, False),
    ],
)
def test_only_a_lease_from_a_sites_own_grant_is_reported_late(change, may_wait):
    before = UsageReport(Grant(1, HELD), USED)
    assert only_leased_more(m.Standings({"": before}), m.Standings({"": replace(before, **change)})) == may_wait


def test_the_paces_are_those_of_the_manual():
    paces = (pace.heartbeat_seconds, pace.lease_report_seconds, pace.checkpoint_pause_seconds)
    assert [[seconds(sites) for seconds in paces] for sites in (10, 100)] == [[1, 0, 0.1], [8, 9, 0.4]]


def test_the_silences_are_those_of_the_manual():
    assert [ledger(sites).silent_after for sites in (1, 10, 100)] == [10, 10, 190]
