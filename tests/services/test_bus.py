"""The bus and the store, on a real NATS server."""

import json

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import NoResponder, Rejected
from moorline_common.store import Conflict, Store, key_of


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
    store, key = await Store.open(bus, "test", m.Join, 1), key_of("", "a.b")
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
