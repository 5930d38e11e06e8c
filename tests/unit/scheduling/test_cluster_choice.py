"""How a pod's cluster is chosen, by the hub and by `plan`."""

from moorline_common import messages as m
from moorline_model import names
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import blocked
from moorline_scheduling.fleet.choice import ClusterSelector, claim_conflict, cluster_to_grow
from tests.support import objects as o
from tests.support.planning import plan


def offer(*nodes, tier=0):
    return m.Candidates(tuple(m.Candidate(*node) for node in nodes), tier)


def chosen(selector, offers, count, signature="same"):
    targets = [selector.select(signature, offers) for _ in range(count)]
    return [target and (target.cluster, target.nodes[0]) for target in targets]


def test_the_best_score_wins_and_a_node_gets_one_pod():
    offers = {"a": offer(("a1", 1), ("a2", 3)), "b": offer(("b1", 2))}
    assert chosen(ClusterSelector(lambda _: 9), offers, 4) == [("a", "a2"), ("b", "b1"), ("a", "a1"), None]


def test_a_node_that_one_signature_took_is_not_given_to_another():
    selector, offers = ClusterSelector(lambda _: 9), {"a": offer(("a1", 2), ("a2", 1))}
    assert chosen(selector, offers, 1, "x") + chosen(selector, offers, 1, "y") == [("a", "a1"), ("a", "a2")]


def test_equal_offers_go_round_the_clusters_starting_with_the_longest_idle_node():
    offers = {"a": offer(("a1", 1, 50), ("a2", 1, 60)), "b": offer(("b1", 1, 20), ("b2", 1, 10))}
    assert chosen(ClusterSelector(lambda _: 9), offers, 4) == [("b", "b2"), ("a", "a1"), ("b", "b1"), ("a", "a2")]


def test_a_pod_waits_for_its_preferred_cluster_rather_than_take_a_better_node_elsewhere():
    offers = {"liked": offer(("l1", 0), tier=0), "other": offer(("o1", 9), tier=1)}
    assert chosen(ClusterSelector(lambda _: 9), offers, 2) == [("liked", "l1"), None]


def test_a_busy_or_closed_cluster_is_passed_over():
    offers = {
        name: offer((f"{name}1", score), (f"{name}2", score)) for name, score in zip("abc", (3, 2, 1), strict=True)
    }
    selector = ClusterSelector({"a": 1, "b": 9, "c": 9}.get)
    selector.close("b")
    assert chosen(selector, offers, 2) == [("a", "a1"), ("c", "c1")]


def test_the_fallbacks_are_the_worst_free_nodes():
    offers = {"a": offer(*((f"n{score}", score) for score in range(6)))}
    assert ClusterSelector(lambda _: 9).select("", offers).nodes == ("n5", "n0", "n1", "n2")
    assert ClusterSelector(lambda _: 9).select("", offers, fallbacks=0).nodes == ("n5",)


def test_an_allocated_claim_rules_the_other_clusters_out():
    homes = [("shared", {"a"})]
    assert claim_conflict("a", homes) is None
    assert claim_conflict("b", homes) == blocked(ReasonCode.CLAIM_ELSEWHERE, "shared")


def test_a_node_that_is_coming_anyway_wins_over_a_new_one():
    assert cluster_to_grow({"a": (1, 0, 0, 0.1), "c": (0, 1), "b": (0, 1)}) == "b"


def test_plan_gives_the_room_to_the_higher_priority_as_the_fleet_would():
    high = o.make("scheduling.k8s.io/v1", "PriorityClass", "high", value=10)
    pods = [o.pod("first", requests={"cpu": 2}), o.pod("urgent", requests={"cpu": 2}, priorityClassName="high")]
    reports = plan(o.node("n1", cpu=2), high, pods)
    assert [(each.name, each.cluster) for each in reports] == [("first", None), ("urgent", names.DEFAULT_CLUSTER)]
