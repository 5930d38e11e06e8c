"""The bus and the store, on a real NATS server."""

import asyncio
import contextlib
import json

import pytest
import uvloop

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Conflict, NoResponder, Rejected, SettingsError, Unavailable
from moorline_common.kv.store import KvStore, key_of
from tests.support.programs import free_ports
from tests.support.waiting import PATIENCE, eventually


async def echo(request, cluster):
    if request.uid == "no":
        raise Rejected(f"not {cluster}")
    return m.Empty()


async def test_names_with_dots_and_wildcards_stay_names(bus):
    async with bus.serving(subjects.JOIN, echo):
        with pytest.raises(Rejected, match=r"not a\.\*\.> b"):
            await bus.call(subjects.JOIN, m.Join("no"), "a.*.> b")
    async with bus.serving(subjects.JOIN, echo, "*"):
        with pytest.raises(NoResponder):
            await bus.call(subjects.JOIN, m.Join("u"), "a")


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (b'{"v": 1, "body": {"uid": "u", "later": 1}, "trace": 2}', None),
        (b'{"v": 2, "body": {"uid": "u"}}', "newer-version"),
        (b'{"v": 1, "body": {"uid": 5}}', "bad-request"),
        (b'{"v": 1}', "bad-request"),
        (b"\xff{", "bad-request"),
    ],
)
async def test_unknown_fields_pass_and_what_cannot_be_understood_gets_a_typed_error(bus, data, code):
    async with bus.serving(subjects.JOIN, echo):
        reply = json.loads((await bus.client.request(subjects.JOIN.subject("a"), data, timeout=30)).data)
    assert reply.get("error", {}).get("code") == code


async def test_the_store_writes_only_over_the_revision_that_was_read(bus):
    store, key = await KvStore.open(bus, "test", m.Join, 1), key_of("", "a.b")
    first = await store.put(key, m.Join("1"), 0)
    second = await store.put(key, m.Join("2"), first.revision)
    for stale in (0, first.revision):
        with pytest.raises(Conflict):
            await store.put(key, m.Join("3"), stale)
    with pytest.raises(Conflict):
        await store.delete(key, first.revision)
    assert await store.entries() == [second]
    await store.delete(key, second.revision)
    assert await store.entries() == []
    assert (await store.put(key, m.Join("4"), (await store.get(key)).revision)).value == m.Join("4")


async def test_draining_answers_the_requests_in_hand_and_takes_no_more(nats, bus):
    taken, go = asyncio.Event(), asyncio.Event()

    async def slow(request, cluster):
        if request.uid == "slow":
            taken.set()
            await go.wait()
        return m.Empty()

    async def turned_away():
        try:
            await bus.call(subjects.JOIN, m.Join("quick"), "a")
        except NoResponder:
            return True

    async with Bus.connected(nats.url) as server, server.serving(subjects.JOIN, slow):
        await server.client.flush()
        asking = asyncio.create_task(bus.call(subjects.JOIN, m.Join("slow"), "a"))
        await taken.wait()
        draining = asyncio.create_task(server.drain(PATIENCE))
        await eventually(turned_away)
        assert not draining.done() and await server.drain(0) == 1
        go.set()
        assert await draining == 0
    assert await asking == m.Joined()


async def test_a_flush_does_not_overtake_what_was_sent_before_it(bus, monkeypatch):
    written, write = [], bus.client._transport.writelines

    def recording(payload):
        written.extend(payload)
        write(payload)

    monkeypatch.setattr(bus.client._transport, "writelines", recording)
    await bus.client.subscribe("news")
    await bus.client.flush()
    assert [command.split()[0] for command in written][-2:] == [b"SUB", b"PING"]


async def test_a_service_stops_when_its_client_gives_up_for_good(nats):
    with pytest.raises(Unavailable, match="ended the connection"):
        async with Bus.persistent(nats.url) as bus, asyncio.timeout(PATIENCE):
            await bus.up()
            await bus.client._send_command(b"NONSENSE\r\n")
            await bus.client._flush_pending()
            await asyncio.Future()


@pytest.mark.parametrize(
    "secret", ["me:hunter2", "hunter2", "me:hun/hunter2", "me:hunter2/x", "me:hunter2,x", "a:b@hunter2"]
)
@pytest.mark.parametrize("form", ["nats://{}@127.0.0.1:{port}", "nats://127.0.0.1:{port},nats://{}@127.0.0.1:{port}"])
async def test_a_password_in_the_url_is_never_shown(secret, form):
    (port,) = free_ports(1)
    with pytest.raises(Unavailable) as caught:
        async with Bus.connected(form.format(secret, port=port)):
            pass
    assert "hunter2" not in str(caught.value) and f"127.0.0.1:{port}" in str(caught.value)


async def test_a_service_with_a_url_that_cannot_be_read_has_wrong_settings():
    with pytest.raises(SettingsError, match=r"cannot use NATS at nats://127\.0\.0\.1:port"):
        async with Bus.persistent("nats://127.0.0.1:port"), asyncio.timeout(PATIENCE):
            await asyncio.Future()


async def test_a_batch_of_writes_is_judged_one_by_one_and_only_a_deletions_mark_is_purged(bus):
    store = await KvStore.open(bus, "batch", int, 1)
    first, clash, second = await store.put_all([("a", 1, 0), ("a", 2, 0), ("b", 3, 0)])
    assert (first, type(clash), second) == (("a", 1, 1), Conflict, ("b", 3, 2))
    await store.delete("a", first.revision)
    await store.purge_tombstone(second.revision)
    assert await store.keys() == ["a", "b"]
    await store.purge_tombstone(3)
    assert await store.keys() == ["b"]


@pytest.mark.parametrize("turns", range(4))
def test_a_write_to_a_socket_that_has_just_closed_raises_nothing(nats, turns):
    async def publish(bus):
        for _ in range(20):  # in every turn of the loop, until the client has noticed
            await bus.publish(subjects.ROLL_CALL, m.Empty())
            await asyncio.sleep(0)

    async def service():
        async with Bus.persistent(nats.url) as bus:
            broken = await bus.up()
            publishing = asyncio.gather(*(publish(bus) for _ in range(3)))
            for _ in range(turns):
                await asyncio.sleep(0)
            bus.client._transport._io_writer.transport.abort()
            await publishing
            await broken.wait()
        return bus.client.is_closed

    assert uvloop.run(asyncio.wait_for(service(), PATIENCE))


async def test_a_closed_bus_stops_reconnecting_even_if_a_cancellation_is_dropped(nats):
    trying = asyncio.Event()

    async def refused_as_it_is_cancelled(_server):
        if not trying.is_set():
            trying.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()
        await asyncio.sleep(0)
        raise ConnectionRefusedError

    async with Bus.persistent(nats.url) as bus:
        await bus.up()
        bus.client._connect_to_server = refused_as_it_is_cancelled
        await bus.client._process_op_err(ConnectionResetError())
        await trying.wait()
    assert bus.client._reconnection_task.done()


async def test_a_bus_closes_even_if_its_ping_drops_the_cancellation(nats):
    pinging = asyncio.Event()

    async def answered_as_it_is_cancelled(*_):
        if not pinging.is_set():
            pinging.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Future()

    async with Bus.persistent(nats.url) as bus:
        await bus.up()
        bus.client.flush = answered_as_it_is_cancelled
        await pinging.wait()
    assert bus.client.is_closed
