"""Fleet pods and local pods in the agent's one queue, on a simulated cluster and virtual time."""

import asyncio
import contextlib
import types
import uuid

import pytest

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.controllers.events import EventRecorder
from moorline_agent.controllers.pod_status import PodStatusWriter
from moorline_agent.scheduler.binder import Binder
from moorline_agent.scheduler.cycle import SchedulingCycle
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.fleet_pods import FleetPods
from moorline_agent.scheduler.local_pods import LocalPods
from moorline_agent.scheduler.nominations import Nominations
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_agent.scheduler.rollouts import Rollouts
from moorline_common import messages as m
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_model import kinds, names
from moorline_model.api.bundles import PodBundle
from moorline_scheduling.plugins import REGISTRY
from moorline_scheduling.queue.scheduling_queue import SchedulingQueue
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.clock import VirtualClock


class Agent:
    """The scheduling half of an agent, on one node with room for `room` pods."""

    def __init__(self, background, room=1, pipelines=32):
        self.background, self.clock, self.refused, self.evaluated = background, VirtualClock(), set(), []
        self.api = SimulatedApi(contents=[o.node("n1", cpu=room)], clock=self.clock)
        self.client = SimulatedClient(self._call)
        cluster = Cluster(self.client, AgentConfig("c", pipelines=pipelines), self.clock, lambda: None)
        evaluator = Evaluator(cluster.state, self.clock)
        evaluate = evaluator.evaluate
        evaluator.evaluate = lambda pod, **options: self.evaluated.append(pod.pod.name) or evaluate(pod, **options)
        queue = SchedulingQueue(self.clock.monotonic, REGISTRY.wake_events)
        nominations = Nominations(cluster, self.clock)
        preemptor = Preemptor(cluster, nominations, evaluator, self.clock)
        shared = {
            "nominations": nominations,
            "preemptor": preemptor,
            "cluster": cluster,
            "queue": queue,
            "evaluator": evaluator,
            "binder": Binder(cluster, lambda *_: contextlib.nullcontext(), lambda _: None, self.clock),
        }
        grants = types.SimpleNamespace(confirmed=lambda: asyncio.sleep(0), want=lambda _: None)
        status = PodStatusWriter(cluster, EventRecorder(self.client, self.clock), lambda *_: None, self.clock)
        self.fence = CommitFence(self.clock)
        self.fleet = FleetPods(**shared, fence=self.fence, clock=self.clock)
        self.cycle = SchedulingCycle(cluster, queue, evaluator, KeyedLock(), self.clock)
        background(cluster.informer.run())
        background(
            LocalPods(
                **shared,
                rollouts=Rollouts(cluster, preemptor, lambda: None, self.clock),
                grants=grants,
                status=status,
                clock=self.clock,
            ).run()
        )

    async def _call(self, call):
        if call.verb == "bind" and call.key[1] in self.refused:
            return m.ApiResult(403, "forbidden")
        return await self.api(call)

    async def start(self):
        self.background(self.cycle.run())
        await self.clock.advance()

    async def create(self, name, priority=0):
        await self.client.create(kinds.POD, _pod(name, priority, schedulerName=names.SCHEDULER))
        await self.clock.advance()

    async def commit(self, name, priority=0, age=0):
        attempt = m.Attempt(uuid.uuid4().hex, 1, ("default", name))
        decision = m.Decision(attempt, PodBundle(_pod(name, priority)), ("n1",), submitted=self.clock.time() - age)
        answer = self.background(self.fleet.commit(m.Commit(self.fence.ticket(), (decision,))))
        await self.clock.advance()
        return answer

    async def delete(self, name):
        await self.client.delete(kinds.POD, await self.client.get(kinds.POD, ("default", name)), force=True)
        await self.clock.advance()

    async def bound(self):
        """In the order of their binds."""
        pods = sorted((await self.client.list(kinds.POD)).objects, key=lambda pod: int(pod.metadata.resource_version))
        return [pod.name for pod in pods if pod.spec.node_name]


def _pod(name, priority, **spec):
    return o.pod(name, namespace="default", requests={"cpu": "1"}, priority=priority, **spec)


@pytest.mark.parametrize(
    ("local", "fleet", "age", "winner"),
    [(9, 1, 60, "local"), (1, 9, -60, "fleet"), (5, 5, 60, "fleet"), (5, 5, -60, "local")],
)
async def test_the_last_room_goes_by_priority_and_then_age_whichever_way_the_pod_came(
    background, local, fleet, age, winner
):
    agent = Agent(background)
    await agent.create("local", local)
    answer = await agent.commit("fleet", fleet, age)
    await agent.start()
    assert await agent.bound() == [winner]
    assert isinstance(answer.result().outcomes[0], m.Done if winner == "fleet" else m.Refused)


async def test_the_two_kinds_interleave_in_one_order(background):
    agent = Agent(background, room=4, pipelines=1)
    await agent.create("second", 3)
    await agent.create("fourth", 1)
    await agent.commit("third", 2)
    await agent.commit("first", 4)
    await agent.start()
    await agent.clock.advance(1)
    assert await agent.bound() == ["first", "second", "third", "fourth"]


async def test_room_that_opens_goes_to_a_parked_local_pod_before_a_lesser_fleet_pod(background):
    agent = Agent(background)
    await agent.start()
    await agent.create("holder", 9)
    await agent.create("urgent", 9)
    await agent.delete("holder")
    answer = await agent.commit("lesser", 1)
    assert await agent.bound() == ["urgent"] and answer.result().outcomes == (m.Refused(),)


async def test_equal_pods_that_do_not_fit_are_evaluated_once_and_follow_as_room_opens(background):
    agent = Agent(background, room=2)
    await agent.start()
    for name in ("a", "b", "c", "d", "e"):
        await agent.create(name)
    assert agent.evaluated == ["a", "b", "c"]
    await agent.client.create(kinds.NAMESPACE, {"metadata": {"name": "unrelated"}})
    await agent.clock.advance(1)
    assert agent.evaluated == ["a", "b", "c"]
    await agent.delete("a")
    await agent.delete("b")
    await agent.clock.advance(1)
    assert await agent.bound() == ["c", "d"]


async def test_a_pod_whose_bind_is_refused_backs_off_alone(background):
    agent = Agent(background, room=2)
    agent.refused.add("refused")
    await agent.start()
    await agent.create("refused", 9)
    await agent.create("other")
    await agent.clock.advance(6.5)
    assert await agent.bound() == ["other"] and agent.evaluated.count("refused") == 3
    agent.refused.clear()
    await agent.clock.advance(1)
    assert await agent.bound() == ["other", "refused"]


async def test_a_commit_that_is_still_queued_at_its_deadline_is_unknown_and_never_runs(background):
    agent = Agent(background)
    answer = await agent.commit("late")
    await agent.clock.advance(20)
    await agent.start()
    assert isinstance(answer.result().outcomes[0], m.Unknown) and await agent.bound() == []
