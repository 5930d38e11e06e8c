"""What the engine remembers, and its shortcuts, change no answer."""

import random

import pytest
from msgspec.structs import replace

from moorline_manifests.fleets import fleet_of
from moorline_model.api.reports import Holdings
from moorline_model.k8s.claims import DeviceClass
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra import demand
from moorline_scheduling.dra.allocation import allocated_claims
from moorline_scheduling.engine import evaluate, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from tests.differential.worlds import World
from tests.support import objects as o
from tests.support.planning import read

NET = "10.1.0.0/28"
CLAIMS = {
    "vlan": o.network(o.vlan(300, NET, NET)),
    "any": o.network(o.vlan(None), o.vlan(None, NET)),
    "shared": o.network(o.macvlan("fd00::/64")),
    "whole": o.network({"type": "host-device", "device": "eth0"}),
    "one": {"requests": [o.want()]},
    "two": {"requests": [o.want("a"), o.want("b")]},
}


def world(seed):
    random_world = World(seed)
    nics = [o.nics(name, vlans=range(300, 303)) for name in random_world.names]
    own = [
        (o.template(name, devices), o.pod(name, name, tolerations=[{"operator": "Exists"}]))
        for name, devices in CLAIMS.items()
    ]
    subnets = [o.subnet("four", NET), o.subnet("six", "fd00::/64")]
    return fleet_of(read(random_world.objects, random_world.probes, nics, subnets, *map(list, own)))


def answer(state, pod, **settings):
    """Which addresses are picked depends on those given before, so they are only counted."""
    resolved = state.resolve(pod)
    outcome = evaluate(state, resolved, **settings) if isinstance(resolved, ResolvedPod) else resolved
    if not isinstance(outcome, Feasible):
        return outcome
    held = [Holdings.of(allocated_claims(resolved, fit.node, fit.solution, 0)) for fit in outcome.fits]
    return [
        (f.node, f.score, h.devices, [len(a.addresses) for a in h.attachments])
        for f, h in zip(outcome.fits, held, strict=True)
    ]


@pytest.mark.parametrize("seed", range(12))
def test_a_state_with_a_past_answers_as_a_new_one_that_always_searches(seed, monkeypatch):
    fleet, dice = world(seed), random.Random(seed)
    objects = [value for _, value in fleet.clusters["default"].objects]
    movable, absent, reservations, placed = (
        [e for e in objects if isinstance(e, Node | ResourceSlice | DeviceClass)],
        [],
        [],
        0,
    )

    def built():
        state = ClusterState("default", address_cache=AddressCache.owning(fleet.subnets))
        for each in objects:
            if each not in absent:
                state.put(each)
        return state

    old = built()
    for step in range(120):
        pod, new = dice.choice(fleet.pods), built()
        pod = replace(pod, metadata=replace(pod.metadata, name=f"p{step}", uid=f"u{step}"))
        for each in reservations:
            new.reserve(each.pod, each.node, each.claims, 0, each.volumes)
        node = dice.choice([each.name for each in objects if isinstance(each, Node)])
        for settings in ({"limit": None}, {"limit": 2}, {"limit": 1}, {"among": [node], "weights": {}}):
            with monkeypatch.context() as patch:
                patch.setattr(demand, "are_apart", lambda _: False)
                new.prepared_pods.clear()
                new.demands.clear()
                expected = answer(new, pod, **settings)
            assert answer(old, pod, **settings) == expected
        roll, resolved = dice.random(), old.resolve(pod)
        if (
            roll < 0.6
            and isinstance(resolved, ResolvedPod)
            and isinstance(outcome := evaluate(old, resolved), Feasible)
        ):
            reservations.append(reserve(old, resolved, outcome.fits[0], 0))
            placed += 1
        elif 0.6 < roll < 0.8 and reservations:
            reservations.pop(dice.randrange(len(reservations))).release()
        elif roll > 0.8 and len(absent) > dice.randrange(3):
            old.put(absent.pop(0))
        elif roll > 0.8 and (each := dice.choice(movable)) not in absent:
            absent.append(each)
            old.remove(each)
    assert placed > 5
