"""Typed records in a JetStream key-value bucket, written by compare-and-swap."""

import asyncio
import contextlib
import functools
import logging
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import RawStreamMsg
from nats.js.kv import KeyValue
from prometheus_client import Counter

from moorline_common.bus import Bus, seal, unseal
from moorline_common.errors import Unavailable
from moorline_common.feed import Feed
from moorline_common.messages import Problem
from moorline_common.subjects import token
from moorline_common.tasks import keeping_cancellation, nudged
from moorline_model.codec import decode

T = TypeVar("T")
_CONFLICTS = Counter("moorline_store_conflicts", "Writes that lost a compare-and-swap.", ["bucket"])
_WRONG_REVISION = (10071, 10164)
_SOUND_SINCE = (2, 9, 21)
"""Older servers check a replicated write's revision only before they agree on it, so two writers can both win."""
_PURGES_ALONE_SINCE = (2, 9, 12)
"""Older servers move each consumer whose filter covers a purged subject to the stream's end, past unread messages."""
_DURABLE_SINCE = (2, 11)
"""Older replicas each judge a write's revision, so one that differs after a restart drops acknowledged writes."""
_ACK_SECONDS = 5
_DELETION = {"KV-Operation": "DEL"}
_END = "="
"""A key that `key_of` never gives."""
log = logging.getLogger(__name__)


class _Refusal(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Ack(msgspec.Struct):
    seq: int = 0
    duplicate: bool = False
    error: _Refusal | None = None


class Conflict(Exception):
    """Someone else wrote the key first."""


class Entry(NamedTuple, Generic[T]):
    key: str
    value: T | None
    """None for a key that is absent or deleted."""
    revision: int


def key_of(*names: str) -> str:
    return ".".join(map(token, names))


@functools.cache
def _warn_of(version: str) -> None:
    log.warning("NATS %s can lose replicated writes when its servers restart: use 2.11 or later", version)


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        with keeping_cancellation():
            yield
    except nats.js.errors.APIError as error:
        raise Unavailable(f"JetStream: {error.description or 'not available; is it switched on (-js)?'}") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(f"JetStream: {error or 'no answer'}") from None


class Store(Generic[T]):
    """Every method can raise Unavailable. After a write, that means it may have happened."""

    def __init__(self, client: Client, bucket: KeyValue, name: str, kind: Any, *, guarded: bool, veiled: bool) -> None:
        self._client, self._stream = client, client.jetstream()
        self._bucket, self._name, self._kind = bucket, name, kind
        self._guarded, self._veiled = guarded, veiled
        self._purging = asyncio.Lock()
        self._echoes: dict[str, tuple[bytes, T]] | None = None
        """Our own writes that `follow` has yet to see, and then need not decode."""
        self._conflicts = _CONFLICTS.labels(name)

    @staticmethod
    async def open(bus: Bus, name: str, kind: Any, replicas: int) -> "Store[Any]":
        stream = bus.client.jetstream()
        with _translated():
            try:
                bucket = await stream.key_value(name)
            except nats.js.errors.NotFoundError:
                bucket = await stream.create_key_value(bucket=name, history=1, replicas=replicas)
            replicated = ((await stream.stream_info(f"KV_{name}")).config.num_replicas or 1) > 1
        version = tuple(map(int, re.findall(r"\d+", bus.server_version)[:3]))
        if replicated and version < _DURABLE_SINCE:
            _warn_of(bus.server_version)
        guarded, veiled = replicated and version < _SOUND_SINCE, version < _PURGES_ALONE_SINCE
        return Store(bus.client, bucket, name, kind, guarded=guarded, veiled=veiled)

    async def get(self, key: str) -> Entry[T]:
        with _translated():
            try:
                found = await self._bucket.get(key)
            except nats.js.errors.KeyNotFoundError as missing:
                return Entry(key, None, missing.entry.revision if missing.entry else 0)
        return self._entry(key, found.value, found.revision or 0)

    async def put(self, key: str, value: T, revision: int) -> Entry[T]:
        """Raises Conflict unless `revision` is the key's latest, or 0 for a key that was never written."""
        return Entry(key, value, await self._write(key, seal(value), self._expecting(key, revision)))

    async def put_all(self, writes: Sequence[tuple[str, T, int]]) -> list[Entry[T] | Conflict | Unavailable]:
        """As `put` for each, in order, without waiting for one answer before it sends the next."""
        if not writes:
            return []
        results: list[Any] = [Unavailable("JetStream: no answer")] * len(writes)
        inbox, waiting, answered = self._client.new_inbox(), len(writes), asyncio.Event()

        async def acknowledged(message: Msg) -> None:
            nonlocal waiting
            number = int(message.subject.rpartition(".")[2])
            outcome = self._outcome(message)
            results[number] = outcome if isinstance(outcome, Exception) else Entry(*writes[number][:2], outcome)
            if not (waiting := waiting - 1):
                answered.set()

        with contextlib.suppress(Unavailable), _translated():
            subscription = await self._client.subscribe(f"{inbox}.*", cb=acknowledged)
            try:
                for number, (key, value, revision) in enumerate(writes):
                    data, expected = seal(value), self._expecting(key, revision)
                    if self._echoes is not None:
                        self._echoes[key] = data, value
                    await self._client.publish(f"$KV.{self._name}.{key}", data, f"{inbox}.{number}", expected)
                await nudged(answered, _ACK_SECONDS)
            finally:
                await subscription.unsubscribe()
        for (key, _, _), result in zip(writes, results, strict=True):
            if self._echoes and not isinstance(result, Entry):
                self._echoes.pop(key, None)
        return results

    async def delete(self, key: str, revision: int) -> None:
        await self._write(key, b"", self._expecting(key, revision) | _DELETION)

    async def purge_mark(self, revision: int) -> None:
        """Removes what a deletion left behind, if that is what the leader has at this revision."""
        if (found := await self._message(revision)) and found.subject and not found.data:
            # With a wildcard for `$KV` it still matches this key alone, but no consumer's filter covers it. The server
            # then looks at every key, and at nothing else from this connection, so such purges go one at a time.
            subject = f"*{found.subject.removeprefix('$KV')}" if self._veiled else found.subject
            async with self._purging if self._veiled else contextlib.nullcontext():
                with _translated():
                    await self._stream.purge_stream(f"KV_{self._name}", revision + 1, subject)

    async def mend_end(self) -> None:
        """Makes sure that `follow` reaches `latest_revision`, whose message `nats kv compact` may have removed."""
        if (latest := await self.latest_revision()) and not await self._message(latest):
            await self._write(_END, b"", _DELETION)

    async def latest_revision(self) -> int:
        with _translated():
            return (await self._stream.stream_info(f"KV_{self._name}")).state.last_seq

    async def keys(self) -> list[str]:
        with _translated():
            info = await self._stream.stream_info(f"KV_{self._name}", subjects_filter=">")
        return sorted(subject.removeprefix(f"$KV.{self._name}.") for subject in info.state.subjects or {})

    async def entries(self) -> list[Entry[T]]:
        """For small buckets."""
        return [entry for key in await self.keys() if (entry := await self.get(key)).value is not None]

    async def follow(self) -> AsyncIterator[Entry[T]]:
        """The latest entry of each key, then every change, in order of revision."""
        prefix = f"$KV.{self._name}."
        with _translated():
            feed = await Feed.open(self._stream, f"KV_{self._name}", f"{prefix}>")
        self._echoes = echoes = dict[str, tuple[bytes, T]]()
        try:
            while messages := await feed.more():
                for message in messages:
                    key, revision = message.subject.removeprefix(prefix), message.metadata.sequence.stream
                    if (echo := echoes.pop(key, None)) and echo[0] == message.data:
                        yield Entry(key, echo[1], revision)
                        continue
                    try:
                        yield self._entry(key, message.data, revision)
                    except Unavailable as error:
                        log.error("%s; leaving it alone", error)
                        yield Entry(key, None, revision)
        finally:
            self._echoes = None
            await feed.close()

    def _expecting(self, key: str, revision: int) -> dict[str, str]:
        """Every server drops a repeated message id after agreeing on the order, and checks a revision of 0 then too."""
        headers = {"Nats-Expected-Last-Subject-Sequence": str(revision)}
        return headers | {"Nats-Msg-Id": f"{revision}.{key}"} if self._guarded and revision else headers

    async def _message(self, revision: int) -> RawStreamMsg | None:
        with _translated(), contextlib.suppress(nats.js.errors.NotFoundError):
            return await self._stream.get_msg(f"KV_{self._name}", revision)
        return None

    async def _write(self, key: str, data: bytes, headers: dict[str, str]) -> int:
        with _translated():
            reply = await self._client.request(f"$KV.{self._name}.{key}", data, _ACK_SECONDS, headers=headers)
        if isinstance(result := self._outcome(reply), Exception):
            raise type(result)(*result.args)  # `result` itself would make a cycle with this frame, and linger
        return result

    def _outcome(self, reply: Msg) -> int | Conflict | Unavailable:
        ack = decode(reply.data, _Ack) if reply.data else _Ack(error=_Refusal())
        if ack.duplicate or (ack.error and ack.error.err_code in _WRONG_REVISION):
            self._conflicts.inc()
            return Conflict()
        return Unavailable(f"JetStream: {ack.error.description or 'not available'}") if ack.error else ack.seq

    def _entry(self, key: str, data: bytes | None, revision: int) -> Entry[T]:
        value = unseal(data, self._kind) if data else None
        if isinstance(value, Problem):
            raise Unavailable(f"record {key} of {self._name}: {value.message}")
        return Entry(key, value, revision)
