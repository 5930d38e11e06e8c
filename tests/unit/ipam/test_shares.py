"""A Subnet's `maxPerNamespace` holds across clusters, whatever happens to their messages."""

import random

import pytest

from moorline_agent.controllers.grant_update import apply_grant_update
from moorline_ipam import declarations, grants
from moorline_ipam.ledger import Ledger
from moorline_model.codec import convert, decode, encode
from moorline_model.network.addresses import AddressSet
from moorline_model.network.grants import AddressRequest, Grant, UsageReport
from moorline_model.network.shares import count_of
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool
from tests.support import objects as o

LIMIT = 7


class Site:
    def __init__(self):
        self.grant, self.use, self.wants, self.asking = Grant(), {"x": 0, "y": 0}, (), None

    def report(self):
        self.asking = UsageReport(self.grant, wants=self.wants, namespace_use={"net": dict(self.use)})
        return self.asking

    def hear(self, report, update):
        if report is self.asking:
            self.asking = None
            self.grant = apply_grant_update(self.grant, update, AddressSet(), {"net": self.use})

    def take(self, namespace):
        has_room = self.use[namespace] < count_of(self.grant.shares, "net", namespace)
        self.use[namespace] += has_room
        self.wants = () if has_room else (AddressRequest("", AddressSet(), 1, ("net", namespace)),)


class Fleet:
    def __init__(self):
        self.heard = {}
        self.sites, self.now = {name: Site() for name in "abc"}, 100.0
        self.ledger = declarations.declare(
            Ledger(), convert(o.subnet("net", "10.0.0.0/24", maxPerNamespace=LIMIT), Subnet)
        )

    def answer(self, name, report, paused=False):
        self.heard[name] = self.now
        live = {name for name, at in self.heard.items() if self.now - at < self.ledger.silent_after}
        ledger, update = grants.answer(self.ledger, name, report, live, "census", paused=paused)
        self.ledger = decode(encode(ledger), Ledger)
        return update

    def settle(self, names="abc"):
        for name in names * 4:
            report = self.sites[name].report()
            self.sites[name].hear(report, self.answer(name, report))

    def fill(self, name, namespace, live="abc"):
        for _ in range(3 * LIMIT):
            self.sites[name].take(namespace)
            self.settle(live)
        return self.sites[name].use[namespace]


@pytest.mark.parametrize("seed", range(10))
def test_the_limit_is_never_passed_and_one_cluster_can_get_all_that_is_left(seed):
    fleet, dice, reports, updates = Fleet(), random.Random(seed), [], []
    for _ in range(600):
        name, namespace, step = dice.choice("abc"), dice.choice("xy"), dice.randrange(8)
        site = fleet.sites[name]
        if step < 2:
            site.take(namespace)
        elif step == 2:
            site.use[namespace] = max(0, site.use[namespace] - dice.randrange(2))
        elif step < 5:
            reports.append((name, site.report()))
        elif step < 7 and reports:
            name, report = dice.choice(reports[-4:])
            updates.append((name, report, fleet.answer(name, report)))
        elif updates:
            name, report, update = dice.choice(updates[-3:])
            fleet.sites[name].hear(report, update)
        for namespace in "xy":
            assert sum(count_of(one.grant.shares, "net", namespace) for one in fleet.sites.values()) <= LIMIT
            assert sum(one.use[namespace] for one in fleet.sites.values()) <= LIMIT
    for site in fleet.sites.values():
        site.wants = ()
    assert fleet.fill("c", "x") == LIMIT - fleet.sites["a"].use["x"] - fleet.sites["b"].use["x"]


def test_a_cut_off_cluster_has_an_equal_part_for_a_namespace_that_it_has_never_seen():
    fleet = Fleet()
    fleet.settle()
    fleet.now += 60
    assert fleet.fill("b", "x", live="bc") == LIMIT - 2
    assert fleet.fill("a", "x", live="") == 2


def test_a_hub_that_lost_its_store_gets_its_vlan_pools_back():
    fleet = Fleet()
    pool = convert(o.vlan_pool("a", "300-310", "ta"), VlanPool)
    fleet.ledger = declarations.with_vlan_pools(fleet.ledger, [pool])
    fleet.settle()
    fleet.ledger = Ledger()
    fleet.answer("a", fleet.sites["a"].report(), paused=True)
    fleet.settle("a")
    assert fleet.ledger.vlan_pools == fleet.sites["a"].grant.vlan_pools == (pool,)


def test_an_address_that_was_kept_before_its_subnet_was_declared_is_granted_to_its_cluster():
    fleet, kept = Fleet(), AddressSet.from_json(["10.0.0.200"])
    update = fleet.answer("a", UsageReport(used=kept, kept=kept))
    assert update.grant.held & kept and not fleet.answer("b", UsageReport(used=kept, kept=kept)).grant.held & kept
