"""A pod that leaves wakes the parked pods that it can help, and no others."""

import pytest
from msgspec.structs import replace

from moorline_cli.commands.plan.run import states_of
from moorline_manifests.fleets import fleet_of
from moorline_model import names
from moorline_model.codec import decode, encode
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import blocked
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.queue.news import News, NewsCollector
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from tests.support import objects as o
from tests.support.planning import read

CLUSTER = [
    o.host("n1", cpu=8),
    o.device_class(),
    o.devices("n1", o.device("gpu-0")),
    *(o.subnet(name, f"10.{number}.0.0/30", rangeEnd=f"10.{number}.0.1") for number, name in enumerate("ab")),
    *(o.template(name, o.network(o.macvlan(f"10.{number}.0.0/30"))) for number, name in enumerate("ab")),
    o.template("vlan", o.network(o.vlan(300))),
    o.template("no-parent", o.network(o.macvlan(parent="eth9"))),
    o.template("gpu", {"requests": [o.want()]}),
]
PLACED = [
    o.pod("stays", requests={"cpu": "4"}),
    o.pod("has-cpu", requests={"cpu": "3"}),
    *(o.pod(f"has-{name}", name) for name in ("a", "b", "vlan", "gpu")),
]
PARKED = [
    o.pod("fits-then", requests={"cpu": "4"}),
    o.pod("too-large-then", requests={"cpu": "5"}),
    o.pod("may-preempt", requests={"cpu": "5"}, priority=9),
    o.pod("larger-than-the-node", requests={"cpu": "9"}, priority=9),
    *(o.pod(name, name) for name in ("a", "b", "vlan", "gpu", "no-parent", "no-template")),
]


@pytest.mark.parametrize(
    ("leaving", "woken"),
    [
        ("has-cpu", {"fits-then", "may-preempt"}),
        ("has-a", {"a", "may-preempt", "vlan", "gpu"}),
        ("has-gpu", {"gpu", "may-preempt"}),
    ],
)
def test_only_the_pods_that_it_may_help(clock, leaving, woken):
    """A released link is taken to help any pod that lacks a VLAN id or a device."""
    fleet = fleet_of(read(CLUSTER, PLACED, PARKED))
    (state,) = states_of(fleet)
    queue, held = SchedulingQueue(clock.monotonic, REGISTRY.wake_events), {}
    for pod in fleet.pods[: len(PLACED)]:
        resolved = state.resolve(pod)
        resolved = resolved._replace(claims=tuple(one._replace(claim=_made_for(one.claim)) for one in resolved.claims))
        held[pod.name] = reserve(state, resolved, evaluate(state, resolved).fits[0], 0)
    for pod in fleet.pods[len(PLACED) :]:
        resolved = state.resolve(pod)
        queue.add(pod.name, priority=pod.spec.priority, created=0, signature=pod.name)
        queue.park(*queue.pop(), evaluate(state, resolved) if hasattr(resolved, "claims") else resolved)
    collector = NewsCollector(state)
    held[leaving].release()
    news = collector.take()
    over_the_bus = (detail and decode(encode(detail), type(detail)) for detail in news[1:])
    queue.notify(News(news.events, *over_the_bus))
    assert {pod.key for pod in queue.pop(100)} == woken


def _made_for(claim):
    return replace(claim, metadata=replace(claim.metadata, annotations={names.MADE_FOR: "its-pod"}))


def test_a_refresh_takes_turns_among_many_but_never_leaves_out_a_pod_that_waits_for_time(clock):
    queue = SchedulingQueue(clock.monotonic, REGISTRY.wake_events)
    verdicts = dict.fromkeys(map(str, range(250)), blocked(ReasonCode.TAINT)) | {"x": blocked(ReasonCode.WORK_BUDGET)}
    for key in verdicts:
        queue.add(key, priority=0, created=0, signature=key)
    rounds = []
    for _ in range(4):
        rounds.append({pod.key: queue.park(pod, verdicts[pod.key]) for pod in queue.pop(1000)}.keys())
        queue.refresh()
    assert [len(keys) for keys in rounds] == [251, 101, 101, 101]
    assert all("x" in keys for keys in rounds) and set().union(*rounds[1:]) == verdicts.keys()
