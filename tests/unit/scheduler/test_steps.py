"""The steps of a rollout and of a move, from what the clusters say."""

import pytest
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_model.applications.records import Applied, ObjectState, Progress, Share, Version
from moorline_model.applications.workloads import WorkloadSpec
from moorline_scheduler.applications import steps
from moorline_scheduler.applications.recovery import recovered
from tests.support.applications import deployment, workload


class Said:
    """Stands in for `SiteStates`, with each cluster's ready replicas."""

    def __init__(self, **ready):
        self._ready = ready

    def progress(self, cluster, reference, share):
        return Progress(desired=share.replicas, ready=self._ready[cluster]) if cluster in self._ready else None

    def current(self, cluster, reference, share):
        return ObjectState(reference, share.serial, "applied", progress=self.progress(cluster, reference, share))


def versions(**settings):
    return (Version(deployment("web", replicas=9, image=f"app:{n}", **settings), n) for n in (1, 2))


@pytest.mark.parametrize(
    ("ready", "first", "limit"),
    [({"a": 3, "b": 3, "c": 3}, "a", 3), ({"a": 2, "b": 1, "c": 3}, "b", 2), ({"a": 3, "b": 2}, "b", 0)],
)
def test_one_cluster_rolls_with_what_the_others_leave_of_the_limit(ready, first, limit):
    old, new = versions(strategy={"rollingUpdate": {"maxUnavailable": 3}})
    share = Share(1, 3, 3, WorkloadSpec(old.body).revision)
    record = Applied(new.body, 2, shares=dict.fromkeys("abc", share), previous=old)
    for _ in range(2):  # no second cluster starts while the first is busy
        record = steps.rolled(record, WorkloadSpec(new.body), Said(**ready), ready, is_inspected=True)
        assert {name: one.max_unavailable for name, one in record.shares.items() if one.generation == 2} == {
            first: limit
        }


def phases(body, shares, **ready):
    (record,) = steps.handed_over([(WorkloadSpec(body), Applied(body, shares=shares))], Said(**ready), may_start=True)
    return {cluster: share.phase for cluster, share in record.shares.items()}


def test_a_deployments_old_replicas_go_only_once_the_new_ones_are_ready():
    shares = {"old": Share(1, 0, 2, is_wanted=False), "new": Share(1, 2, 2)}
    assert phases(deployment("web", replicas=2), shares, old=2, new=1)["old"] == "active"
    assert phases(deployment("web", replicas=2), shares, old=2, new=2)["old"] == "removing"


def test_a_stateful_set_starts_only_once_it_has_left_its_old_cluster():
    body, new = workload("StatefulSet", "db"), Share(1, 1, 1, phase="waiting")
    leaving = {"old": Share(1, 0, 1, is_wanted=False), "new": new}
    assert phases(body, leaving, old=1) == {"old": "removing", "new": "waiting"}
    assert phases(body, {"new": new}) == {"new": "active"}


def test_recovery_takes_what_is_newer_in_whichever_order_the_clusters_report():
    old, new = versions()
    reference = WorkloadSpec(old.body).reference
    orders = {
        cluster: m.Order(reference, Share(one.generation, 3, 3, WorkloadSpec(one.body).revision, serial=5), one)
        for cluster, one in (("a", old), ("b", new))
    }
    for clusters in ("ab", "ba"):
        record = None
        for cluster in clusters:
            record = recovered(record, orders[cluster], cluster)
        assert (record.version, record.previous, record.targets) == (new, old, {"a": 3, "b": 3})
    tombstone = m.Order(reference, replace(orders["a"].share, serial=9, phase="removing", is_deleted=True))
    assert recovered(record, tombstone, "a").deleting
