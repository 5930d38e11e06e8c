"""What the hub makes of heartbeats and refusals, on virtual time."""

import pytest

from moorline_common.messages import Heartbeat
from moorline_scheduler.clusters import SILENT_AFTER_SECONDS, ClusterHealth
from moorline_scheduler.dispatch.cluster_backoff import ClusterBackoff
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduling.events import ALL_EVENTS, OPENINGS, ClusterEvent
from tests.support import objects as o

WORKLOAD = Workload("id", o.pod("p", namespace="default"), 0)


def test_a_cluster_is_silent_once_its_heartbeats_stop_and_stays_a_member(clock):
    clusters = ClusterHealth(clock)
    clusters.hear(Heartbeat("term", 1), "a")
    clock.now = SILENT_AFTER_SECONDS - 0.1
    assert clusters.live() == ["a"]
    clock.now = SILENT_AFTER_SECONDS
    assert (clusters.live(), clusters.known()) == ([], ["a"])


@pytest.mark.parametrize(
    ("beat", "events", "has_gap"),
    [
        (Heartbeat("term", 2), set(), False),
        (Heartbeat("term", 2, arrivals=1), {ClusterEvent.POD_ADDED}, False),
        (Heartbeat("term", 2, openings=1, opened_by=("pod-removed",)), {ClusterEvent.POD_REMOVED}, False),
        (Heartbeat("term", 2, openings=1), OPENINGS, False),
        (Heartbeat("term", 3), ALL_EVENTS, True),
        (Heartbeat("next", 2), ALL_EVENTS, True),
    ],
)
def test_a_heartbeat_names_its_events_and_after_a_gap_anything_may_have_happened(clock, beat, events, has_gap):
    clusters, heard = ClusterHealth(clock), []
    clusters.hear(Heartbeat("term", 1), "a")
    clusters.on_news(heard.append)
    clusters.hear(beat, "a")
    assert [(news.events, news.has_gap) for news in heard] == [(events, has_gap)]


def test_a_cluster_that_refuses_a_pod_is_left_alone_for_longer_each_time(clock):
    backoff = ClusterBackoff(clock)
    assert [backoff.note_refusal(WORKLOAD, "a", "quota") for _ in range(9)] == [1, 2, 4, 8, 16, 32, 64, 120, 120]
    assert backoff.refusing(WORKLOAD) == {"a": "quota"}
    assert backoff.refusing(Workload("edited", WORKLOAD.pod, 0)) == {}
    clock.now = 120
    assert backoff.refusing(WORKLOAD) == {}


def test_a_lost_race_counts_only_if_it_keeps_happening(clock):
    backoff = ClusterBackoff(clock)
    assert [backoff.note_refusal(WORKLOAD, "a", "") for _ in range(20)] == [None] * 19 + [1]
