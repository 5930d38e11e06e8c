"""The events that the agent writes about a cluster's own pods."""

from moorline_agent.controllers import events
from moorline_model import kinds
from moorline_model.codec import convert
from moorline_model.k8s.pods import Pod
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.clock import VirtualClock


async def test_when_too_many_events_wait_the_oldest_are_dropped(monkeypatch, background):
    monkeypatch.setattr(events, "_MOST_WAITING", 3)
    clock, client = VirtualClock(), SimulatedClient(SimulatedApi())
    recorder = events.EventRecorder(client, clock)
    for pod in o.pods(5, namespace="default"):
        recorder.normal(convert(pod, Pod), "Scheduled", "to n1")
    background(recorder.run())
    await clock.advance(2)
    assert [event.name.partition(".")[0] for event in (await client.list(kinds.EVENT)).objects] == ["p2", "p3", "p4"]
