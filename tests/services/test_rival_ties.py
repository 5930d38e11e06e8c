"""Which targets of tied bare pods a scheduler takes back. NATS is real, and a stand-in lists the clusters."""

import types

import pytest
from msgspec.structs import replace

from moorline_common.runtime.clock import Clock
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore, Write
from tests.support import objects as o
from tests.support.applications import REGION, required

CLUSTERS = types.SimpleNamespace(known=lambda: ["a", "b"], labels=lambda _: {}, hub=types.SimpleNamespace(cordoned=()))


@pytest.mark.parametrize(
    ("placed_in", "has_rival"),
    [("a", True), ("b", False), ("ab", False), ("", False)],
)
async def test_two_targets_in_one_cluster_do_not_vouch_for_each_other(bus, background, placed_in, has_rival):
    rule = required("podAffinity", REGION, "near")
    pods = o.pods(2 + len(placed_in), prefix="near", namespace="default", labels={"app": "near"}, **rule)
    targets = [Workload(pod["metadata"]["name"], pod, 0, "committing", cluster="b") for pod in pods]
    placed = [replace(one, stage="placed", cluster=home) for one, home in zip(targets[2:], placed_in, strict=True)]
    store = await WorkloadStore.open(bus, Clock(), 1)
    background(store.run())
    await store.write_all([Write(one.key, one, 0) for one in (*placed, *targets[:2])])
    await store.catch_up_fully()
    constraints = FleetConstraints(store, CLUSTERS, None)
    assert [constraints.has_rival(one) for one in targets[:2]] == [has_rival] * 2
