"""The events that the agent writes about a cluster's own pods."""

import types

from moorline_agent.controllers import pod_status
from moorline_common.runtime.tasks import task_scope
from moorline_model import kinds
from moorline_model.codec import convert
from moorline_model.k8s.pods import Pod
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.waiting import eventually


async def test_when_too_many_events_wait_the_oldest_are_dropped(monkeypatch):
    monkeypatch.setattr(pod_status, "_MOST_EVENTS", 3)
    port = SimulatedClient(SimulatedApi())
    telling = pod_status.PodStatusWriter(types.SimpleNamespace(client=port))
    for pod in o.pods(5, namespace="default"):
        telling.scheduled(convert(pod, Pod), "n1")

    async def written():
        return [each.name.partition(".")[0] for each in (await port.list(kinds.EVENT)).objects] == ["p2", "p3", "p4"]

    async with task_scope() as tasks:
        tasks.create_task(telling.run())
        await eventually(written)
