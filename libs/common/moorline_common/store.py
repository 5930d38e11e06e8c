"""Typed records in a JetStream key-value bucket, written by compare-and-swap."""

import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from typing import Any, Generic, NamedTuple, TypeVar

import nats.errors
import nats.js.errors
from nats.js import JetStreamContext
from nats.js.kv import KeyValue
from prometheus_client import Counter

from moorline_common.bus import Bus, seal, unseal
from moorline_common.errors import Unavailable
from moorline_common.messages import Problem
from moorline_common.subjects import token
from moorline_common.tasks import keeping_cancellation

T = TypeVar("T")
_CONFLICTS = Counter("moorline_store_conflicts", "Writes that lost a compare-and-swap.", ["bucket"])
log = logging.getLogger(__name__)


class Conflict(Exception):
    """Someone else wrote the key first."""


class Entry(NamedTuple, Generic[T]):
    key: str
    value: T | None
    """None for a key that is absent or deleted."""
    revision: int


def key_of(*names: str) -> str:
    return ".".join(map(token, names))


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        with keeping_cancellation():
            yield
    except nats.js.errors.KeyWrongLastSequenceError:
        raise Conflict from None
    except nats.js.errors.APIError as error:
        if error.err_code == 10071:
            raise Conflict from None
        raise Unavailable(f"JetStream: {error.description or 'not available; is it switched on (-js)?'}") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(f"JetStream: {error or 'no answer'}") from None


class Store(Generic[T]):
    """Every method can raise Unavailable. After a write, that means it may have happened."""

    def __init__(self, stream: JetStreamContext, bucket: KeyValue, name: str, kind: Any) -> None:
        self._stream, self._bucket, self._name, self._kind = stream, bucket, name, kind
        self._conflicts = _CONFLICTS.labels(name)

    @staticmethod
    async def open(bus: Bus, name: str, kind: Any, replicas: int) -> "Store[Any]":
        stream = bus.client.jetstream()
        with _translated():
            try:
                bucket = await stream.key_value(name)
            except nats.js.errors.NotFoundError:
                bucket = await stream.create_key_value(bucket=name, history=1, replicas=replicas)
        return Store(stream, bucket, name, kind)

    async def get(self, key: str) -> Entry[T]:
        with _translated():
            try:
                found = await self._bucket.get(key)
            except nats.js.errors.KeyNotFoundError as missing:
                return Entry(key, None, missing.entry.revision if missing.entry else 0)
        return self._entry(found)

    async def put(self, key: str, value: T, revision: int) -> Entry[T]:
        """Raises Conflict unless `revision` is the key's latest, or 0 for a key that was never written."""
        with self._conflicts.count_exceptions(Conflict), _translated():
            return Entry(key, value, await self._bucket.update(key, seal(value), last=revision))

    async def delete(self, key: str, revision: int) -> None:
        with self._conflicts.count_exceptions(Conflict), _translated():
            await self._bucket.delete(key, last=revision)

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
        with _translated():
            watcher = await self._bucket.watchall()
        try:
            async for found in watcher:
                if found:
                    try:
                        yield self._entry(found)
                    except Unavailable as error:
                        log.error("%s; leaving it alone", error)
                        yield Entry(found.key, None, found.revision or 0)
        finally:
            with contextlib.suppress(nats.errors.Error):
                await watcher.stop()  # type: ignore[no-untyped-call]

    def _entry(self, found: KeyValue.Entry) -> Entry[T]:
        value = unseal(found.value, self._kind) if found.value else None
        if isinstance(value, Problem):
            raise Unavailable(f"record {found.key} of {self._name}: {value.message}")
        return Entry(found.key, value, found.revision or 0)
