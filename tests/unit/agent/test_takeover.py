"""What a standby writes in order to be sure that it has caught up."""

import pytest

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.takeover import catch_up
from moorline_common.runtime.clock import Clock
from moorline_model import kinds, names
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o


def pod_with_claim(name, **spec):
    result = {"request": "gpu", "driver": "gpu.example.com", "pool": "n1", "device": name}
    status = {"allocation": {"devices": {"results": [result]}}}
    claim = o.claim(name, {"requests": [o.want("gpu")]}, "default", status=status)
    return [o.pod(name, claims=[name], namespace="default", nodeName="n1", **spec), claim]


FOREIGN = pod_with_claim("foreign")
OURS = pod_with_claim("ours", schedulerName=names.SCHEDULER)
AGENT = [o.pod("agent", namespace=names.NAMESPACE, nodeName="n1")]


@pytest.mark.parametrize(
    ("contents", "pods", "claims"),
    [(FOREIGN, [], []), (FOREIGN + OURS, ["ours"], ["ours"]), (FOREIGN + OURS + AGENT, ["agent"], ["ours"])],
)
async def test_it_marks_only_what_is_moorlines(monkeypatch, background, contents, pods, claims):
    monkeypatch.setattr("moorline_kube.informer._FEW_OBJECTS", 0)
    cluster = Cluster(SimulatedClient(SimulatedApi(contents=contents)), AgentConfig("c"), Clock(), lambda: None)
    background(cluster.informer.run())
    await catch_up(cluster)
    for kind, expected in ((kinds.POD, pods), (kinds.CLAIM, claims)):
        cached = cluster.informer.of(kind).values()
        assert [one.name for one in cached if names.FENCE in one.metadata.annotations] == expected
