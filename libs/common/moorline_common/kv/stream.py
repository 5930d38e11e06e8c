"""Typed messages in a JetStream stream that drops its oldest."""

import contextlib
import logging
from typing import Generic, NamedTuple, TypeVar

import nats.js.errors
from nats.js.api import DiscardPolicy, RawStreamMsg, StreamConfig, StreamState

from moorline_common.bus.client import Bus
from moorline_common.bus.envelope import seal, unseal
from moorline_common.kv.publishing import translated_errors
from moorline_common.messages import Problem

T = TypeVar("T")
log = logging.getLogger(__name__)


class Retention(NamedTuple):
    seconds: float
    bytes: int
    replicas: int = 1


class Stream(Generic[T]):
    """The stream is made, or given this retention, at its first use. Every method can raise Unavailable."""

    def __init__(self, bus: Bus, name: str, subject: str, kind: type[T], retention: Retention) -> None:
        self._jetstream = bus.client.jetstream()
        self._name = name
        self._subject = subject
        self._kind = kind
        self._retention = retention
        self._is_open = False

    async def append(self, value: T) -> None:
        with translated_errors():
            await self._open()
            await self._jetstream.publish(self._subject, seal(value))

    async def sequences(self) -> range:
        """Returns the sequence numbers of the messages that the stream has."""
        state = await self._state()
        return range(state.first_seq, state.last_seq + 1) if state.messages else range(state.last_seq + 1, 0)

    async def oldest_time(self) -> float:
        """Returns when the oldest message was stored, or 0 if there is none."""
        return await self._oldest_time(await self._state())

    async def half_expired(self, now: float) -> int:
        """Returns a sequence number up to which the messages are half way to being dropped, or 0 if none is."""
        state = await self._state()
        if not (oldest := await self._oldest_time(state)):
            return 0
        is_half_way = state.bytes > self._retention.bytes / 2 or now - oldest > self._retention.seconds / 2
        return (state.first_seq + state.last_seq + 1) // 2 if is_half_way else 0

    async def get(self, sequence: int) -> T | None:
        """Returns None for a message that has been dropped, or cannot be read."""
        message = await self._message(sequence)
        value = unseal(message.data, self._kind) if message and message.data else None
        if isinstance(value, Problem):
            log.error("message %d of stream %s: %s", sequence, self._name, value.message)
            return None
        return value

    async def _oldest_time(self, state: StreamState) -> float:
        oldest = await self._message(state.first_seq) if state.messages else None
        return oldest.time.timestamp() if oldest and oldest.time else 0

    async def _message(self, sequence: int) -> RawStreamMsg | None:
        with translated_errors(), contextlib.suppress(nats.js.errors.NotFoundError):
            return await self._jetstream.get_msg(self._name, sequence)
        return None

    async def _state(self) -> StreamState:
        with translated_errors():
            await self._open()
            return (await self._jetstream.stream_info(self._name)).state

    async def _open(self) -> None:
        if self._is_open:
            return
        limits = {"max_age": self._retention.seconds, "max_bytes": self._retention.bytes}
        limits["duplicate_window"] = min(self._retention.seconds, 1)  # NATS refuses one that outlasts the messages
        try:
            config = (await self._jetstream.stream_info(self._name)).config
        except nats.js.errors.NotFoundError:
            config = StreamConfig(self._name, subjects=[self._subject], discard=DiscardPolicy.OLD)
            await self._jetstream.add_stream(config.evolve(num_replicas=self._retention.replicas, **limits))
        else:
            if config.evolve(**limits) != config:
                await self._jetstream.update_stream(config.evolve(**limits))
        self._is_open = True
