"""The shortcut for a cluster with plenty of room gives the answer that placing the pods gives, or none."""

import random

from msgspec.structs import replace

from moorline_cli.commands.plan.run import states_of
from moorline_manifests.fleets import fleet_of
from moorline_model.applications.workloads import WorkloadSpec
from moorline_scheduling.budget import Budget
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.room import Replicas, RoomFinder
from moorline_scheduling.scale_up.estimator import Estimator
from tests.support import objects as o
from tests.support.applications import ZONE, deployment, required
from tests.support.planning import read

TEMPLATES = [
    o.subnet("small", "10.1.0.0/29"),
    o.subnet("large", "10.2.0.0/24"),
    o.template("small", o.network(o.macvlan("10.1.0.0/29"))),
    o.template("vlan", o.network(o.vlan(300, "10.2.0.0/24"))),
    o.template("whole", o.network({"type": "host-device", "device": "eth0"})),
    o.template("gpu", {"requests": [o.want()]}),
    o.device_class(),
    o.devices(None, o.device("gpu-0"), o.device("gpu-1")),
]


def replicas(chance, name):
    templates = chance.choice([[], [], ["small"], ["vlan"], ["vlan"], ["whole"], ["gpu"]])
    rule = chance.choice([{}, {}, {}, required("podAntiAffinity", ZONE, name)])
    spec = WorkloadSpec(deployment(name, *templates, pod={"requests": {"cpu": chance.choice("123")}} | rule))
    return Replicas(spec, spec.pod, chance.randint(1, 6))


def test_it_never_promises_what_placing_the_pods_does_not_find():
    answered = short = 0
    for seed in range(40):
        chance = random.Random(seed)
        hosts = [o.host(f"n{n}", cpu=chance.randint(1, 4), labels={ZONE: f"z{n % 2}"}) for n in range(14)]
        (state,) = states_of(fleet_of(read(hosts, TEMPLATES)))
        for number in range(12):
            promised = [replicas(chance, f"early-{n}") for n in range(chance.randint(0, 2))]
            asked = [replicas(chance, f"late-{n}") for n in range(chance.randint(1, 2))]
            finder = RoomFinder(Estimator(state, groups=(), daemons=()))
            quick = finder.with_plenty(promised, asked)
            with state.simulate():
                finder.promise(promised)
                placed = finder.find(asked, with_help=False)
            assert quick is None or replace(quick, score=0) == replace(placed, score=0), seed
            answered += quick is not None
            short += placed.verdict is not None
            resolved = state.resolve(asked[0].workload.replica(asked[0].pod, 100 + number)[0])
            if fits := getattr(evaluate(state, resolved), "fits", ()):
                reserve(state, resolved, fits[0], 0)
    assert answered > 20 and short > 100


def test_promised_replicas_count_although_the_shortcut_has_used_up_its_time(monkeypatch):
    now = [0.0]

    def slow_shortcut(*_):
        now[0] += 10

    monkeypatch.setattr("moorline_scheduling.room.score_with_plenty", slow_shortcut)
    (state,) = states_of(fleet_of(read([o.host("n1", cpu=4)])))
    state.budget = Budget(lambda: now[0])
    early, late = (WorkloadSpec(deployment(name, pod={"requests": {"cpu": "1"}})) for name in ("early", "late"))
    finder = RoomFinder(Estimator(state, groups=(), daemons=()))
    with state.simulate():
        room = finder.answer([Replicas(early, early.pod, 3)], [Replicas(late, late.pod, 4)], with_help=False)
    assert now[0] and room.free == (1,)
