"""`plan` gives workloads their clusters by the hub's rules."""

from collections import Counter

import pytest

from moorline_model import names
from tests.support import objects as o
from tests.support.applications import REGION, ZONE, deployment, hosts, required, service, spread, workload
from tests.support.planning import codes, plan

NET = "10.1.0.0/24"
FLEET = [hosts("a", 2), hosts("b", 4), hosts("c", 1)]


def homes(*objects):
    return Counter(report.cluster for report in plan(FLEET, *objects))


def test_replicas_are_even_where_all_have_room_and_follow_the_vlan_where_not():
    assert homes(deployment("web", replicas=6)) == {"a": 2, "b": 2, "c": 2}
    vlan = o.subnet("net", NET), o.template("vlan", o.network(o.vlan(300, NET)))
    assert homes(*vlan, deployment("gw", "vlan", replicas=8)) == {"a": 2, "b": 4, "c": 1, None: 1}


@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ({"clusters": "a,c"}, {"a": 2, "c": 2}),
        ({"preferred-clusters": "c,a"}, {"c": 1, "a": 2, "b": 1}),
        ({"placement": "together"}, {"b": 4}),
        ({"placement": "each", "clusters": "a,b"}, {"a": 2, "b": 4, None: 2}),
    ],
)
def test_the_workloads_own_annotations_count(place, expected):
    settings = {"requests": {"cpu": 1 if place == {"clusters": "a,c"} else 7}}
    assert homes(deployment("web", replicas=4, place=place, pod=settings)) == expected


def test_a_fixed_address_goes_to_one_of_the_copies():
    config = o.macvlan() | {"ipam": {"type": "static", "addresses": [{"address": "10.9.0.1/24"}]}}
    everywhere = deployment("web", "fixed", place={"placement": "each"})
    assert homes(o.template("fixed", o.network(config)), everywhere) == {"a": 1, None: 2}


def test_an_application_with_a_service_goes_whole_or_waits():
    def application(replicas):
        big = {"requests": {"cpu": 7}}
        return service("web"), deployment("web", replicas=replicas, pod=big), workload("StatefulSet", "db", pod=big)

    assert homes(*application(3)) == {"b": 4}
    assert homes(*application(4)) == {None: 5}


def test_a_stateful_set_and_a_job_are_whole_in_one_cluster():
    assert len(homes(workload("StatefulSet", "db", replicas=5))) == 1
    assert len(homes(workload("Job", "job", parallelism=5, completions=9))) == 1


@pytest.mark.parametrize("is_bare", [False, True])
def test_required_rules_hold_over_all_clusters(is_bare):
    def planned(count, rule):
        pods = o.pods(count, labels={"app": "web"}, **rule)
        return plan(FLEET, pods if is_bare else deployment("web", replicas=count, pod=rule))

    assert len({report.node for report in planned(4, required("podAffinity", ZONE, "web"))}) == 1
    apart = [report.cluster for report in planned(5, required("podAntiAffinity", REGION, "web")) if report.node]
    assert apart and len(apart) == len(set(apart))
    *placed, last = planned(4, required("podAntiAffinity", names.CLUSTER_LABEL, "web"))
    assert sorted(report.cluster for report in placed) == ["a", "b", "c"] and codes(last) == {"pod-anti-affinity"}
    even = Counter(report.cluster for report in planned(7, spread(names.CLUSTER_LABEL, "web")))
    assert sorted(even.values()) == [2, 2, 3]
