"""What each holder of credentials can and cannot do, on a real hub with real leaves.

Messages between two clients keep their order. So once a permitted one has arrived, a forbidden one that was sent
before it never will.
"""

import asyncio
import contextlib
import dataclasses
import ssl

import nats
import pytest
from msgspec.structs import replace

from moorline_cli.local.processes import stop
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.bus.credentials import inbox_of
from moorline_common.bus.envelope import seal
from moorline_common.errors import Rejected, Unavailable
from moorline_common.kv.store import KvStore
from tests.deploy.closed_bus import ClosedBus, overhearing
from tests.support.fleet import moorline
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("closed-bus")
COMMIT = m.Commit(m.Ticket("term", 0), ())
B = "b.west"


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    with ClosedBus.running(tmp_path_factory.mktemp("bus"), "a", B) as running:
        running.start_leaf("a", "a-opened", open_to_all=True)
        yield running


@pytest.fixture
async def connect(closed):
    async with contextlib.AsyncExitStack() as stack:
        yield lambda *where: stack.enter_async_context(Bus.connected(closed.at(*where)))


@pytest.fixture(params=["agent", "node-driver", "uplink"])
async def from_a(request, connect):
    """Each of cluster A's credentials, and a message that it may send with who hears it."""
    if request.param == "node-driver":
        hearer = await connect("a", "clusters/a/agent")
        return await connect("a", "clusters/a/node-driver"), hearer, subjects.RELEASED.subject("a", "n1")
    where = ("a", "clusters/a/agent") if request.param == "agent" else ("a-opened",)
    return await connect(*where), await connect("hub", "hub/scheduler"), subjects.HEARTBEAT.subject("a")


async def flushed(from_a):
    sender, hearer, subject = from_a
    async with overhearing(hearer, subject) as heard:

        async def arrived():
            await sender.client.publish(subject, b"")
            return heard

        await eventually(arrived)


async def answered(bus, call, request, *names):
    """Tries until the other side's subscription has crossed the leaf."""

    async def attempt():
        with contextlib.suppress(Unavailable):
            return [await bus.call(dataclasses.replace(call, deadline=1), request, *names)]

    return (await eventually(attempt))[0]


async def test_cluster_a_cannot_commit_to_cluster_b(connect, from_a):
    agent, scheduler, senders = await connect(B, f"clusters/{B}/agent"), await connect("hub", "hub/scheduler"), []

    async def commit(request):
        senders.append(request.ticket.term)
        return m.Outcomes(())

    async with agent.serving(subjects.COMMIT, commit, B):
        await answered(scheduler, subjects.COMMIT, COMMIT, B)
        forged = replace(COMMIT, ticket=m.Ticket("from a", 0))
        await from_a[0].client.publish(subjects.COMMIT.subject(B), seal(forged), reply="_INBOX.a")
        await flushed(from_a)
        await answered(scheduler, subjects.COMMIT, COMMIT, B)
    assert set(senders) == {"term"}


async def test_cluster_a_can_neither_hear_nor_answer_for_cluster_b(connect, from_a):
    a, agent, scheduler = from_a[0], await connect(B, f"clusters/{B}/agent"), await connect("hub", "hub/scheduler")
    everything = (subjects.COMMIT.subject(B), subjects.COMMIT.pattern, "_INBOX.>", "_R_.>", ">")
    forged = seal(m.Outcomes((m.Gone(),)))
    async with overhearing(a, *everything) as overheard, overhearing(scheduler, subjects.HEARTBEAT.pattern) as beats:
        await flushed(from_a)
        inbox = scheduler.client.new_inbox()
        replies = await scheduler.client.subscribe(inbox)
        requests = await agent.client.subscribe(subjects.COMMIT.subject(B))

        async def asked():
            await scheduler.client.publish(subjects.COMMIT.subject(B), seal(COMMIT), reply=inbox)
            return requests.pending_msgs

        await eventually(asked)
        request = await requests.next_msg()
        for subject in (inbox, request.reply):  # as if A had learnt where the answer goes
            await a.client.publish(subject, forged)
        await a.publish(subjects.HEARTBEAT, m.Heartbeat("forged", 1, leaving=True), B)
        await flushed(from_a)
        await request.respond(seal(m.Outcomes(())))
        reply = await replies.next_msg(60)
        while (reply.headers or {}).get("Status") == "503":  # to a try before B's subscription had crossed the leaf
            reply = await replies.next_msg(60)
        assert reply.data == seal(m.Outcomes(()))
        await flushed(from_a)
    assert subjects.HEARTBEAT.subject(B) not in beats
    assert not [subject for subject in overheard if subject == subjects.COMMIT.subject(B)]


async def test_a_confined_submitter_can_speak_only_under_its_own_scope(connect):
    tina, scheduler = await connect("hub", "submitters/tina"), await connect("hub", "hub/scheduler")
    ipam, submit = await connect("hub", "hub/ipam"), subjects.confined(subjects.SUBMIT)
    forbidden = [submit.subject("other", "a"), submit.subject("shop", B), subjects.SUBMIT.subject()]
    forbidden += [subjects.APPLY_SUBNETS.subject(), subjects.LIST_OBJECTS.subject()]
    async with (
        overhearing(scheduler, "moorline.hub.*", "moorline.confined.*.*.*") as heard,
        overhearing(ipam, "moorline.ipam.*") as heard_by_ipam,
    ):
        for subject in (*forbidden, submit.subject("shop", "a"), subjects.LIST_SUBNETS.subject()):
            await tina.client.publish(subject, b"")
        await eventually(lambda: heard and heard_by_ipam)
    assert (heard, heard_by_ipam) == ([submit.subject("shop", "a")], [subjects.LIST_SUBNETS.subject()])


async def test_cluster_a_cannot_write_cluster_b_s_grants(connect, from_a):
    a, ipam, agent = from_a[0], await connect("hub", "hub/ipam"), await connect(B, f"clusters/{B}/agent")
    ledgers, reporters = await KvStore.open(ipam, "moorline-addresses", m.Join, 1), []
    before = await ledgers.put("_", m.Join("the ledger"), (await ledgers.get("_")).revision)

    async def report(_, cluster):
        reporters.append(cluster)
        return m.Orders({})

    async with ipam.serving(subjects.REPORT, report, shared=True), overhearing(ipam, "moorline.ipam.*") as asked:
        await a.client.publish(subjects.REPORT.subject(B), seal(m.Standings({})), reply="_INBOX.a")
        await a.client.publish(subjects.RETIRE_GRANTS.subject(), seal(m.Retire(B)), reply="_INBOX.a")
        await a.client.publish("$KV.moorline-addresses._", seal(m.Join("forged")))
        await a.client.publish("$JS.API.STREAM.PURGE.KV_moorline-addresses", b"", reply="_INBOX.a")
        # Its own report, with the answer sent to the ledger.
        await a.client.publish(subjects.REPORT.subject("a"), seal(m.Standings({})), reply="$KV.moorline-addresses._")
        await flushed(from_a)
        await answered(await connect("a", "clusters/a/agent"), subjects.REPORT, m.Standings({}), "a")
        assert B not in reporters and not asked
        await answered(agent, subjects.REPORT, m.Standings({}), B)
        assert B in reporters
    assert await ledgers.get("_") == before


async def test_a_scheduler_may_purge_tombstones_and_mend_its_bucket(connect):
    store = await KvStore.open(await connect("hub", "hub/scheduler"), "moorline-workloads", int, 1)
    await store.delete("gone", (await store.put("gone", 1, 0)).revision)
    await store.purge_tombstone(purged := await store.latest_revision())
    await store.mend_end()
    assert await store.latest_revision() == purged + 1
    await store.purge_tombstone(purged + 1)
    assert await store.keys() == []


async def test_only_submitters_can_submit(connect, from_a):
    scheduler, submitted = await connect("hub", "hub/scheduler"), []

    async def submit(request):
        submitted.extend(each["by"] for each in request.objects)
        return m.Receipts(())

    async with scheduler.serving(subjects.SUBMIT, submit, shared=True):
        await scheduler.client.flush()
        await from_a[0].client.publish(subjects.SUBMIT.subject(), seal(m.Submit(({"by": "a"},))), reply="_INBOX.a")
        await flushed(from_a)
        for holder in ("viewers/vic", "hub/ipam"):
            with pytest.raises(Rejected, match=r"these credentials do not allow moorline\.hub\.submit"):
                await (await connect("hub", holder)).call(subjects.SUBMIT, m.Submit(({"by": holder},)))
        for holder in ("submitters/sam", "operators/olga"):
            await (await connect("hub", holder)).call(subjects.SUBMIT, m.Submit(({"by": holder},)))
    assert submitted == ["submitters/sam", "operators/olga"]


async def test_a_submitter_cannot_commit_retire_read_replies_or_redirect_one(connect):
    sam, sue, scheduler = [await connect("hub", each) for each in ("submitters/sam", "submitters/sue", "hub/scheduler")]
    for call, request, *names in (
        (subjects.COMMIT, COMMIT, "a"),
        (subjects.RETIRE_GRANTS, m.Retire("a")),
        (subjects.RELEASE_NODE, m.ReleaseNode("n1"), "a"),
    ):
        with pytest.raises(Rejected, match="do not allow"):
            await sam.call(call, request, *names)
    records = await KvStore.open(scheduler, "moorline-workloads", m.Join, 1)

    async def clusters(_):
        return m.Clusters(())

    async with (
        scheduler.serving(subjects.LIST_CLUSTERS, clusters),
        overhearing(sam, "_INBOX.>", f"{inbox_of(sue.credentials.identity)}.>", "moorline.hub.*") as overheard,
    ):
        await scheduler.client.flush()
        await sue.call(subjects.LIST_CLUSTERS, m.Empty())
        await sam.client.publish(subjects.LIST_CLUSTERS.subject(), seal(m.Empty()), reply="$KV.moorline-workloads.x")
        await sam.client.publish("$KV.moorline-workloads.y", seal(m.Join("forged")))
        await sam.call(subjects.LIST_CLUSTERS, m.Empty())
    assert overheard == [] and await records.keys() == []


async def test_a_command_that_is_not_allowed_says_so_and_nothing_else(closed, connect):
    async def no_pods(_):
        return m.PodPage(())

    url, folder = closed.at("hub", "viewers/vic")
    async with (await connect("hub", "hub/scheduler")).serving(subjects.LIST_PODS, no_pods):
        result = await asyncio.to_thread(moorline, "delete", "p", "--nats", url, "--credentials", folder)
    assert (result.returncode, result.stderr) == (1, "moorline: these credentials do not allow moorline.hub.delete\n")


async def test_a_node_driver_cannot_stand_in_for_its_agent(connect):
    driver = await connect("a", "clusters/a/node-driver")
    for call, request in ((subjects.REPORT, m.Standings({})), (subjects.COMMIT, COMMIT)):
        with pytest.raises(Rejected, match="do not allow"):
            await driver.call(call, request, "a")


@pytest.mark.parametrize(
    ("server", "holder", "cause"),
    [
        ("hub", None, "it asks for credentials"),
        ("a", None, "it asks for credentials"),
        ("hub", "clusters/a/uplink", "hung up on these credentials"),
        ("hub", "clusters/a/agent", "not trusted"),
        (B, "clusters/a/agent", "not trusted"),
        ("a", "submitters/sam", "not trusted"),
    ],
)
async def test_no_credentials_or_the_wrong_ones_no_connection(connect, server, holder, cause):
    with pytest.raises(Unavailable, match=cause):
        await connect(server, holder)


@pytest.mark.parametrize(("server", "trusted"), [("hub", "hub/nats"), (B, f"clusters/{B}/leaf")])
@pytest.mark.parametrize("holder", [None, "clusters/a/agent"])
async def test_it_is_the_server_that_refuses(closed, server, trusted, holder):
    """A client that trusts the server, and shows no certificate or one from elsewhere."""
    tls = ssl.create_default_context(cafile=closed.keys / trusted / "ca.crt")
    if holder:
        tls.load_cert_chain(closed.keys / holder / "tls.crt", closed.keys / holder / "tls.key")
    log = closed.servers[server].log
    refusals = log.read_text().count("TLS handshake error")
    with pytest.raises((OSError, nats.errors.Error)):
        await nats.connect(closed.at(server).url, tls=tls, allow_reconnect=False)
    await eventually(lambda: log.read_text().count("TLS handshake error") > refusals)


async def test_revoked_credentials_stay_revoked_when_the_name_is_given_again(tmp_path, caplog):
    with ClosedBus.running(tmp_path) as closed:
        (tmp_path / "keys/submitters/sam").rename(tmp_path / "keys/kept")
        closed.issue(revoke=["submitter/sam"], submitter=["sam"])
        async with (
            Bus.persistent(closed.at("hub", "kept")) as sam,
            Bus.persistent(closed.at("hub", "hub/ipam")) as ipam,
        ):
            broken = [await each.up() for each in (sam, ipam)]
            stop([closed.servers["hub"]])
            closed.start_hub()
            await eventually(lambda: all(each.is_set() for each in broken) and ipam.is_up)
            await eventually(lambda: "hung up on these credentials" in caplog.text)
            assert not sam.is_up
        with pytest.raises(Unavailable, match="hung up on these credentials"):
            async with Bus.connected(closed.at("hub", "kept")):
                pass
        assert "authentication error" in closed.servers["hub"].log.read_text()
        for holder in ("submitters/sam", "submitters/sue"):
            async with Bus.connected(closed.at("hub", holder)) as bus:
                assert bus.is_up
