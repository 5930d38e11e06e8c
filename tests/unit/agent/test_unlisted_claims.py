"""Which pods without claim references are deleted, on a simulated cluster and virtual time."""

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.eviction import Evictor
from moorline_agent.controllers.unlisted_claims import UnlistedClaims
from moorline_model import kinds
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import blocked
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o

OWNERS = [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "app", "uid": "u", "controller": True}]


async def test_a_pod_goes_only_if_its_replacement_would_get_the_references(background, clock):
    client = SimulatedClient(SimulatedApi(clock=clock))
    cluster = Cluster(client, AgentConfig("c"), clock, lambda: None)
    unlisted = UnlistedClaims(cluster, Evictor(cluster, EventRecorder(client, clock), clock), "hooks", clock)
    background(cluster.informer.run())
    background(unlisted.run())

    async def waits(name, owners=OWNERS, code=ReasonCode.CLAIM_UNLISTED):
        body = o.pod(name, namespace="default")
        body["metadata"]["ownerReferences"] = owners
        unlisted.on_unschedulable(await cluster.create(kinds.POD, body), blocked(code))

    async def remaining():
        await clock.advance(60)
        return {pod.name for pod in (await client.list(kinds.POD)).objects}

    await clock.advance()
    await waits("older")
    await waits("bare", owners=[])
    await waits("no-room", code=ReasonCode.INSUFFICIENT_CPU)
    assert await remaining() == {"older", "bare", "no-room"}
    await client.create(kinds.MUTATING_WEBHOOKS, {"metadata": {"name": "hooks"}})
    assert await remaining() == {"bare", "no-room"}
    await waits("newer")
    assert await remaining() == {"bare", "no-room", "newer"}
