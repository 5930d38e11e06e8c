"""The events that the agent writes about a cluster's own pods."""

import types

from moorline_agent import reasons
from moorline_common.tasks import owned
from moorline_kube.simulated import SimulatedCluster
from moorline_kube.simulated_api import SimulatedApi
from moorline_model import kinds
from moorline_model.codec import convert
from moorline_model.pods import Pod
from tests.support import objects as o
from tests.support.waiting import eventually


async def test_when_too_many_events_wait_the_oldest_are_dropped(monkeypatch):
    monkeypatch.setattr(reasons, "_MOST_EVENTS", 3)
    port = SimulatedCluster(SimulatedApi())
    telling = reasons.Reasons(types.SimpleNamespace(port=port))
    for pod in o.pods(5, namespace="default"):
        telling.scheduled(convert(pod, Pod), "n1")

    async def written():
        return [each.name.partition(".")[0] for each in (await port.list(kinds.EVENT)).objects] == ["p2", "p3", "p4"]

    async with owned() as tasks:
        tasks.create_task(telling.run())
        await eventually(written)
