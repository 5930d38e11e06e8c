"""The scheduling queue, on virtual time."""

import random

import pytest

from moorline_common.runtime.backoff import Backoff
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Shortage, Unschedulable, blocked
from moorline_scheduling.events import ClusterEvent
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.queue.backlogs import SMALLEST_BATCH
from moorline_scheduling.queue.news import News
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue

NO_CPU, TAINTED = blocked(ReasonCode.INSUFFICIENT_CPU), blocked(ReasonCode.TAINT)
FREED = News({ClusterEvent.POD_REMOVED})
DELAY = Backoff(first=1, longest=4).delay


@pytest.fixture
def queue(clock):
    return SchedulingQueue(clock.monotonic, REGISTRY.wake_events)


def add(queue, *keys, priority=0, created=0, signature="same", version=1):
    for key in keys:
        queue.add(key, priority=priority, created=created, signature=signature, version=version)


def park(queue, *keys, verdict=NO_CPU, **settings):
    add(queue, *keys, **settings)
    for pod in queue.pop(len(keys)):
        queue.park(pod, verdict)


def popped(queue, most=10_000, **clusters):
    return [pod.key for pod in queue.pop(most, **clusters)]


def test_pods_go_by_priority_then_age_then_arrival(queue):
    add(queue, "young", created=9)
    add(queue, "second", "first", created=1)
    add(queue, "urgent", priority=5, created=10)
    add(queue, "second", created=1, version=2)
    assert popped(queue) == ["urgent", "second", "first", "young"]


def test_only_an_event_that_the_reason_declares_wakes_a_pod(queue):
    park(queue, "hungry", signature="a")
    park(queue, "picky", signature="b", verdict=TAINTED)
    queue.notify(News({ClusterEvent.NAMESPACE_CHANGED, ClusterEvent.POD_ADDED}))
    assert popped(queue) == []
    queue.notify(FREED)
    assert popped(queue) == ["hungry"]
    queue.wake_all()
    assert popped(queue) == ["picky"]


def test_an_event_tries_one_pod_of_a_signature_and_the_rest_stay_if_it_fails(queue):
    park(queue, "a", "b", "c")
    assert queue.known_verdict("same") == NO_CPU
    queue.notify(FREED)
    assert queue.known_verdict("same") is None
    (first,) = queue.pop(10)
    queue.park(first, NO_CPU)
    assert (first.key, popped(queue), queue.parked_count) == ("a", [], 3)


@pytest.mark.parametrize("ending", ["placed", "failed", "deleted in flight", "deleted while active", "changed"])
def test_the_next_pod_is_tried_if_the_first_finds_nothing_out(queue, ending):
    park(queue, "a", "b")
    queue.notify(FREED)
    if ending == "deleted while active":
        queue.delete("a")
    elif ending == "changed":
        add(queue, "a", signature="other")
    else:
        (first,) = queue.pop()
        if ending == "deleted in flight":
            queue.delete("a")
            queue.park(first, NO_CPU)
        else:
            queue.done(first) if ending == "placed" else queue.back_off(first, DELAY)
    assert "b" in popped(queue)


def test_an_event_during_the_attempt_is_not_lost(queue):
    add(queue, "p")
    (pod,) = queue.pop()
    queue.notify(FREED)
    queue.park(pod, NO_CPU)
    (pod,) = queue.pop()
    queue.notify(News({ClusterEvent.VOLUME_CHANGED}))
    queue.park(pod, NO_CPU)
    assert popped(queue) == []


def test_a_change_during_the_attempt_gets_another_but_the_attempts_own_write_does_not(queue):
    add(queue, "p")
    (pod,) = queue.pop()
    add(queue, "p", version=3)
    assert popped(queue) == []
    queue.park(pod, NO_CPU, version=2)
    (pod,) = queue.pop()
    add(queue, "p", version=4)
    queue.park(pod, NO_CPU, version=4)
    assert (pod.version, popped(queue), queue.version("p")) == (3, [], 4)


async def test_failures_back_off_for_longer_and_longer_whatever_happens_meanwhile(queue, clock):
    add(queue, "p")
    for seconds in (1, 2, 4, 4):
        queue.back_off(*queue.pop(), DELAY)
        add(queue, "p", version=2)
        queue.wake_all()
        assert queue.seconds_until_ready() == seconds
        await clock.advance(seconds - 0.25)
        assert popped(queue) == []
        await clock.advance(0.25)
    queue.delete("p")
    assert (popped(queue), queue.seconds_until_ready()) == ([], None)


async def test_a_new_cause_is_passed_on_at_once_and_new_numbers_at_a_bounded_rate(queue, clock):
    def short(nodes):
        return Unschedulable((Shortage(ReasonCode.INSUFFICIENT_CPU, nodes),), more_nodes_help=True)

    def retry(verdict):
        queue.notify(FREED)
        queue.park(*queue.pop(), verdict)
        pods = queue.pop(10_000)
        for pod in pods:
            queue.park(pod, verdict)
        return len(pods)

    park(queue, *range(1001), verdict=short(1))
    assert retry(short(2)) == 0
    await clock.advance(4)
    assert retry(short(2)) == 1000
    assert retry(TAINTED) == 1000


def test_a_pod_wants_a_node_from_its_verdict_until_it_is_placed(queue):
    told = []
    queue.on_nodes_wanted(lambda: told.append(True))
    park(queue, "a", "b")
    park(queue, "wrong", signature="x", verdict=Invalid("no"))
    park(queue, "fixed", signature="y", verdict=blocked(ReasonCode.ADDRESS_TAKEN))
    queue.notify(FREED)
    first = queue.pop()[0]
    assert [[pod.key for pod in group] for group in queue.wanting_nodes()] == [["a", "b"]]
    queue.done(first)
    assert [[pod.key for pod in group] for group in queue.wanting_nodes()] == [["b"]] and len(told) == 3


def test_a_backlog_for_one_cluster_does_not_hold_up_a_pod_for_another(queue):
    add(queue, *range(5000))
    for pod in queue.pop(5000):
        queue.defer(pod, frozenset("a"))
    add(queue, "b", created=9999)
    assert popped(queue, 100, live="ab") == [*range(SMALLEST_BATCH), "b"]
    assert popped(queue, 100, live="ab", busy="a") == []


def test_no_pod_passes_the_backlog_of_the_only_cluster(queue):
    add(queue, *range(SMALLEST_BATCH + 1))
    for pod in queue.pop(SMALLEST_BATCH + 1):
        queue.defer(pod, frozenset("a"))
    add(queue, "late", created=1)
    add(queue, "urgent", priority=1)
    assert popped(queue, live="a") == ["urgent", *range(SMALLEST_BATCH)]
    assert popped(queue, live="a") == [SMALLEST_BATCH, "late"]


@pytest.mark.parametrize("seed", range(20))
def test_no_pod_is_lost_or_handed_out_twice(queue, clock, seed):
    dice, present, in_flight = random.Random(seed), set(), {}
    endings = [
        lambda pod: queue.park(pod, dice.choice([NO_CPU, TAINTED])),
        lambda pod: queue.back_off(pod, DELAY),
        lambda pod: queue.defer(pod, frozenset(dice.choice("ab"))),
    ]
    for _ in range(1000):
        key, roll = dice.randrange(12), dice.random()
        clock.now += 0.1
        if roll < 0.25:
            add(queue, key, priority=dice.randrange(2), signature=dice.choice("xyz"))
            present.add(key)
        elif roll < 0.35:
            queue.delete(key)
            present.discard(key)
        elif roll < 0.45:
            queue.notify(News({dice.choice(list(ClusterEvent))}))
        elif roll < 0.65:
            for pod in queue.pop(2, live="ab"):
                assert pod.key in present and pod.key not in in_flight
                in_flight[pod.key] = pod
        elif in_flight:
            dice.choice(endings)(in_flight.pop(dice.choice(list(in_flight))))
        assert queue.queued_count + queue.parked_count == len(present - in_flight.keys())
    for pod in in_flight.values():
        queue.park(pod, NO_CPU)
    clock.now += 10
    queue.wake_all()
    while pods := queue.pop(live="ab"):
        for pod in pods:
            present.remove(pod.key)
            queue.done(pod)
    assert not present
