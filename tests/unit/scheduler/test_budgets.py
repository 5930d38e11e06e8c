"""How a PodDisruptionBudget is shared among clusters."""

import itertools

import pytest

from moorline_model.applications.records import Applied, ObjectState, Progress, Share
from moorline_scheduler.applications.budgets import Site, parts_of, shared
from moorline_scheduler.store.catalog import Catalog
from tests.support import objects as o
from tests.support.applications import deployment, reference


def test_the_parts_always_add_up_to_the_whole():
    for tolerated, size, lacking, wants in itertools.product(range(-2, 9), (1, 2, 7), (0, 1), (False, True)):
        sites = {"a": Site(3), "b": Site(size, lacking, wants), "c": Site(1, 1)}
        assert sum(parts_of(tolerated, sites, 0).values()) == tolerated


def test_a_pod_that_is_down_uses_the_budget_before_a_drain_does():
    assert parts_of(1, {"a": Site(2, wants_eviction=True), "b": Site(2, lacking=1)}, 0) == {"a": 0, "b": 1}


def test_clusters_that_drain_take_turns():
    sites = {"a": Site(2), "b": Site(2, wants_eviction=True), "c": Site(2, wants_eviction=True)}
    holders = [max(parts, key=parts.get) for parts in (parts_of(1, sites, turn) for turn in range(3))]
    assert holders == ["b", "c", "b"]


class Said:
    """Stands in for `SiteStates`. Cluster b is being drained, and only some clusters have confirmed their orders."""

    def __init__(self, confirmed):
        self._confirmed = confirmed

    def last(self, cluster, reference):
        return ObjectState(reference, 0, "applied", "", Progress(2, 2, 2, True, is_on_cordoned_node=cluster == "b"))

    def current(self, cluster, reference, share):
        return self.last(cluster, reference) if cluster in self._confirmed else None


def step(limit, shares, confirmed="ab", clusters="ab"):
    web, catalog = deployment("web", replicas=2 * len(clusters)), Catalog()
    catalog.put(reference(web), Applied(web, shares=dict.fromkeys(clusters, Share(1, 2, 2))))
    return shared(catalog, Said(confirmed), Applied(o.budget("web", "web", **limit), shares=shares), shares, 0)[0]


def most(**parts):
    return {cluster: Share(1, max_unavailable=part) for cluster, part in parts.items()}


def test_a_part_is_given_only_once_its_holder_has_confirmed_giving_it_up():
    limit = {"maxUnavailable": 1}
    assert step(limit, most(a=1, b=0)) == most(a=0, b=0)
    assert step(limit, most(a=0, b=0), confirmed="b") == most(a=0, b=0)
    assert step(limit, most(a=0, b=0)) == most(a=0, b=1)


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ({"maxUnavailable": "25%"}, most(a=0, b=1)),
        ({"minAvailable": "75%"}, {"a": Share(1, min_available=2), "b": Share(1, min_available=1)}),
        ({"minAvailable": 6}, {"a": Share(1, min_available=3), "b": Share(1, min_available=3)}),
    ],
)
def test_a_limit_counts_all_replicas(limit, expected):
    assert step(limit, dict.fromkeys("ab", Share(1))) == expected


def test_pods_that_are_all_in_one_cluster_have_the_budget_as_it_was_written():
    assert step({"maxUnavailable": 1}, most(a=0), clusters="a") == {"a": Share(1)}
