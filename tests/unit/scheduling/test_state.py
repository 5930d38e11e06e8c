"""The nodes cache and reservations."""

import itertools
import json

import pytest
from msgspec.structs import replace

from moorline_kube.salvage import decode_object
from moorline_manifests.fleets import fleet_of
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings
from moorline_model.codec import convert
from moorline_model.k8s.claims import ResourceClaimTemplate
from moorline_model.k8s.nodes import Node
from moorline_model.network.addresses import parse_address
from moorline_model.network.segments import ANY_SEGMENT
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.diagnosis.diagnose import diagnose
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import resolve
from moorline_scheduling.scale_up.estimator import Estimator
from tests.support import objects as o
from tests.support.planning import read
from tests.unit.scheduling.test_growing import group

NET = "10.1.0.0/24"


@pytest.fixture
def world():
    wanted = [o.template("net", o.network(o.vlan(None, NET))), o.pods(5, "net", requests={"cpu": 2})]
    fleet = fleet_of(read(o.host("n1"), o.subnet("net", NET, rangeEnd="10.1.0.3"), wanted))
    state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
    for _, value in fleet.clusters["default"].objects:
        state.put(value)
    return state, [resolve(pod, {}, state.objects(ResourceClaimTemplate)) for pod in fleet.pods]


def take(state, resolved, now=1):
    return reserve(state, resolved, evaluate(state, resolved).fits[0], now)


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
    assert ([pod.name for pod in view.pods], [pod.name for pod in view.assumed_pods]) == (["p0"], ["p1"])
    assert (view.total["cpu"], view.free["cpu"], view.free["pods"], view.last_pod_added) == (8000, 4000, 108, 7)
    assert (before.free["cpu"], before.last_pod_added) == (8000, 0)


def test_a_reservation_that_is_not_committed_gives_everything_back(world):
    state, asks = world
    with pytest.raises(KeyError), take(state, asks[0]) as reservation:
        raise KeyError
    reservation.commit()
    assert state.view("n1").free == state.view("n1").total and not state.address_cache.space("").taken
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
        assert state.view("n1").free["cpu"] == 6000 and state.address_cache.space("").taken.size == 1
    state.remove(bound(reservation))
    state.remove(reservation.claims[0])
    assert state.view("n1").free["cpu"] == 8000 and not state.address_cache.space("").taken


def test_a_commit_does_not_revive_a_pod_that_was_deleted_meanwhile(world):
    state, asks = world
    reservation = take(state, asks[0])
    state.remove(bound(reservation))
    reservation.commit()
    assert state.view("n1").pods == ()


def test_a_freed_address_is_reused_last(world):
    state, asks = world
    take(state, asks[0]).release()
    assert [held(take(state, resolved))[1] for resolved in asks[1:4]] == ["10.1.0.2/24", "10.1.0.3/24", "10.1.0.1/24"]


def test_an_exchange_keeps_the_address_and_wakes_nobody(world):
    state, asks = world
    first, events = take(state, asks[0]), []
    state.changes.subscribe(events.append)
    with state.simulate() as simulation:
        first.release()
        simulation.prefer(state.address_cache.space(""), [parse_address("10.1.0.1")])
        assert held(take(state, asks[0])) == held(first)
        simulation.keep(quietly=True)
    assert not events and held(take(state, asks[1])) == (3, "10.1.0.2/24")


def test_remembered_answers_follow_changes_to_a_node(world):
    state, asks = world
    assert isinstance(evaluate(state, asks[0]), Feasible)
    state.put(convert(o.node("n1", unschedulable=True), Node))
    assert evaluate(state, asks[0]).shortages[0].code == "cordoned"
    state.remove(state.view("n1").node)
    for number in range(20):
        state.put(convert(o.node(f"m{number}"), Node))
    assert [(each.code, each.nodes) for each in evaluate(state, asks[0]).shortages] == [("no-parent", 20)]


def state_of(*objects, budget=None):
    """With the ask of the last pod."""
    fleet = fleet_of(read(*objects))
    state = ClusterState("default", budget=budget)
    for _, value in fleet.clusters["default"].objects:
        state.put(value)
    return state, resolve(fleet.pods[-1], {}, state.objects(ResourceClaimTemplate))


def test_a_node_that_moves_is_no_longer_where_it_was():
    def at(place):
        node = o.node("n1")
        node["metadata"]["annotations"] = {"polaris-slo-cloud.github.io/geo-location": place}
        return node

    target = {"polaris-slo-cloud.github.io/geo-location.target-location": "-33.87_151.21"}
    state, resolved = state_of(at("-33.87_151.21"), o.pod("p", annotations=target))
    assert isinstance(evaluate(state, resolved), Feasible)
    state.put(convert(at("48.20_16.37"), Node))
    assert evaluate(state, resolved).shortages[0].code == "too-far"


def test_explaining_a_pod_wakes_nobody():
    groups = read(group()).scaling.groups("default")
    state, resolved = state_of(o.node("n1", cpu=1), o.pod("p", requests={"cpu": 2}))
    events = []
    state.changes.subscribe(events.append)
    found = diagnose(state, resolved, (), lambda tried: Estimator(tried, groups, []))
    assert [each.helps for each in found.groups] == [True]
    assert not events and state.table.rows.keys() == {"n1"}


def test_a_costly_pod_stops_at_its_budget_and_goes_further_each_time():
    selector = f'device.attributes["{names.DRIVER}"].vlanId > 4000'
    wanted = [o.template("net", o.network(o.vlan(None), selectors=[selector])), o.pod("p", "net")]
    state, resolved = state_of(o.host("n1"), wanted, budget=Budget(itertools.count().__next__, 1000))
    tries = [evaluate(state, resolved) for _ in range(50)]
    assert tries[0].shortages[0].code == "work-budget"
    assert isinstance(tries[-1], Feasible) and held_vlan(take(state, resolved)) == 4001


def held_vlan(reservation):
    return Holdings.of(reservation.claims).attachments[0].vlan


def test_a_bound_pod_that_cannot_be_decoded_closes_its_node():
    state, resolved = state_of(o.node("n1"), o.pod("p"))
    broken = o.pod("future", namespace="default", nodeName="n1", priority="high")
    broken["metadata"]["uid"] = "u"
    state.put(remains := decode_object(kinds.POD, json.dumps(broken).encode()))
    assert evaluate(state, resolved).shortages[0].code == "unreadable"
    state.remove(remains)
    assert isinstance(evaluate(state, resolved), Feasible)


def test_the_devices_of_a_claim_that_cannot_be_decoded_stay_taken():
    gpus = [o.device_class(), o.devices("n1", o.device("gpu-0")), o.template("gpu", {"requests": [o.want()]})]
    state, resolved = state_of(o.node("n1"), gpus, o.pod("p", "gpu"))
    assert isinstance(evaluate(state, resolved), Feasible)
    result = {"request": "r", "driver": o.GPU, "pool": "n1", "device": "gpu-0", "adminAccess": "perhaps"}
    broken = o.claim("future", {"requests": 7}, "default", status={"allocation": {"devices": {"results": [result]}}})
    state.put(decode_object(kinds.CLAIM, json.dumps(broken).encode()))
    assert not isinstance(evaluate(state, resolved), Feasible)


def test_an_address_outside_every_subnet_is_counted_once_for_each_network_that_has_it():
    cache = AddressCache.owning(fleet_of(read(o.host("n1"), o.subnet("net", "10.1.0.0/24"))).subnets)
    held = [("", "10.1.0.1"), ("", "10.9.0.1"), ("", "10.9.0.1"), ("blue", "10.9.0.1"), ("blue", "10.1.0.1")]
    for network, address in [*held, (None, "10.8.0.1"), (None, "10.1.0.2")]:
        cache.hold(network, parse_address(address), ANY_SEGMENT, +1)
    assert cache.count_outside_subnets() == 4
