"""How schedulers share the workloads, on virtual time."""

from collections import Counter

from moorline_common.messages import Presence
from moorline_scheduler.sharding import GONE_AFTER_SECONDS, ShardRing
from moorline_scheduler.store.lifecycle import Workload
from tests.support import objects as o

WORKLOADS = [Workload("id", pod, 0) for pod in o.pods(600, namespace="default")]


def rings_of(clock, names):
    rings = [ShardRing(name, clock) for name in names]
    for ring in rings:
        for name in names:
            ring.hear(Presence(name))
    return rings


def owners(rings, workloads=WORKLOADS):
    return ["".join(ring.identity for ring in rings if ring.owns(workload)) for workload in workloads]


def test_a_scheduler_that_is_alone_owns_everything(clock):
    assert set(owners(rings_of(clock, "a"))) == {"a"}


def test_each_workload_has_one_owner_and_the_shares_are_even(clock):
    shares = Counter(owners(rings_of(clock, "abc")))
    assert shares.keys() == set("abc") and min(shares.values()) > 160


def test_when_a_peer_leaves_only_its_workloads_move(clock):
    a, b, c = rings_of(clock, "abc")
    before = owners([a, b, c])
    for ring in (a, b):
        ring.hear(Presence("c", leaving=True))
    moves = set(zip(before, owners([a, b]), strict=True))
    assert moves == {("a", "a"), ("b", "b"), ("c", "a"), ("c", "b")}


def test_pods_that_name_one_claim_have_one_owner(clock):
    sharing = [Workload("id", pod, 0) for pod in o.pods(50, claims=["gpu"], namespace="default")]
    assert len(set(owners(rings_of(clock, "abc"), sharing))) == 1


def test_a_peer_is_dropped_once_it_has_been_silent_for_long_and_not_before(clock):
    ring, *_ = rings_of(clock, "abc")
    clock.now = GONE_AFTER_SECONDS - 0.1
    ring.hear(Presence("b"))
    ring.drop_silent_peers()
    assert owners([ring]) == owners(rings_of(clock, "abc")[:1])
    clock.now = GONE_AFTER_SECONDS
    ring.drop_silent_peers()
    assert owners([ring]) == owners(rings_of(clock, "ab")[:1])
    clock.now *= 2
    ring.drop_silent_peers()
    assert set(owners([ring])) == {"a"}


def test_listeners_hear_only_of_changes(clock):
    ring, changes = ShardRing("a", clock), []
    ring.on_change(lambda: changes.append(clock.now))
    heard = [Presence("a"), Presence("b"), Presence("b"), Presence("c", leaving=True), Presence("b", leaving=True)]
    for clock.now, presence in enumerate([*heard, Presence("d")]):
        ring.hear(presence)
        ring.drop_silent_peers()
    clock.now = 100
    ring.drop_silent_peers()
    assert changes == [1, 4, 5, 100]
