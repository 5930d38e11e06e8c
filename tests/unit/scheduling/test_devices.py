"""Any driver's devices. The differential test covers much more; this covers what it cannot, and the wording."""

import pytest

from moorline_manifests.fleets import fleet_of
from moorline_model.k8s.claims import ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.quantity import parse
from moorline_model.k8s.slices import Attribute, Capacity, Device
from moorline_model.reasons.text import clause
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.cel.selectors import DeviceDescription, SelectorError, selects
from moorline_scheduling.dra.node_search import Effort
from moorline_scheduling.engine import evaluate
from moorline_scheduling.resolved_pod import resolve
from tests.support import objects as o
from tests.support.planning import codes, fits, one, plan, read

A = f'device.attributes["{o.GPU}"]'


def gpus(count, node="n1", attributes=lambda n: {}):
    return [o.device_class(), o.devices(node, *(o.device(f"d{n}", attributes(n)) for n in range(count)))]


def asking(*requests, **more):
    return [o.template("t", {"requests": list(requests), **more}), o.pod("p", "t")]


def searched(*objects, **effort):
    fleet, state, effort = fleet_of(read(*objects)), ClusterState("default"), Effort(**effort)
    for _, value in fleet.clusters["default"].objects:
        state.put(value)
    resolved = resolve(fleet.pods[0], state.objects(ResourceClaim), state.objects(ResourceClaimTemplate))
    return evaluate(state, resolved, effort=effort), effort.steps


@pytest.mark.parametrize(
    "requests", [[o.want(count=17)], [o.want(f"r{n}") for n in range(17)], [o.want("a", count=9), o.want("b", count=8)]]
)
def test_one_device_too_many_is_refused_by_counting(requests):
    verdict, steps = searched(gpus(16), asking(*requests))
    assert [(s.code, s.needed, s.free) for s in verdict.shortages] == [("insufficient-devices", 17, 16)]
    assert "needs 17, 16 free" in clause(verdict) and steps == 0


def test_a_fit_takes_one_step_for_each_device():
    assert searched(gpus(16), asking(o.want(count=16)))[1] == 16


def test_running_out_of_steps_is_not_called_a_misfit():
    hard = [
        gpus(12, attributes=lambda n: {"numa": n % 4}),
        asking(o.want(count=5), constraints=[{"distinctAttribute": f"{o.GPU}/numa"}]),
    ]
    assert [s.code for s in searched(hard)[0].shortages] == ["device-conflict"]
    verdict, steps = searched(hard, budget=50)
    assert (
        [s.code for s in verdict.shortages] == ["search-budget"]
        and "a fit may exist" in clause(verdict)
        and steps == 51
    )


def test_distinct_attribute_compares_values_across_all_picks():
    cards = gpus(5, attributes=lambda n: {"numa": [0, 0, 1, 0, 2][n]})
    report = one(cards, asking(o.want(count=3), constraints=[{"distinctAttribute": f"{o.GPU}/numa"}]))
    assert [each.device for each in report.devices] == ["d0", "d2", "d4"]


def test_a_misspelt_attribute_names_claim_request_device_and_the_nearest_name():
    claim = o.claim("training", {"requests": [o.want("card", f'{A}.modle == "a100"')]})
    report = one(gpus(1, attributes=lambda n: {"model": "a100", "numa": 0}), claim, o.pod("p", claims=["training"]))
    assert report.state == "invalid"
    assert report.reason == (
        "claim 'training', request 'card', device gpu.example.com/n1/d0: "
        "a selector reads 'modle', which the device does not have; did you mean 'model'?"
    )


def test_a_selector_that_fails_on_a_worse_node_still_makes_the_pod_invalid():
    cards = [gpus(1, attributes=lambda n: {"model": "a"}), gpus(1, "n2")]
    assert searched(cards, asking(o.want("r", f'{A}.model == "a"')))[0].reason.count("n2/d0") == 1


def test_admin_access_neither_needs_nor_takes_a_free_device():
    admin = o.template("admin", {"requests": [o.want(adminAccess=True)]})
    reports = plan(gpus(1), admin, o.pod("a", "admin"), asking(o.want()), o.pod("b", "admin"))
    assert [report.node for report in reports] == ["n1"] * 3


def test_more_nodes_do_not_bring_more_of_a_device_that_all_nodes_share():
    world = [o.node("n1"), o.device_class(), asking(o.want(count=2))]
    assert one(world, o.devices(None, o.device("d0"))).more_nodes_help is False
    assert one(world, o.devices("n1", o.device("d0"))).more_nodes_help is True


def test_counter_sets_may_stand_in_another_slice_of_the_pool():
    use = [{"counterSet": "chip", "counters": {"cores": {"value": "3"}}}]
    parts = o.devices("n1", *(o.device(f"d{n}", consumesCounters=use) for n in range(2)))
    counters = o.devices("n1", sharedCounters=[{"name": "chip", "counters": {"cores": {"value": "4"}}}])
    counters["metadata"]["name"] = "counters"
    for each in (parts, counters):
        each["spec"]["pool"]["resourceSliceCount"] = 2
    reports = plan(o.device_class(), parts, counters, o.template("t", {"requests": [o.want()]}), o.pods(2, "t"))
    assert [report.node for report in reports] == ["n1", None]


def test_an_incomplete_pool_serves_counts_but_not_all_and_an_invalid_one_serves_nothing():
    partial = gpus(2)
    partial[1]["spec"]["pool"]["resourceSliceCount"] = 2
    assert fits(partial, asking(o.want())) == ["n1"]
    assert codes(one(partial, asking(o.want(allocationMode="All")))) == {"pool-incomplete"}
    assert fits(o.device_class(), o.devices("n1", o.device("d0"), o.device("d0")), asking(o.want())) == []


@pytest.mark.parametrize(
    ("world", "words"),
    [
        (
            [o.devices("n1", o.device("d0", nodeAllocatableResources={"cpu": {}})), asking(o.want())],
            "nodeAllocatableResources",
        ),
        ([gpus(1), asking(o.want(allocationMode="Most"))], "allocationMode 'Most'"),
        ([gpus(1), asking(o.want("r", "device.driver =="))], "does not compile"),
        ([gpus(1), asking(o.want("r", "device.driver"))], "not true or false"),
        ([gpus(1), asking(o.want(), constraints=[{"requests": ["s"], "matchAttribute": "a/b"}])], "names request 's'"),
        ([gpus(40), asking(o.want(count=33))], "can hold 32"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(world, words):
    report = one(o.device_class(), world)
    assert report.state == "invalid" and words in report.reason


CARD = DeviceDescription.of(
    "d",
    Device(
        "", {"v": Attribute(version="1.2.3-rc.10+b"), "s": Attribute(string="a-1-22")}, {"m": Capacity(parse("1Ki"))}
    ),
)


@pytest.mark.parametrize(
    "expression",
    [
        'device.capacity["d"].m == quantity("1024") && device.capacity["d"].m.asInteger() == 1024',
        '!quantity("1500m").isInteger() && quantity("1").sub(2).compareTo(quantity("-1")) == 0 && !isQuantity("1 G")',
        'device.attributes["d"].v.isGreaterThan(semver("1.2.3-rc.9"))',
        'device.attributes["d"].v.isLessThan(semver("1.2.3"))',
        'semver("v1.02", true) == semver("1.2.0") && !isSemver("1.2") && device.attributes["d"].v.patch() == 3',
        'ip("::1").isLoopback() && ip("10.0.0.1").isGlobalUnicast() && ip("ff02::1").isLinkLocalMulticast()',
        '!isIP("010.0.0.1") && !isIP("::ffff:1.2.3.4") && !ip.isCanonical("2001:DB8::1") && !isCIDR("10.0.0.1")',
        'string(cidr("10.0.0.9/24").masked()) == "10.0.0.0/24" && cidr("10.0.0.9/24").ip() == ip("10.0.0.9")',
        'cidr("10.0.0.0/8").containsCIDR("10.1.0.0/16") && !cidr("10.0.0.0/16").containsCIDR(cidr("10.0.0.0/8"))',
        '[1, 2, 1].lastIndexOf(1) == 2 && ["a", "b"].isSorted() && [2, 1].min() == 1 && "a.indexOf(".indexOf("(") == 9',
        'device.attributes["d"].s.findAll("[0-9]+") == ["1", "22"]',
        '"abc".find("x") == "" && "abca".indexOf("a", 1) == 3',
        'url("https://a.example:8443/x y?k=1").getPort() == "8443" && !isURL("nope")',
        'device.attributes["absent"].size() == 0 && size(device.capacity["absent"]) == 0',
        '!("absent" in device.attributes)',
        "sets.intersects([1], [1, 2]) && [5, 6].all(i, v, v - i == 5) && 1 < 1.5 && !device.allowMultipleAllocations",
    ],
)
def test_kubernetes_cel_functions(expression):
    assert selects((expression,), CARD) is True
    assert selects((f"!({expression})",), CARD) is False


@pytest.mark.parametrize(
    "expression",
    [
        'device.capacity["d"].m > quantity("1")',
        'quantity("x").isInteger()',
        'device.attributes["absent"].x == 1',
        "lists.range(9999).all(a, lists.range(9999).all(b, true))",
    ],
)
def test_cel_failures(expression):
    assert isinstance(selects((expression,), CARD), SelectorError)
