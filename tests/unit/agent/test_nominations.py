"""Pods that hold a place before they are bound, on a simulated cluster and virtual time."""

import types

import pytest

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.records.nominations import Nomination, Victim, nomination_record
from moorline_agent.scheduler.cycle import SchedulingCycle
from moorline_agent.scheduler.local_pods import LocalPods
from moorline_agent.scheduler.nominations import Nominations
from moorline_agent.term import _Term
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o

OURS = {"schedulerName": names.SCHEDULER}
NEEDED = SchedulingCycle, LocalPods, Nominations, PodStatusWriter, EventRecorder


class Site:
    def __init__(self, clock, background):
        self.clock, self.background, self.tasks = clock, background, []
        contents = [o.node("n1", cpu=4), o.storage_class("late", "disk.example.com")]
        self.client = SimulatedClient(SimulatedApi(contents=contents, clock=clock))

    async def lead(self):
        """Starts a new agent in place of the last one. It has no hub, and frees no claims."""
        self.stop()
        cluster = Cluster(self.client, AgentConfig("c"), self.clock, lambda: None)
        self.tasks = [self.background(cluster.informer.run())]
        await self.clock.advance()
        membership = types.SimpleNamespace(on_new_era=lambda _: None)
        self.term = _Term(None, self.clock, cluster, self.client, membership, None)
        await self.term.load()
        self.tasks += [self.background(one.run()) for one in self.term.local_controllers() if isinstance(one, NEEDED)]
        await self.clock.advance(1)

    def stop(self):
        for task in self.tasks:
            task.cancel()

    async def create(self, name, cpu=4, **spec):
        pod = await self.client.create(kinds.POD, o.pod(name, namespace="default", requests={"cpu": cpu}, **spec))
        await self.clock.advance(1)
        return pod

    async def pod(self, name):
        return await self.client.get(kinds.POD, ("default", name))

    async def events(self, reason):
        return [event.message for event in (await self.client.list(kinds.EVENT)).objects if event.reason == reason]


@pytest.fixture
async def site(clock, background):
    site = Site(clock, background)
    await site.lead()
    return site


async def test_a_volume_has_ten_minutes_however_often_the_agent_restarts(site, clock):
    await site.create("slow", volumes=[o.ephemeral("data", "late")], **OURS)
    await site.create("rival", **OURS)
    await clock.advance(300)
    await site.lead()
    await clock.advance(280)
    assert (await site.pod("slow")).status.nominated_node_name == "n1" and not (await site.pod("rival")).spec.node_name
    await clock.advance(60)
    assert any("were not ready on node n1 within 600 s" in text for text in await site.events("FailedScheduling"))


async def test_a_nomination_holds_against_another_schedulers_pod_unless_that_could_preempt_it(site):
    await site.create("slow", volumes=[o.ephemeral("data", "late")], priority=5, **OURS)

    async def denial(name, **spec):
        pod = await site.create(name, **spec)
        return (await site.term.arbiter.rule(m.Arbitrate(m.ProposedBinding(pod.key, pod.uid, "n1")))).denial

    assert "lacks enough cpu" in await denial("equal", priority=5)
    assert "lacks enough cpu" in await denial("patient", priority=6, preemptionPolicy="Never")
    assert await denial("higher", priority=6) == ""


@pytest.mark.parametrize("was_waiting", [True, False], ids=["nominated-before", "made-meanwhile"])
async def test_a_new_agent_counts_on_the_vlan_of_a_pod_that_left_while_none_led(site, clock, was_waiting):
    await site.client.create(kinds.NODE, o.node("n2", cpu=4))
    for node in ("n1", "n2"):
        await site.client.create(kinds.SLICE, o.nics(node))
    for name in ("leaving", "bystander", "urgent"):
        await site.client.create(kinds.CLAIM, o.claim(name, o.network(o.vlan(310)), "default"))
    await site.create("bystander", 1, claims=["bystander"], **o.on("n2"), **OURS)
    leaving = await site.create("leaving", 1, claims=["leaving"], **OURS)
    await site.client.delete(kinds.POD, leaving)
    if was_waiting:
        await site.create("urgent", 1, claims=["urgent"], priority=9, **OURS)
        assert (await site.pod("urgent")).status.nominated_node_name == "n1"

    site.stop()
    await site.client.delete(kinds.POD, await site.pod("leaving"), force=True)
    if not was_waiting:
        await site.create("urgent", 1, claims=["urgent"], priority=9, **OURS)
    await site.lead()
    await clock.advance(2)
    assert await site.pod("leaving") is None
    assert not (await site.pod("bystander")).metadata.deletion_timestamp
    assert bool((await site.pod("urgent")).status.nominated_node_name) == was_waiting


async def test_many_nominations_are_split_among_config_maps_and_read_back_whole(site):
    def nomination(number):
        victims = tuple(Victim(("default", f"victim-{n}"), f"uid-{n}", "n1", "preempt") for n in range(20))
        return Nomination(("default", f"p{number}"), f"uid-p{number}", "n1", "victims", 1, victims=victims)

    record = nomination_record(site.client, "elsewhere")
    for number in range(100):
        record.put(f"uid-p{number}", nomination(number))
    await record.flush()
    for number in range(50):
        record.discard(f"uid-p{number}")
    await record.flush()
    assert await site.client.get(kinds.CONFIG_MAP, ("elsewhere", "moorline-nominations-2"))
    assert await nomination_record(site.client, "elsewhere").load() == list(map(nomination, range(50, 100)))
