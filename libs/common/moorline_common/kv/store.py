"""Typed records in a JetStream key-value bucket, written by compare-and-swap."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js.api import DeliverPolicy, DiscardPolicy, RawStreamMsg, StreamConfig
from nats.js.kv import KeyValue
from prometheus_client import Counter

from moorline_common.bus.client import Bus
from moorline_common.bus.envelope import seal, unseal
from moorline_common.errors import Conflict, SettingsError, Unavailable, Unreadable
from moorline_common.kv.nats_versions import syncs_a_batch_once, too_old
from moorline_common.kv.publishing import Message, publish, publish_each, publish_in_batches, translated_errors
from moorline_common.messages import Problem
from moorline_common.subjects import token

T = TypeVar("T")
_CONFLICTS = Counter("moorline_store_conflicts", "Writes that lost a compare-and-swap.", ["bucket"])
_DELETION = {"KV-Operation": "DEL"}
RESERVED = "="
"""Starts the keys that are not records of the bucket's kind. `key_of` never gives it."""
_FOLLOWING: dict[str, Any] = {"deliver_policy": DeliverPolicy.LAST_PER_SUBJECT, "inactive_threshold": 60}
log = logging.getLogger(__name__)


class Entry(NamedTuple, Generic[T]):
    key: str
    value: T | None
    """None for a key that is absent or deleted."""
    revision: int


class KeyListing(NamedTuple):
    keys: list[str]
    revision: int
    """The latest of the whole bucket when the keys were listed. It is 0 if a replica without a leader has answered."""


def key_of(*names: str) -> str:
    return ".".join(map(token, names))


def _expecting(revision: int) -> dict[str, str]:
    return {"Nats-Expected-Last-Subject-Sequence": str(revision)}


def _require_version(bus: Bus, *, replicated: bool) -> None:
    if problem := too_old(bus.server_version, replicated=replicated):
        raise SettingsError(problem)


def _new_bucket(name: str, replicas: int, *, allows_batches: bool) -> StreamConfig:
    """Returns the stream of a bucket that keeps each key's latest value. `create_key_value` cannot allow batches."""
    return StreamConfig(
        name=f"KV_{name}",
        subjects=[f"$KV.{name}.>"],
        num_replicas=replicas,
        max_msgs_per_subject=1,
        discard=DiscardPolicy.NEW,
        deny_delete=True,
        allow_rollup_hdrs=True,
        allow_atomic=allows_batches or None,
    )


class KvStore(Generic[T]):
    """One bucket. Every method can raise Unavailable, which for a write means that it may have happened."""

    def __init__(self, client: Client, bucket: KeyValue, name: str, kind: Any, *, uses_batches: bool) -> None:
        self._client, self._stream = client, client.jetstream()
        self._bucket, self._name, self._kind = bucket, name, kind
        self._uses_batches = uses_batches
        self._echoes: dict[str, tuple[bytes, T]] | None = None
        """Our own writes that `follow` has yet to see, and then need not decode."""
        self._conflicts = _CONFLICTS.labels(name)

    @staticmethod
    async def open(bus: Bus, name: str, kind: Any, replicas: int) -> "KvStore[Any]":
        """Opens the bucket, which is made if it is missing. Raises SettingsError if the server is too old."""
        _require_version(bus, replicated=replicas > 1)
        stream = bus.client.jetstream()
        gains_by_batches = syncs_a_batch_once(bus.server_version)
        with translated_errors():
            try:
                config = (await stream.stream_info(f"KV_{name}")).config
            except nats.js.errors.NotFoundError:
                config = _new_bucket(name, replicas, allows_batches=gains_by_batches and replicas == 1)
                await stream.add_stream(config)
            bucket = await stream.key_value(name)
        replicated = (config.num_replicas or 1) > 1
        _require_version(bus, replicated=replicated)
        uses_batches = gains_by_batches and bool(config.allow_atomic) and not replicated
        return KvStore(bus.client, bucket, name, kind, uses_batches=uses_batches)

    async def get(self, key: str) -> Entry[T]:
        return self._entry(key, *await self.get_bytes(key))

    async def get_bytes(self, key: str) -> tuple[bytes, int]:
        """Returns the key's content and revision. The content of an absent key is empty."""
        with translated_errors():
            try:
                found = await self._bucket.get(key)
            except nats.js.errors.KeyNotFoundError as missing:
                return b"", missing.entry.revision if missing.entry else 0
        return found.value or b"", found.revision or 0

    async def put_bytes(self, key: str, data: bytes, revision: int) -> int:
        return await self._write(key, data, _expecting(revision))

    async def purge(self, key: str) -> None:
        """Removes a key without a trace."""
        with translated_errors():
            await self._stream.purge_stream(f"KV_{self._name}", subject=f"$KV.{self._name}.{key}")

    async def put(self, key: str, value: T, revision: int) -> Entry[T]:
        """Writes a record. Raises Conflict unless `revision` is the key's latest, or 0 for a key never written."""
        return Entry(key, value, await self.put_bytes(key, seal(value), revision))

    async def put_all(self, writes: Sequence[tuple[str, T, int]]) -> list[Entry[T] | Conflict | Unavailable]:
        """Writes the records in order, and returns each one's entry or failure.

        Only new records go in batches. The server deletes what a batch replaces before it syncs that batch, so a loss
        of power could take both.
        """
        if not writes:
            return []
        messages = [self._message_for(key, seal(value), _expecting(revision)) for key, value, revision in writes]
        if self._echoes is not None:
            self._echoes |= {key: (sent.data, value) for (key, value, _), sent in zip(writes, messages, strict=True)}
        in_batches = self._uses_batches and not any(revision for _, _, revision in writes)
        outcomes = await (publish_in_batches if in_batches else publish_each)(self._client, messages)
        results: list[Entry[T] | Conflict | Unavailable] = []
        for (key, value, _), outcome in zip(writes, outcomes, strict=True):
            if isinstance(outcome, int):
                results.append(Entry(key, value, outcome))
                continue
            results.append(outcome)
            self._conflicts.inc(isinstance(outcome, Conflict))
            if self._echoes:
                self._echoes.pop(key, None)
        return results

    async def delete(self, key: str, revision: int) -> None:
        await self._write(key, b"", _expecting(revision) | _DELETION)

    async def purge_tombstone(self, revision: int) -> None:
        """Removes what a deletion left behind, if that is what the leader has at this revision."""
        if (found := await self._stored_at(revision)) and found.subject and not found.data:
            with translated_errors():
                await self._stream.purge_stream(f"KV_{self._name}", revision + 1, found.subject)

    async def mend_end(self) -> None:
        """Makes sure that `follow` reaches `latest_revision`, whose message `nats kv compact` may have removed."""
        if (latest := await self.latest_revision()) and not await self._stored_at(latest):
            await self._write(RESERVED, b"", _DELETION)

    async def latest_revision(self) -> int:
        with translated_errors():
            return (await self._stream.stream_info(f"KV_{self._name}")).state.last_seq

    async def keys(self, *, reserved: bool = False) -> list[str]:
        """Returns the keys of the records, or else the reserved ones."""
        return (await self.listing(reserved=reserved)).keys

    async def listing(self, *, reserved: bool = False) -> KeyListing:
        with translated_errors():
            info = await self._stream.stream_info(f"KV_{self._name}", subjects_filter=">")
        keys = (subject.removeprefix(f"$KV.{self._name}.") for subject in info.state.subjects or {})
        is_leaderless = info.cluster is not None and not info.cluster.leader
        return KeyListing(
            keys=sorted(key for key in keys if key.startswith(RESERVED) == reserved),
            revision=0 if is_leaderless else info.state.last_seq,
        )

    async def entries(self) -> list[Entry[T]]:
        """Reads every record, one at a time, so it suits only small buckets."""
        return [entry for key in await self.keys() if (entry := await self.get(key)).value is not None]

    async def follow(self) -> AsyncIterator[Entry[T]]:
        """Yields the latest entry of each key, then every change, in order of revision."""
        prefix = f"$KV.{self._name}."
        received: list[Msg] = []
        arrived = asyncio.Event()

        async def deliver(message: Msg) -> None:
            received.append(message)
            arrived.set()

        with translated_errors():
            subscription = await self._stream.subscribe(
                f"{prefix}>", stream=f"KV_{self._name}", cb=deliver, ordered_consumer=True, **_FOLLOWING
            )
        self._echoes = echoes = dict[str, tuple[bytes, T]]()
        try:
            while await arrived.wait():
                arrived.clear()
                messages, received = received, []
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
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _stored_at(self, revision: int) -> RawStreamMsg | None:
        with translated_errors(), contextlib.suppress(nats.js.errors.NotFoundError):
            return await self._stream.get_msg(f"KV_{self._name}", revision)
        return None

    async def _write(self, key: str, data: bytes, headers: dict[str, str]) -> int:
        outcome = await publish(self._client, self._message_for(key, data, headers))
        if isinstance(outcome, Exception):
            self._conflicts.inc(isinstance(outcome, Conflict))
            raise type(outcome)(*outcome.args)  # `outcome` itself would make a cycle with this frame, and linger
        return outcome

    def _message_for(self, key: str, data: bytes, headers: dict[str, str]) -> Message:
        return Message(f"$KV.{self._name}.{key}", data, headers)

    def _entry(self, key: str, data: bytes | None, revision: int) -> Entry[T]:
        value = unseal(data, self._kind) if data else None
        if isinstance(value, Problem):
            raise Unreadable(f"record {key} of {self._name}: {value.message}")
        return Entry(key, value, revision)
