"""The agent's commit at its hard moments. The test is the scheduler, over real NATS, and breaks the API's answers."""

import asyncio
import contextlib
import uuid

import pytest

from moorline_agent.config import AgentConfig
from moorline_agent.main import run_agent
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_common.process import Health
from moorline_common.runtime.clock import Clock
from moorline_ipam import main as ipam
from moorline_model import kinds, names
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import convert
from moorline_model.k8s.claims import ResourceClaimTemplate
from moorline_model.network.leases import lease_of
from moorline_model.network.subnets import Subnet
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o
from tests.support.waiting import eventually

NET = "10.1.0.0/24"
TEMPLATE = convert(o.template("net", o.network(o.vlan(300, NET)), "default"), ResourceClaimTemplate)
WRITES = [("create", "Pod"), ("create", "ResourceClaim"), ("update-status", "ResourceClaim"), ("bind", "Pod")]


class Site:
    """One node with one VLAN id and one address to give, so that any leak stops the next pod."""

    def __init__(self, bus, background):
        self.bus, self.background = bus, background
        self.api = SimulatedApi(contents=o.host("n1"))
        self.port = SimulatedClient(self.api)
        self.faults = {}

    async def _faulty(self, call):
        fault = self.faults.pop((call.verb, call.kind), self.api)
        return await fault(call)

    async def start(self, **settings):
        self.agent = self.background(
            run_agent(self.bus, Health(), Clock(), AgentConfig("c", **settings), SimulatedClient(self._faulty), "agent")
        )

    async def crash(self):
        self.agent.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await self.agent

    async def ask(self, call, request):
        async def answered():
            with contextlib.suppress(Unavailable):
                return await self.bus.call(call, request, "c")

        return await eventually(answered)

    async def offer(self, name="p", nodes=("n1",)):
        """A commit for a new pod, once the cluster has room for it."""
        bundle = PodBundle(o.pod(name, "net", namespace="default"), templates=(TEMPLATE,))

        async def ticket():
            sampled = await self.ask(subjects.SAMPLE, m.Sample((m.Shape(bundle, 1),), exhaustive=True))
            assert isinstance(sampled.answers[0], m.Candidates), sampled.answers[0]
            return sampled.ticket

        attempt = m.Attempt(uuid.uuid4().hex, 1, ("default", name))
        return m.Commit(await eventually(ticket), (m.Decision(attempt, bundle, nodes),))

    async def commit(self, commit):
        return (await self.ask(subjects.COMMIT, commit)).outcomes[0]

    async def about(self, call, commit):
        return (await self.ask(call, m.Attempts((commit.decisions[0].attempt,)))).outcomes[0]

    async def contents(self):
        pods, claims = (await self.port.list(kinds.POD)).objects, (await self.port.list(kinds.CLAIM)).objects
        return [(pod.name, pod.spec.node_name) for pod in pods], [(lease := lease_of(c)) and lease.pod for c in claims]

    async def assert_nothing_leaked(self):
        async def only_the_next():
            assert await self.contents() == ([("next", "n1")], ["next"])
            return True

        assert isinstance(await self.commit(await self.offer("next")), m.Done)
        await eventually(only_the_next)


@pytest.fixture
async def site(bus, background):
    async def gone(_question, _node):
        return m.ReleaseAnswer(gone=True)

    async def node():
        async with bus.serving(subjects.RELEASE, gone, "c"):
            await asyncio.Future()

    background(ipam.main(bus, health := Health(), Clock(), config=ipam.IpamConfig()))
    background(node())
    await eventually(lambda: health.ready)
    await bus.call(
        subjects.APPLY_SUBNETS, m.ApplySubnets((convert(o.subnet("net", NET, rangeEnd="10.1.0.1"), Subnet),))
    )
    site = Site(bus, background)
    await site.start()
    return site


async def test_a_commit_falls_to_the_next_candidate_and_is_refused_when_none_fits(site):
    first, second = await site.offer("p", ("absent", "n1")), await site.offer("q")
    assert (await site.commit(first)).node == "n1"
    assert await site.commit(second) == m.Refused()
    assert await site.contents() == ([("p", "n1")], ["p"])


@pytest.mark.parametrize("write", WRITES, ids=" ".join)
async def test_a_crash_after_each_write_is_finished_or_undone(site, write):
    written = asyncio.Event()

    async def then_hang(call):
        await site.api(call)
        written.set()
        await asyncio.Future()

    commit, site.faults[write] = await site.offer(), then_hang
    site.background(site.bus.publish(subjects.COMMIT, commit, "c"))
    await written.wait()
    await site.crash()
    await site.start()
    outcome = await site.about(subjects.SETTLE, commit)
    if write[0] == "bind":
        assert outcome.holdings.attachments[0].addresses == ("10.1.0.1/24",)
        assert await site.contents() == ([("p", "n1")], ["p"])
    else:
        assert outcome == m.Refused()
        await site.assert_nothing_leaked()


@pytest.mark.parametrize("write", WRITES, ids=" ".join)
async def test_a_write_that_lands_but_gets_no_answer(site, write):
    async def unanswered(call):
        await site.api(call)
        raise Unavailable("timed out")

    commit, site.faults[write] = await site.offer(), unanswered
    outcome = await site.commit(commit)
    if write[0] == "bind":
        assert isinstance(outcome, m.Done) and await site.contents() == ([("p", "n1")], ["p"])
    else:
        assert await site.about(subjects.SETTLE, commit) == m.Refused()
        await site.assert_nothing_leaked()


@pytest.mark.parametrize("write", WRITES, ids=" ".join)
async def test_a_write_that_times_out_and_lands_much_later(site, write):
    late = []

    async def delayed(call):
        late.append(call)
        raise Unavailable("timed out")

    commit, site.faults[write] = await site.offer(), delayed
    assert not isinstance(await site.commit(commit), m.Done)
    assert await site.about(subjects.SETTLE, commit) == m.Refused()
    landed = await site.api(late[0])
    assert (landed.status == 200) == (write[0] == "create")
    await site.assert_nothing_leaked()


@pytest.mark.parametrize("write", WRITES, ids=" ".join)
async def test_a_refused_write_leaves_nothing_and_says_why(site, write):
    async def forbidden(_call):
        return m.ApiResult(403, "exceeded quota")

    commit, site.faults[write] = await site.offer(), forbidden
    assert "exceeded quota" in (await site.commit(commit)).objection
    await site.assert_nothing_leaked()


@pytest.mark.parametrize("after", ["settling", "restart", "delete"])
async def test_a_late_copy_of_a_commit_creates_nothing(site, after):
    commit = await site.offer()
    if after == "settling":
        assert await site.about(subjects.SETTLE, commit) == m.Refused()
    elif after == "restart":
        await site.crash()
        await site.start()
    else:
        assert isinstance(await site.commit(commit), m.Done)
        await site.about(subjects.REMOVE, commit)
        await site.port.delete(kinds.POD, await site.port.get(kinds.POD, ("default", "p")), force=True)
        await site.offer("room-again")
    assert isinstance(await site.commit(commit), m.Unknown)
    await site.assert_nothing_leaked()


async def test_a_pod_that_was_evicted_before_its_commit_was_settled_is_not_reported_as_never_there(site):
    commit = await site.offer()
    await site.commit(commit)
    await site.crash()
    await site.port.delete(kinds.POD, await site.port.get(kinds.POD, ("default", "p")), force=True)
    await site.start()
    assert (await site.about(subjects.SETTLE, commit)).node == "n1"
    await site.about(subjects.INSPECT, commit)
    await site.assert_nothing_leaked()
    assert await site.about(subjects.INSPECT, commit) == m.Gone()


async def test_a_reservation_is_undone_if_the_address_was_leased_before_the_cluster_heard_of_it(site):
    """The agent is held up in storing an earlier, harmless change, so it does not report or hear anything."""
    storing, may_store = asyncio.Event(), asyncio.Event()

    async def slow(call):
        storing.set()
        await may_store.wait()
        return await site.api(call)

    async def apply(subnet):
        return (await site.bus.call(subjects.APPLY_SUBNETS, m.ApplySubnets((convert(subnet, Subnet),)))).receipts[0]

    async def declared():
        return [each.name for each in (await site.bus.call(subjects.LIST_SUBNETS, m.Empty())).subnets]

    async def reservation_is_written():
        return "pool" in await declared()

    commit = await site.offer()
    site.faults["update", "ConfigMap"] = slow
    await apply(o.subnet("other", "10.2.0.0/24"))
    await storing.wait()
    applying = site.background(apply(o.subnet("pool", NET, exclude=[NET], reserved=["10.1.0.1"])))
    await eventually(reservation_is_written)
    assert isinstance(await site.commit(commit), m.Done)
    may_store.set()
    assert "10.1.0.1 is leased to pod default/p" in (await applying).message
    assert await declared() == ["net", "other"]


async def test_a_pod_that_admission_changed_gets_the_claim_that_it_names(site):
    """An earlier attempt's claim has the usual name when the pod is written, and is gone when it is fitted again."""
    commit = await site.offer()
    name = f"p-net-{commit.decisions[0].attempt.workload[:5]}"
    leftover = await site.port.create(kinds.CLAIM, o.claim(name, {}, "default"))

    async def admitting(call):
        await site.port.delete(kinds.CLAIM, leftover)
        await site.ask(subjects.SURVEY, m.Empty())
        call.body["metadata"]["labels"] = {"added": "at-admission"}
        return await site.api(call)

    site.faults["create", "Pod"] = admitting
    assert isinstance(await site.commit(commit), m.Done)
    (pod,), (claim,) = (await site.port.list(kinds.POD)).objects, (await site.port.list(kinds.CLAIM)).objects
    assert list(pod.claim_names) == [claim.name] == [f"{name}-0"] and lease_of(claim).pod_uid == pod.uid


async def test_fleet_pods_and_the_clusters_own_share_the_pipelines(site, background):
    binding, go_on = asyncio.Event(), asyncio.Event()

    async def held_bind(call):
        binding.set()
        await go_on.wait()
        return await site.api(call)

    await site.crash()
    await site.start(pipelines=1)
    bundle = PodBundle(o.pod("fleet", namespace="default"))
    sampled = await site.ask(subjects.SAMPLE, m.Sample((m.Shape(bundle, 1),), exhaustive=True))
    site.faults["bind", "Pod"] = held_bind
    await site.port.create(kinds.POD, o.pod("own", namespace="default", schedulerName=names.SCHEDULER))
    await binding.wait()
    commit = m.Commit(sampled.ticket, (m.Decision(m.Attempt("id", 1, ("default", "fleet")), bundle, ("n1",)),))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(asyncio.shield(committing := background(site.commit(commit))), 0.5)
    assert (await site.contents())[0] == [("own", "")]
    go_on.set()
    assert (await committing).node == "n1"
