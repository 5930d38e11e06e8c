"""A plan's work follows the size of its job. Work is counted in function calls, so no test here is timed."""

import cProfile
import json
import random
from collections import Counter

import pytest

from moorline_cli.commands.plan.run import planned
from moorline_manifests.reader import read_texts
from moorline_model import names
from moorline_model.codec import convert, plain
from moorline_model.k8s.meta import LabelRequirement
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.pod_counts import PodQuery, terms_against_others
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.plugins import parse_weights
from tests.support import growth
from tests.support import objects as o
from tests.support.applications import deployment
from tests.support.planning import read

BY_CLUSTER = {"topologyKey": names.CLUSTER_LABEL}


def calls_to_plan(objects):
    manifests = read_texts([("job.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": o.flat(objects)}))])
    with cProfile.Profile() as profile:
        reports = planned(manifests)
    assert not list(growth.problems(objects, plain(reports)))
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("job", growth.JOBS)
def test_five_times_the_job_is_no_more_than_six_times_the_work(job):
    small, large = (calls_to_plan(growth.JOBS[job](size)) for size in (30, 150))
    assert large < 6 * small


def test_a_deployment_that_outgrows_the_first_clusters_asked_does_not_fill_every_cluster():
    hosts = [o.node(f"n{n}", 64, labels=o.in_cluster(f"c{n}")) for n in range(60)]

    def calls(replicas):
        manifests = read(hosts, o.workload("Deployment", "web", replicas=replicas))
        with cProfile.Profile() as profile:
            reports = planned(manifests)
        return sum(entry.callcount for entry in profile.getstats()), Counter(report.cluster for report in reports)

    (within, first), (beyond, everywhere) = calls(550), calls(600)
    assert list(first.values()) == [110] * 5 and list(everywhere.values()) == [10] * 60
    assert beyond < 2.5 * within


@pytest.mark.parametrize("seed", range(8))
def test_asking_about_few_replicas_first_changes_no_result(seed, monkeypatch):
    chance = random.Random(seed)
    hosts = [o.host(f"n{n}", f"c{n % 9}", cpu=chance.choice([1, 2, 16])) for n in range(14)]
    rules = [{}, {}, {"topologySpreadConstraints": [growth.spread("c")["topologySpreadConstraints"][0] | BY_CLUSTER]}]
    workloads = [
        deployment(name, replicas=chance.randint(5, 45), pod={"requests": {"cpu": "1"}} | rule)
        for name, rule in zip("abc", rules, strict=True)
    ]
    chance.shuffle(workloads)
    quick = planned(read(hosts, workloads))
    monkeypatch.setattr("moorline_scheduling.fleet.division.growing_parts", lambda count, _: [count])
    assert quick == planned(read(hosts, workloads))


@pytest.mark.parametrize("seed", range(12))
def test_what_a_plan_remembers_of_equal_pods_changes_no_result(seed):
    """With `feasible`, every cluster is asked about every pod."""
    chance = random.Random(seed)
    clusters = ["a", "b", "c", "d"]
    hosts = [
        o.host(f"{cluster}{n}", cluster, cpu=chance.choice([1, 2, 4]), labels={"rack": chance.choice("xyz")})
        for cluster in clusters
        for n in range(2)
    ]
    subnets = [o.subnet(rack, f"10.0.{n}.0/29", nodeSelector={"rack": rack}) for n, rack in enumerate("xyz")]
    lowly = [
        o.pod(f"low-{name}", requests={"cpu": "1"}, nodeName=f"{name}0", labels=o.in_cluster(name)) for name in "ab"
    ]
    shapes = [
        lambda name: o.pod(name, "net", requests={"cpu": "100m"}),
        lambda name: o.pod(name, "net", requests={"cpu": "700m"}, priority=5),
        lambda name: o.pod(name, labels={"app": "web"}, **growth.apart("web")),
        lambda name: o.pod(name, claims=["shared"], requests={"cpu": "300m"}),
        lambda name: o.pod(name, "net", annotations={"moorline.dev/clusters": "b,c"}),
    ]
    network = o.network(o.macvlan("10.0.0.0/16"))
    pods = [chance.choice(shapes)(f"p{n}") for n in range(70)]
    manifests = read(hosts, subnets, lowly, o.template("net", network), o.claim("shared", network), pods)
    weights = parse_weights(chance.choice([[], ["most-allocated=1"]]))
    quick, thorough = (plain(planned(manifests, weights, feasible=feasible)) for feasible in (False, True))
    assert {report["state"] for report in quick} == {"placed", "pending"}
    assert [report | {"feasibleNodes": 0} for report in quick] == [report | {"feasibleNodes": 0} for report in thorough]


@pytest.mark.parametrize("seed", range(4))
def test_kept_counts_equal_a_fresh_count_as_pods_and_nodes_come_and_go(seed):
    chance = random.Random(seed)
    state = ClusterState("c")
    web, edge = LabelRequirement("app", "In", ("web", "db")), LabelRequirement("tier", "NotIn", ("edge",))
    queries = [
        PodQuery(frozenset(requirements), namespaces, with_leaving)
        for requirements in ([], [web], [edge], [web, edge])
        for namespaces in (None, frozenset("a"), frozenset("ab"))
        for with_leaving in (True, False)
    ]

    def random_pod():
        labels = {"app": chance.choice(["web", "db", "x"]), "tier": chance.choice(["edge", "core"])}
        name, node = f"p{chance.randrange(90)}", f"n{chance.randrange(40)}"
        body = o.pod(name, labels=labels, namespace=chance.choice("abc"), nodeName=node, **growth.apart(labels["app"]))
        body["metadata"] |= {"uid": name, "deletionTimestamp": chance.choice([None, None, "2026-01-01T00:00:00Z"])}
        return convert(body, Pod)

    def by_row(pods):
        names = [pod.node for pod in pods]
        return [names.count(node.name) if node else 0 for node in state.table.nodes]

    for step in range(600):
        node = convert(o.node(f"n{chance.randrange(40)}"), Node)
        chance.choice([state.put, state.put, state.remove])(chance.choice([node, random_pod(), random_pod()]))
        with state.simulate():
            state.put(random_pod())
            state.pod_counts.matching(chance.choice(queries))
        if step % 20 == 0:
            placed = list(state.pods.by_uid.values())
            for query in queries:
                assert state.pod_counts.matching(query).tolist() == by_row(filter(query.matches, placed))
            newcomer = PodInfo.of(random_pod())
            wary = [pod for pod in placed if any(term.query.matches(newcomer) for term in terms_against_others(pod))]
            counted = sum(owners.on(state.table) for _, owners in state.pod_counts.terms_about(newcomer))
            assert (counted + state.table.live * 0).tolist() == by_row(wary)
