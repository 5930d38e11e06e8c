"""`plan --feasible` and a real kube-scheduler agree on random clusters. DIFFERENTIAL_SEEDS=FIRST:END picks others."""

import os
from collections import Counter

import pytest

from tests.differential.oracle import GATES, Oracle
from tests.differential.worlds import NAMESPACES, World
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.objects import as_yaml
from tests.support.planning import one

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_SEEDS", "0:36").split(":")))


@pytest.mark.timeout(120 + 20 * len(SEEDS))
async def test_feasible_nodes_and_victims_agree(tmp_path):
    disagreements, spread, preempted = [], Counter(), Counter()
    with ControlPlane.running(tmp_path / "plane", GATES) as plane:
        async with Oracle.on(plane, NAMESPACES) as oracle:
            for seed in SEEDS:
                world = World(seed)
                answers = await oracle.answers(world.objects, world.probes, world.preemptors)
                for probe in (*world.probes, *world.preemptors):
                    theirs = answers[name := probe["metadata"]["name"]]
                    report = one(world.objects, probe)
                    found = [node.partition("/")[2] for node in report.feasible_nodes]
                    expected = theirs.feasible
                    if probe in world.probes:
                        spread["none" if not expected else "all" if expected == world.names else "some"] += 1
                    elif not expected:
                        preempted[min(len(theirs.victims), 2)] += 1
                        expected = (expected, theirs.nominated, theirs.victims)
                        found = (found, report.node or "", sorted(victim.name for victim in report.victims))
                    if found != expected:
                        (saved := tmp_path / f"{seed}-{name}.yaml").write_text(as_yaml(world.objects, probe))
                        disagreements.append(f"{saved}: {theirs}, but we say {found} ({report.reason})")
                        print(disagreements[-1], flush=True)
    print(f"{len(SEEDS)} clusters, {spread.total()} pods, fitting on {dict(spread)} of the nodes")
    print(f"{preempted.total()} pods without room, with no, one and more victims: {[preempted[n] for n in range(3)]}")
    assert not disagreements
    assert spread["some"] > spread.total() / 3, "the worlds hardly tell nodes apart"
    assert min(preempted[1], preempted[2]) > len(SEEDS) / 4, "the worlds hardly need preemption"


def _defects():
    """Each is a node's devices, a claim's requests, and whether the claim can be met."""

    def part(name, **more):
        return o.device(name, consumesCounters=[{"counterSet": "chip", "counters": {"cores": {"value": "3"}}}], **more)

    def sized(name, size):
        return o.device(name, capacity={"memory": {"value": size}})

    chip = {"sharedCounters": [{"name": "chip", "counters": {"cores": {"value": "4"}}}]}
    tainted = part("d0", taints=[{"key": "k", "effect": "NoSchedule"}])
    plain, large = {"requests": [o.want()]}, {"requests": [o.want(capacity={"requests": {"memory": "2"}})]}
    distinct = {"requests": [o.want("a"), o.want("b")], "constraints": [{"distinctAttribute": f"{o.GPU}/numa"}]}
    matching = plain | {"constraints": [{"matchAttribute": f"{o.GPU}/numa"}]}
    yield o.devices("n1", tainted, part("d1"), **chip), plain, True
    yield o.devices("n1", part("d0"), part("d1", attributes={"numa": 0}), **chip), matching, True
    yield o.devices("n1", sized("d0", "1"), sized("d1", "2")), large, True
    yield o.devices("n1", *(o.device(f"d{n}", {"numa": 0}) for n in range(2))), distinct, False


async def test_the_documented_differences_are_real(tmp_path):
    with ControlPlane.running(tmp_path / "plane", GATES) as plane:
        async with Oracle.on(plane, []) as oracle:
            for published, devices, fits in _defects():
                world = [o.node("n1"), o.device_class(), published, o.claim("c", devices, "default")]
                probe = o.pod("probe", claims=["c"], namespace="default")
                theirs = (await oracle.answers(world, [probe]))["probe"].feasible
                assert (bool(one(world, probe).node), bool(theirs)) == (fits, not fits), devices


async def test_taint_rules_select_the_same_devices(tmp_path):
    def cel(name):
        return [{"cel": {"expression": f'device.attributes["{o.GPU}"].{name} == 1'}}]

    nodes = [[o.node(f"n{n}"), o.devices(f"n{n}", o.device(f"d{n % 2}", {"numa": n // 2}))] for n in range(4)]
    tolerant = {"requests": [o.want(tolerations=[{"key": "example.com/broken", "operator": "Exists"}])]}
    claims = [o.claim("plain", {"requests": [o.want()]}, "default"), o.claim("tolerant", tolerant, "default")]
    probes = [o.pod(name, claims=[name], namespace="default") for name in ("plain", "tolerant")]
    device_class = o.device_class()
    with ControlPlane.running(tmp_path / "plane", GATES) as plane:
        async with Oracle.on(plane, []) as oracle:
            for selectors, left in [
                ([{"driver": "other.example.com"}, {"pool": "n0"}, {"deviceClassName": "absent"}], "n1 n2 n3"),
                ([{"driver": o.GPU, "device": "d1"}, {"selectors": cel("misspelt")}], "n0 n2"),
                ([{"deviceClassName": device_class["metadata"]["name"], "selectors": cel("numa")}], "n0 n1"),
                ([{}], ""),
            ]:
                rules = [o.taint_rule(f"r{n}", **selector) for n, selector in enumerate(selectors)]
                world = o.flat([nodes, device_class, claims, rules])
                theirs = await oracle.answers(world, probes)
                for probe, expected in zip(probes, (left.split(), ["n0", "n1", "n2", "n3"]), strict=True):
                    ours = [node.partition("/")[2] for node in one(world, probe).feasible_nodes]
                    assert ours == theirs[probe["metadata"]["name"]].feasible == expected, selectors
