"""The plugin registry, the events that wake pods, and `simulate`."""

import random

import pytest
from msgspec.structs import replace

from moorline_model.codec import convert, decode
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Shortage, Unschedulable, blocked, codes_of
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.events import OPENINGS, ClusterEvent
from moorline_scheduling.framework.interface import Feasible, Filter, Plugin, Score, rejection
from moorline_scheduling.framework.registry import Registry
from moorline_scheduling.plugins import PLUGINS, REGISTRY
from moorline_scheduling.queue.news import NewsCollector
from moorline_scheduling.queue.wake_index import WakeIndex, WakeRule
from moorline_scheduling.resolved_pod import ResolvedPod
from tests.support import objects as o
from tests.unit.scheduling.test_shortcuts import answer, world
from tests.unit.scheduling.test_state import state_of

NOT_FROM_PLUGINS = {"work-budget", "no-nodes", "no-clusters", "hub-recovering", "tied-elsewhere", "other"}


def without_n1(cycle):
    yield rejection(cycle.nodes_where("test", None, lambda node: node.name == "n1"), ReasonCode.BATTERY)


@pytest.mark.parametrize("hook", [{"node_filter": without_n1}, {"filter": Filter(without_n1)}], ids=min)
def test_a_new_filter_holds_for_plain_pods_on_every_path(hook):
    state, pod = state_of(o.node("n1"), o.node("n2"), o.pod("p"))
    assert evaluate(state, pod).fits[0].node == "n1"
    registry = Registry([*PLUGINS, Plugin("Test", **hook)])
    assert [fit.node for fit in evaluate(state, pod, limit=None, registry=registry).fits] == ["n2"]
    assert codes_of(evaluate(state, pod, among=["n1"], weights={}, registry=registry)) == {ReasonCode.BATTERY}


def test_a_new_score_counts_by_its_default_weight():
    state, pod = state_of(o.node("n1"), o.node("n2"), o.pod("p"))
    score = Score("second", lambda cycle: 1.0 * cycle.nodes_where("test", None, lambda n: n.name == "n2"), weight=1)
    registry = Registry([*PLUGINS, Plugin("Test", scores=(score,))])
    assert evaluate(state, pod, weights=registry.default_weights, registry=registry).fits[0].node == "n2"


def test_a_post_filter_can_try_the_pod_without_another():
    state, pod = state_of(o.node("n1", cpu=2), o.pod("p", requests={"cpu": 2}))
    victim = convert(o.pod("victim", requests={"cpu": 2}, nodeName="n1"), Pod)
    state.put(victim := replace(victim, metadata=replace(victim.metadata, uid="victim")))

    def without_victim(cycle, _verdict, retry):
        with cycle.state.simulate():
            cycle.state.remove(victim)
            return blocked(ReasonCode.OTHER, retry().fits[0].node)

    registry = Registry([*PLUGINS, Plugin("Test", post_filter=without_victim)])
    assert evaluate(state, pod, registry=registry).shortages[0].what == "n1"
    assert codes_of(evaluate(state, pod)) == {ReasonCode.INSUFFICIENT_CPU}


def test_every_reason_of_a_cluster_declares_what_wakes_it():
    declared = {code for plugin in PLUGINS for code in plugin.wakes_on}
    assert {code for code in ReasonCode if not code.startswith("cluster-")} - declared == NOT_FROM_PLUGINS


def test_a_code_from_a_later_release_is_read_as_other_and_wakes_on_anything():
    shortage = decode('{"code": "from-the-future", "nodes": 3}', Shortage)
    assert shortage == Shortage(ReasonCode.OTHER, 3)
    assert REGISTRY.wake_events(Unschedulable((shortage,), more_nodes_help=True)) == OPENINGS


class Churn:
    """A random cluster in which objects come and go, and pods are placed and leave."""

    def __init__(self, seed):
        fleet = world(seed)
        self.dice, self.pods = random.Random(seed), fleet.pods
        self.objects = [value for _, value in fleet.clusters["default"].objects]
        self.state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
        self.absent, self.reservations, self.steps = [], [], 0
        for value in self.objects:
            self.state.put(value)

    def step(self):
        roll, self.steps = self.dice.random(), self.steps + 1
        if roll < 0.45:
            pod = self.dice.choice(self.pods)
            pod = replace(pod, metadata=replace(pod.metadata, name=f"p{self.steps}", uid=f"u{self.steps}"))
            resolved = self.state.resolve(pod)
            if isinstance(resolved, ResolvedPod) and isinstance(found := evaluate(self.state, resolved), Feasible):
                self.reservations.append(reserve(self.state, resolved, found.fits[0], self.steps))
        elif roll < 0.6 and self.reservations:
            self.reservations.pop(self.dice.randrange(len(self.reservations))).release()
        elif roll < 0.8 and self.absent:
            self.state.put(self.absent.pop(self.dice.randrange(len(self.absent))))
        elif (value := self.dice.choice(self.objects)) not in self.absent:
            self.absent.append(value)
            self.state.remove(value)


@pytest.mark.parametrize("seed", range(12))
def test_a_pod_that_comes_to_fit_has_had_an_event_that_wakes_it(seed):
    churn, parked, woken = Churn(seed), {}, 0
    collector, index = NewsCollector(churn.state), WakeIndex()
    for _ in range(200):
        churn.step()
        events = collector.take()
        helped = index.helped_by(events)
        for pod in churn.pods:
            verdict = answer(churn.state, pod)
            asleep = pod.uid in parked and pod.uid not in helped
            if isinstance(verdict, list):
                assert not asleep, (parked[pod.uid], events)
                woken += parked.pop(pod.uid, None) is not None
            elif not asleep:
                parked[pod.uid] = verdict
                index.put(pod.uid, WakeRule.of(verdict, pod.spec.priority, REGISTRY.wake_events))
    assert woken > 3


@pytest.mark.parametrize("seed", range(12))
def test_a_simulation_leaves_no_trace(seed):
    def everything():
        answers = [answer(state, pod, limit=None, weights={"least-recently-used": 1}) for pod in churn.pods]
        resolved = filter(lambda each: isinstance(each, ResolvedPod), map(state.resolve, churn.pods))
        fits = [found.fits[0] for each in resolved if isinstance(found := evaluate(state, each), Feasible)]
        addresses = [choice.address for fit in fits for _, choice in fit.solution.addresses]
        return answers, addresses, dict(state.pods.by_uid), [each.is_active for each in churn.reservations]

    churn, events = Churn(seed), []
    state = churn.state
    for _ in range(40):
        churn.step()
    before, reservations = everything(), list(churn.reservations)
    state.changes.subscribe(events.append)
    with state.simulate() as outer:
        outer.grant_obtainable(state.address_cache.space(""))
        for _ in range(30):
            churn.step()
        with state.simulate() as inner:
            for _ in range(30):
                churn.step()
            inner.keep()
        assert everything() != before
    churn.reservations = reservations
    assert everything() == before and not events


def test_a_simulation_that_is_kept_emits_its_events_and_one_that_fails_is_undone():
    state, events = state_of(o.node("n1"), o.pod("p"))[0], []
    state.changes.subscribe(events.append)
    with pytest.raises(KeyError), state.simulate():
        state.remove(state.view("n1").node)
        raise KeyError
    with state.simulate() as simulation:
        state.put(convert(o.node("n2"), Node))
        simulation.keep()
    assert ([node.name for node in state.table], events) == (["n1", "n2"], [ClusterEvent.NODE_CHANGED])
