"""The nodes that a live cluster adds while expendable pods fill its room."""

import functools

import pytest

from moorline_manifests.fleets import fleet_of
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.preemption.eligibility import is_spared_by_kube_scheduler
from moorline_scheduling.scale_up.estimator import Estimator
from moorline_scheduling.scale_up.forecast import PodEquivalenceGroup, plan_scale_up
from tests.support import objects as o
from tests.support.planning import read
from tests.unit.scheduling.test_growing import GPUS, NEEDS_GPU, group

WHOLE_NODE = {"requests": {"cpu": 8}}


def nodes_added(running, waiting, is_spared=lambda state, waiting, running: False):
    """Places the running pods on two nodes with a GPU each, and returns by how much the group grows for the others."""
    nodes = [[o.node(name), o.devices(name, o.device("gpu"))] for name in ("n1", "n2")]
    contents = read(nodes, group(settings=GPUS), NEEDS_GPU, running, waiting)
    fleet = fleet_of(contents)
    state = ClusterState("default")
    for _, each in fleet.clusters["default"].objects:
        state.put(each)
    for pod in fleet.pods[: len(running)]:
        resolved = state.resolve(pod)
        reservation = reserve(state, resolved, evaluate(state, resolved).fits[0], 0)
        for claim in reservation.claims:
            state.put(claim)
        reservation.commit()
    placed = set(state.pods.by_uid)
    pods = fleet.pods[len(running) :]
    resolvers = [functools.partial(state.resolve, pod) for pod in pods]
    equal_pods = PodEquivalenceGroup(resolvers, is_spared=functools.partial(is_spared, state, pods[0]))
    plan = plan_scale_up(Estimator(state, contents.scaling.groups("default"), []), [], [equal_pods])
    assert len(plan.outcomes[0].groups) == len(waiting)
    assert set(state.pods.by_uid) == placed, "the plan left a trace"
    return sum(step.after - step.before for step in plan.scale_ups)


def fillers(*templates, priority=-11, **settings):
    return o.pods(2, *templates, prefix="filler", priority=priority, **settings)


@pytest.mark.parametrize(
    ("count", "priority", "settings", "added"),
    [
        (2, -11, {}, 0),
        (3, -11, {}, 1),
        (2, -10, {}, 2),
        (2, -11, {"preemptionPolicy": "Never"}, 2),
        (2, -11, {"priority": -11}, 2),
    ],
    ids=["expendable", "one-more", "not-expendable", "never-preempts", "equal-priority"],
)
def test_no_node_is_added_for_a_pod_that_will_preempt_an_expendable_one(count, priority, settings, added):
    assert nodes_added(fillers(priority=priority, **WHOLE_NODE), o.pods(count, **WHOLE_NODE, **settings)) == added


def test_a_node_is_added_in_place_of_an_expendable_pod_that_cannot_be_preempted():
    def is_spared(_state, _waiting, running):
        return running.name == "filler0"

    assert nodes_added(fillers(**WHOLE_NODE), o.pods(2, **WHOLE_NODE), is_spared) == 1


def test_only_moorline_is_expected_to_preempt_for_a_device():
    assert nodes_added(fillers("gpu"), o.pods(1, "gpu")) == 0
    assert nodes_added(fillers("gpu"), o.pods(1, "gpu"), is_spared_by_kube_scheduler) == 1
    assert nodes_added(fillers("gpu", **WHOLE_NODE), o.pods(1, **WHOLE_NODE), is_spared_by_kube_scheduler) == 0
