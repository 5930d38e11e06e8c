"""The grant protocol's pure halves, played against each other over a network that delays, drops and repeats."""

import itertools

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from msgspec.structs import replace

from moorline_agent.controllers.grant_update import apply_grant_update
from moorline_ipam import declarations, grants
from moorline_ipam.ledger import Ledger
from moorline_model.codec import convert, decode, encode
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest, Grant, UsageReport
from moorline_model.network.subnets import Subnet, implied_subnet
from moorline_scheduling.cache.addresses import AddressSpace
from tests.support import objects as o

SUBNETS = [convert(each, Subnet) for each in (o.subnet("wide", "10.0.0.0/28"), o.subnet("narrow", "10.0.0.0/29"))]
EVERYTHING = SUBNETS[0].usable() - AddressSet.from_json(["10.0.0.7"])  # the narrow one's last address
CLUSTERS = st.sampled_from("abc")


class Site:
    """An agent. Only `grant` and `leases` survive a restart."""

    def __init__(self):
        self.grant, self.leases = Grant(), []
        self.restart()

    def restart(self):
        self.space, self.census, self.wants, self.asking = AddressSpace(), "", (), None
        for address in self.leases:
            self.space.hold(address, +1)
        self.space.grant(self.grant.held)

    def standing(self):
        self.asking = UsageReport(self.grant, self.space.taken.copy(), self.wants, self.census)
        return self.asking

    def hear(self, standing, order):
        if standing is self.asking:  # a reply to any earlier request is dropped, as NATS drops it
            self.asking, self.census = None, order.census
            self.grant = decode(encode(apply_grant_update(self.grant, order, self.space.taken)), Grant)
            self.space.grant(self.grant.held)

    def lease(self, window):
        address = self.space.next(window, self.space.free, set())
        self.wants = () if address else (AddressRequest("", window, 1),)
        if address:
            self.space.hold(address, +1)
            self.space.set_last_given(window, address)
            self.leases.append(address)
        return address

    def release(self, index):
        self.space.hold(self.leases.pop(index), -1)


class Fleet:
    def __init__(self, subnets=SUBNETS):
        self.sites = {name: Site() for name in "abc"}
        self.ledger = Ledger()
        for subnet in subnets:
            self.ledger = declarations.declare(self.ledger, subnet)
        self.heard = {}
        self.now, self.nonces = 100.0, itertools.count()
        self.awaited = set()
        """The sites that have yet to report since the store restarted."""

    def answer(self, name, standing):
        nonce, paused = str(next(self.nonces)), bool(self.awaited)
        self.awaited -= {name} if standing is self.sites[name].asking else set()
        self.heard[name] = self.now
        live = {name for name, at in self.heard.items() if self.now - at < self.ledger.silent_after}
        ledger, order = grants.answer(self.ledger, name, standing, live, nonce, paused=paused)
        self.ledger = decode(encode(ledger), Ledger)
        return order

    def settle(self, names="abc", rounds=6):
        for name in names * rounds:
            standing = self.sites[name].standing()
            self.sites[name].hear(standing, self.answer(name, standing))


class Protocol(RuleBasedStateMachine, Fleet):
    def __init__(self):
        RuleBasedStateMachine.__init__(self)
        Fleet.__init__(self)
        self.settle(rounds=2)  # a hub that loses its store can wait only for clusters that another has heard of
        self.reports, self.orders, self.backups = [], [], [self.ledger, Ledger()]

    @rule(name=CLUSTERS)
    def send_report(self, name):
        self.reports.append((name, self.sites[name].standing()))

    @precondition(lambda self: self.reports)
    @rule(data=st.data())
    def deliver_any_report_ever_sent(self, data):
        name, standing = data.draw(st.sampled_from(self.reports))
        self.orders.append((name, standing, self.answer(name, standing)))

    @precondition(lambda self: self.orders)
    @rule(data=st.data())
    def deliver_any_order_ever_sent(self, data):
        name, standing, order = data.draw(st.sampled_from(self.orders))
        self.sites[name].hear(standing, order)

    @rule(names=st.text("abc", min_size=1, max_size=4))
    def exchange(self, names):
        for name in names:
            self.send_report(name)
            self.sites[name].hear(self.reports[-1][1], self.answer(*self.reports[-1]))

    @rule(name=CLUSTERS, subnet=st.sampled_from(SUBNETS), count=st.integers(1, 6))
    def lease(self, name, subnet, count):
        for _ in range(count):
            self.sites[name].lease(subnet.usable())

    @rule(name=CLUSTERS, index=st.integers(0, 20))
    def release(self, name, index):
        if leases := self.sites[name].leases:
            self.sites[name].release(index % len(leases))

    @rule(name=CLUSTERS)
    def restart_agent(self, name):
        self.sites[name].restart()

    @rule(seconds=st.sampled_from([4, 60]))
    def wait(self, seconds):
        self.now += seconds

    @rule()
    def back_up(self):
        self.backups.append(self.ledger)

    @rule(data=st.data())
    def restart_nats_on_an_old_store_or_none(self, data):
        self.ledger, self.awaited = data.draw(st.sampled_from(self.backups)), set(self.sites)
        for site in self.sites.values():  # a report counts only if it was made in the store's new era
            site.asking = None

    @invariant()
    def nothing_is_held_twice(self):
        held = [site.grant.held for site in self.sites.values()]
        assert sum(each.size for each in held) == union(held).size
        leases = [address for site in self.sites.values() for address in site.leases]
        assert len(leases) == len(set(leases))
        assert all(address in site.grant.held for site in self.sites.values() for address in site.leases)

    def teardown(self):
        """Everything comes free, and so free that the last cluster can have it all."""
        for site in self.sites.values():
            while site.leases:
                site.release(0)
            site.restart()
        self.now += 4
        self.settle()
        assert [(each.used, each.free, each.waiting_for) for each in self.ledger.reports()] == [(0, 6, ()), (0, 13, ())]
        for _ in range(3 * EVERYTHING.size):
            if not self.sites["c"].lease(EVERYTHING):
                self.settle(rounds=3)
        assert self.sites["c"].space.taken == EVERYTHING
        self.nothing_is_held_twice()


TestProtocol = Protocol.TestCase
TestProtocol.settings = settings(max_examples=150, stateful_step_count=60)


def test_grants_come_ahead_of_need_and_follow_reach():
    fleet = Fleet([convert(o.subnet("s", "10.0.0.0/24", clusters=["a", "b"]), Subnet)])
    fleet.settle()
    assert [bool(site.grant.held) for site in fleet.sites.values()] == [True, True, False]
    assert fleet.ledger.grantable.size > 100


def test_scattered_addresses_are_gathered_for_one_of_two_rivals():
    fleet = Fleet([convert(o.subnet("s", "10.0.0.0/29", rangeEnd="10.0.0.3"), Subnet)])
    fleet.settle()
    for name in "bc":
        fleet.sites[name].wants = (AddressRequest("", fleet.ledger.subnets[0].usable(), 3),)
    fleet.settle("cba")
    assert [site.space.free.size for site in fleet.sites.values()] == [0, 3, 0]


def test_a_retired_clusters_addresses_go_to_others_and_it_comes_back_empty():
    fleet = Fleet()
    fleet.settle()
    fleet.ledger = grants.retire(fleet.ledger, "a")
    fleet.sites["b"].wants = (AddressRequest("", EVERYTHING, EVERYTHING.size),)
    fleet.settle("bc")
    assert fleet.sites["b"].grant.held == EVERYTHING
    fleet.settle("a")
    assert fleet.sites["a"].grant.held == AddressSet() and not fleet.ledger.retired and not fleet.ledger.awaited


def test_a_cluster_that_lost_its_record_gets_its_grants_back():
    fleet = Fleet()
    fleet.settle()
    held, fleet.sites["a"] = fleet.sites["a"].grant.held, Site()
    fleet.settle("a")
    assert held and fleet.sites["a"].grant.held == held


def test_grants_that_overlap_because_a_new_cluster_met_an_empty_hub_are_parted():
    fleet = Fleet()
    fleet.settle("a")
    fleet.ledger = Fleet().ledger
    fleet.settle("c")
    fleet.sites["c"].lease(EVERYTHING)
    assert fleet.sites["a"].grant.held & fleet.sites["c"].grant.held
    fleet.awaited = {"a", "c"}  # when it joins, `a` shows that the store was lost
    fleet.settle("ac")
    assert not fleet.sites["a"].grant.held & fleet.sites["c"].grant.held
    assert fleet.sites["c"].leases[0] in fleet.sites["c"].grant.held


@pytest.mark.parametrize("forged", ["held", "subnets", "number", "roster"])
def test_a_report_that_is_ahead_of_an_intact_store_changes_nothing_and_is_put_right(forged):
    fleet = Fleet()
    fleet.settle()
    before, honest = fleet.ledger, fleet.sites["a"].grant
    other = convert(o.subnet("wide", "10.9.0.0/24"), Subnet)
    fleet.sites["a"].grant = {
        "held": replace(honest, held=EVERYTHING),
        "subnets": replace(honest, subnets=(other,), subnets_version=honest.subnets_version + 1),
        "number": replace(honest, number=honest.number + 5),
        "roster": replace(honest, roster=(*honest.roster, "ghost")),
    }[forged]
    fleet.settle("a", rounds=1)
    assert fleet.ledger == before
    assert replace(fleet.sites["a"].grant, number=honest.number) == honest
    fleet.settle()
    assert (fleet.ledger.subnets, fleet.ledger.awaited) == (before.subnets, ())
    assert fleet.ledger.accounts["a"].held == honest.held


def test_an_implied_subnet_can_be_widened_and_yields_to_one_that_is_spelled_out():
    def sizes(*subnets):
        return [report.total for report in Fleet(subnets).ledger.reports()]

    whole = implied_subnet("10.0.0.0/24")
    one = replace(whole, spec=replace(whole.spec, range_end="10.0.0.1"))
    assert (sizes(one, whole), sizes(whole, SUBNETS[0]), sizes(SUBNETS[0], whole)) == ([254], [14], [14])
