"""The order in which the scheduler takes waiting pods."""

from moorline_scheduling.queue import SMALLEST_ROUND, QueuedPod, SchedulingQueue


def test_a_backlog_for_one_cluster_does_not_hold_up_a_pod_for_another():
    waiting = SchedulingQueue()
    for number in range(5000):
        waiting.add(QueuedPod(0, number, ("default", f"a{number}"), 1, "for-a", 0))
    for waiter in waiting.take(5000):
        waiting.defer(waiter, frozenset("a"))
    waiting.add(QueuedPod(0, 9999, ("default", "b"), 1, "for-b", 0))
    taken = [waiter.key[1] for waiter in waiting.take(100, live="ab")]
    assert taken == [*(f"a{number}" for number in range(SMALLEST_ROUND)), "b"]
    assert waiting.take(100, live="ab", busy="a") == []
