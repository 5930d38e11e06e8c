"""Scores, edge rules, fleet choice, and the filters that the differential test does not reach."""

import pytest

from moorline_model import names
from moorline_scheduling.sampler import Sampler, Strategy
from tests.support import objects as o
from tests.support.planning import codes, fits, one, plan

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
ZONES = [o.node("n1", labels={"zone": "a"}), o.node("n2", labels={"zone": "a"}), o.node("n3", labels={"zone": "b"})]


def nodes(reports):
    return [report.node for report in reports]


def polaris(**labels):
    return {names.POLARIS + key.replace("__", ".").replace("_", "-"): value for key, value in labels.items()}


def test_a_shortage_has_both_numbers():
    reports = plan(
        o.node("n1", cpu=2), o.node("n2", memory="1Gi"), o.pod("p", requests={"cpu": "2500m", "memory": "1536Mi"})
    )
    assert reports[0].reason == (
        "too little CPU (1 node: needs 2.5, 2 free); "
        "too little memory (1 node: needs 1.5Gi, 1Gi free). More nodes would help."
    )
    assert codes(one(o.node("n1", pods=1), o.pods(2))) == {"too-many-pods"}
    assert codes(one(o.pod("p"))) == {"no-nodes"}


def test_least_and_most_allocated_and_ties_by_name():
    world = [
        o.node("n2", cluster="a"),
        o.node("n10", cluster="a"),
        o.node("n1", cluster="b"),
        o.pods(3, requests={"cpu": 1}),
    ]
    assert nodes(plan(world)) == ["n10", "n2", "n1"]
    assert nodes(plan(world, scores=["most-allocated=1"])) == ["n10"] * 3


def test_least_recently_used():
    world = [o.node("n1", cpu=1000), o.node("n2", cpu=4), o.pods(4, requests={"cpu": 1})]
    assert nodes(plan(world)) == ["n1"] * 4
    assert nodes(plan(world, scores=["least-recently-used=5"])) == ["n1", "n2"] * 2


def test_preferred_node_affinity_goes_by_weight():
    def term(weight, name):
        return {
            "weight": weight,
            "preference": {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]},
        }

    assert one(ZONES, o.pod("p", affinity={"nodeAffinity": {PREFERRED: [term(10, "n2"), term(50, "n3")]}})).node == "n3"


def test_prefer_no_schedule_is_a_last_resort():
    soft = o.node("n1", taints=[{"key": "k", "effect": "PreferNoSchedule"}])
    assert nodes(plan(soft, o.node("n2", pods=2), o.pods(3))) == ["n2", "n2", "n1"]


@pytest.mark.parametrize(("side", "host", "expected"), [("podAffinity", "n3", "n3"), ("podAntiAffinity", "n2", "n3")])
def test_preferred_pod_affinity_works_both_ways(side, host, expected):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "db"}}}
    wish, label = {"affinity": {side: {PREFERRED: [{"weight": 1, "podAffinityTerm": term}]}}}, {"labels": {"app": "db"}}
    assert one(ZONES, o.pod("there", nodeName=host, **label), o.pod("p", **wish)).node == expected
    assert one(ZONES, o.pod("there", nodeName=host, **wish), o.pod("p", **label)).node == expected


def test_soft_spread():
    spread = [
        {
            "maxSkew": 1,
            "topologyKey": "zone",
            "whenUnsatisfiable": "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"a": "b"}},
        }
    ]
    assert nodes(plan(ZONES, o.pods(4, labels={"a": "b"}, topologySpreadConstraints=spread))) == [
        "n1",
        "n3",
        "n2",
        "n3",
    ]


def test_distance_filters_and_nearer_scores_higher():
    places = {"far": "48.30_16.37", "mid": "48.25_16.37", "near": "48.21_16.37"}  # 11.1, 5.6 and 1.1 km away
    world = [o.node("lost"), [o.node(name, labels=polaris(geo_location=at)) for name, at in places.items()]]
    target = polaris(geo_location__target_location="48.20_16.37")
    assert fits(world, o.pod("p", labels=target)) == ["mid", "near"]
    assert one(world, o.pod("p", labels=target)).node == "near"
    assert fits(world, o.pod("p", labels=target | polaris(geo_location__max_distance_km="12"))) == [
        "far",
        "mid",
        "near",
    ]
    assert codes(one(world, o.pod("p", labels=target | polaris(geo_location__max_distance_km="1")))) == {"too-far"}
    assert "not LAT_LON" in one(world, o.pod("p", labels=polaris(geo_location__target_location="vienna"))).reason


def test_battery():
    cells = {"full": ("90", "4000"), "low": ("10", "4000"), "small": ("90", "500")}
    world = [
        o.node("mains"),
        [o.node(n, labels=polaris(battery__level=a, battery__capacity_mah=b)) for n, (a, b) in cells.items()],
    ]
    assert fits(world, o.pod("p", labels=polaris(battery__min_level="90"))) == ["full", "mains", "small"]
    assert fits(world, o.pod("p", labels=polaris(battery__min_level="50", battery__min_capacity_mah="1000"))) == [
        "full",
        "mains",
    ]
    assert one(world, o.pod("p", labels=polaris(battery__min_level="half"))).state == "invalid"


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({names.CLUSTERS: "c, b"}, ["b", "c", None]),
        ({names.CLUSTER_SELECTOR: "tier in (edge)"}, ["c", None, None]),
        ({names.PREFERRED_CLUSTERS: "c,b"}, ["c", "b", "a"]),
        ({names.PREFERRED_CLUSTER_SELECTOR: "tier"}, ["c", "a", "b"]),
    ],
)
def test_fleet_choice(annotations, expected):
    fleet = [
        o.make(names.API_VERSION, "Cluster", "c", {"tier": "edge"}),
        [o.node("n", pods=1, cluster=name) for name in "abc"],
    ]
    assert [report.cluster for report in plan(fleet, o.pods(3, annotations=annotations))] == expected


def test_samplers_take_their_share():
    robin, random = Sampler(Strategy.ROUND_ROBIN, 40, 1), Sampler(Strategy.RANDOM, 10, 1)
    assert [robin.take(5).tolist() for _ in range(3)] == [[0, 1], [2, 3], [4, 0]]
    draws = [random.take(30).tolist() for _ in range(200)]
    assert {len(set(draw)) for draw in draws} == {3} and {place for draw in draws for place in draw} == set(range(30))


def volume(name, labels=None, **spec):
    source = {"csi": {"driver": "disk", "volumeHandle": name}}
    return [
        o.make("v1", "PersistentVolume", name, labels, spec=source),
        o.make("v1", "PersistentVolumeClaim", name, spec={"volumeName": name} | spec),
    ]


def mounting(name, claim="data", **spec):
    return o.pod(name, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}], **spec)


def test_volume_zones_and_attach_limits():
    zone = "topology.kubernetes.io/zone"
    zoned = [o.node(name, labels={zone: name}) for name in "abc"]
    assert fits(zoned, volume("data", {zone: "a__c"}), mounting("p")) == ["a", "c"]
    limit = o.make(
        "storage.k8s.io/v1", "CSINode", "a", spec={"drivers": [{"name": "disk", "allocatable": {"count": 1}}]}
    )
    world = [zoned, limit, volume("data"), volume("more"), mounting("there", nodeName="a")]
    assert fits(world, mounting("p", "more")) == ["b", "c"] and fits(world, mounting("p")) == ["a", "b", "c"]


def test_unbound_volumes_and_gates_wait():
    assert codes(one(ZONES, volume("data", volumeName=""), mounting("p"))) == {"volume-unbound"}
    assert codes(one(ZONES, mounting("p"))) == {"volume-unbound"}
    assert (
        "scheduling gate example.com/hold"
        in one(ZONES, o.pod("p", schedulingGates=[{"name": "example.com/hold"}])).reason
    )


@pytest.mark.parametrize(
    ("world", "words"),
    [
        (o.pod("p", volumes=[{"name": "v", "iscsi": {"iqn": "x"}}]), "inline iscsi"),
        (o.pod("p", workloadRef={"name": "gang"}), "workloadRef"),
        (o.pod("p", schedulingGroup={"podGroupName": "gang"}), "schedulingGroup"),
        (o.pod("p", labels={"scheduling.x-k8s.io/pod-group": "gang"}), "label scheduling.x-k8s.io/pod-group"),
        (o.pod("p", annotations={"scheduling.k8s.io/group-name": "gang"}), "annotation scheduling.k8s.io/group-name"),
        (o.pod("p", annotations={"scheduling.volcano.sh/group-name": "gang"}), "scheduling.volcano.sh/group-name"),
        (o.pod("p", annotations={names.CLUSTER_SELECTOR: "a=(b"}), "not a label selector"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(world, words):
    report = one(ZONES, world)
    assert report.state == "invalid" and words in report.reason


def test_runtime_classes_and_limit_ranges_apply_as_at_admission():
    runtime = o.make(
        "node.k8s.io/v1",
        "RuntimeClass",
        "vm",
        overhead={"podFixed": {"cpu": "6"}},
        scheduling={"nodeSelector": {"zone": "b"}},
    )
    limits = o.make("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", "default": {"cpu": "3"}}]})
    assert fits(ZONES, runtime, o.pod("p", runtimeClassName="vm")) == ["n3"]
    assert "needs 9, 8 free" in one(ZONES, runtime, limits, o.pod("p", runtimeClassName="vm")).reason
