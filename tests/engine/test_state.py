"""The nodes cache and reservations."""

import pytest
from msgspec.structs import replace

from moorline_manifests.fleets import fleet_of
from moorline_model.claims import ResourceClaimTemplate
from moorline_model.codec import convert
from moorline_model.nodes import Node
from moorline_model.reports import Holdings
from moorline_placement.asks import resolve
from moorline_placement.engine import Fits, evaluate, reserve
from moorline_placement.network.book import AddressBook
from moorline_placement.state import ClusterState
from tests.support import objects as o
from tests.support.planning import read

NET = "10.1.0.0/24"


@pytest.fixture
def world():
    wanted = [o.template("net", o.network(o.vlan(None, NET))), o.pods(5, "net", requests={"cpu": 2})]
    fleet = fleet_of(read(o.host("n1"), o.subnet("net", NET, rangeEnd="10.1.0.3"), wanted))
    state = ClusterState("default", book=AddressBook.owning(fleet.subnets))
    for _, value in fleet.clusters["default"].objects:
        state.put(value)
    return state, [resolve(pod, {}, state.objects(ResourceClaimTemplate)) for pod in fleet.pods]


def take(state, ask, now=1):
    return reserve(state, ask, evaluate(state, ask).fits[0], now)


def held(reservation):
    (attachment,) = Holdings.of(reservation.claims).attachments
    return attachment.vlan, attachment.addresses[0]


def bound(reservation):
    return replace(reservation.pod, spec=replace(reservation.pod.spec, node_name=reservation.node))


def test_free_is_allocatable_less_bound_and_queued(world):
    state, asks = world
    before = state.view("n1")
    first, _ = take(state, asks[0], now=5), take(state, asks[1], now=7)
    first.commit()
    view = state.view("n1")
    assert ([pod.name for pod in view.pods], [pod.name for pod in view.queued_pods]) == (["p0"], ["p1"])
    assert (view.total["cpu"], view.free["cpu"], view.free["pods"], view.last_pod_added) == (8000, 4000, 108, 7)
    assert (before.free["cpu"], before.last_pod_added) == (8000, 0)


def test_a_reservation_that_is_not_committed_gives_everything_back(world):
    state, asks = world
    with pytest.raises(KeyError), take(state, asks[0]) as reservation:
        raise KeyError
    reservation.commit()
    assert state.view("n1").free == state.view("n1").total and not state.book.space("").taken
    assert held(take(state, asks[1]))[0] == 2


@pytest.mark.parametrize("watch_first", [True, False])
def test_a_pod_counts_once_whichever_comes_first_its_event_or_its_commit(world, watch_first):
    state, asks = world
    reservation = take(state, asks[0])
    state.put(reservation.claims[0])
    steps = [lambda: state.put(bound(reservation)), reservation.commit]
    for step in steps if watch_first else reversed(steps):
        step()
        state.put(reservation.pod)  # a stale event from before the bind
        assert state.view("n1").free["cpu"] == 6000 and state.book.space("").taken.size == 1
    state.remove(bound(reservation))
    state.remove(reservation.claims[0])
    assert state.view("n1").free["cpu"] == 8000 and not state.book.space("").taken


def test_a_commit_does_not_revive_a_pod_that_was_deleted_meanwhile(world):
    state, asks = world
    reservation = take(state, asks[0])
    state.remove(bound(reservation))
    reservation.commit()
    assert state.view("n1").pods == ()


def test_a_freed_address_is_reused_last(world):
    state, asks = world
    take(state, asks[0]).release()
    assert [held(take(state, ask))[1] for ask in asks[1:4]] == ["10.1.0.2/24", "10.1.0.3/24", "10.1.0.1/24"]


def test_an_exchange_keeps_the_address_and_wakes_nobody(world):
    state, asks = world
    first, openings = take(state, asks[0]), state.openings
    with state.exchanging(first):
        assert held(take(state, asks[0])) == held(first)
    assert state.openings == openings and held(take(state, asks[1])) == (3, "10.1.0.2/24")


def test_remembered_answers_follow_changes_to_a_node(world):
    state, asks = world
    assert isinstance(evaluate(state, asks[0]), Fits)
    state.put(convert(o.node("n1", unschedulable=True), Node))
    assert evaluate(state, asks[0]).shortages[0].code == "cordoned"
    state.remove(state.view("n1").node)
    for number in range(20):
        state.put(convert(o.node(f"m{number}"), Node))
    assert [(each.code, each.nodes) for each in evaluate(state, asks[0]).shortages] == [("no-parent", 20)]
