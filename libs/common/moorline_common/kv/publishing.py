"""Publishes compare-and-swap writes to a bucket's stream: singly, several at once, or as one atomic batch.

A write's outcome is its revision, or Conflict, or Unavailable. The last means that it may have happened.
"""

import asyncio
import contextlib
import uuid
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

import msgspec
import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from moorline_common.errors import Conflict, Unavailable
from moorline_common.runtime.tasks import keeping_cancellation
from moorline_model.codec import decode

Outcome: TypeAlias = int | Conflict | Unavailable
_ACK_SECONDS = 5
_MOST_UNANSWERED = 64
_SMALLEST_BATCH, _LARGEST_BATCH = 24, 128
"""The server stages a batch in files of its own, which costs as much as about 16 single writes."""
_WRONG_REVISION = (10071, 10164)
_BATCH_NOT_TAKEN = (10174, 10176)
"""The stream allows no batches, or has dropped this one before its commit."""


class Message(NamedTuple):
    subject: str
    data: bytes
    headers: dict[str, str]


class _Refusal(msgspec.Struct):
    err_code: int = 0
    description: str = ""


class _Ack(msgspec.Struct):
    seq: int = 0
    error: _Refusal | None = None


@contextlib.contextmanager
def translated_errors() -> Iterator[None]:
    try:
        with keeping_cancellation():
            yield
    except nats.js.errors.APIError as error:
        raise Unavailable(f"JetStream: {error.description or 'not available; is it switched on (-js)?'}") from None
    except (nats.errors.Error, TimeoutError) as error:
        raise Unavailable(f"JetStream: {str(error) or 'no answer'}") from None


async def publish(client: Client, message: Message) -> Outcome:
    with translated_errors():
        return _outcome(await _request(client, message))


async def publish_each(client: Client, messages: Sequence[Message]) -> list[Outcome]:
    """Publishes the messages in order, with several unanswered at once.

    The server syncs one write after another, so a longer queue would only make other writers time out.
    """
    outcomes: list[Outcome] = [Unavailable("JetStream: no answer")] * len(messages)
    inbox = client.new_inbox()
    answers: asyncio.Queue[None] = asyncio.Queue()

    async def acknowledged(reply: Msg) -> None:
        outcomes[int(reply.subject.rpartition(".")[2])] = _outcome(_ack(reply))
        answers.put_nowait(None)

    async def next_answer() -> None:
        if not answers.empty():
            return answers.get_nowait()
        async with asyncio.timeout(_ACK_SECONDS):
            return await answers.get()

    with contextlib.suppress(Unavailable), translated_errors():
        subscription = await client.subscribe(f"{inbox}.*", cb=acknowledged)
        try:
            for number, message in enumerate(messages):
                if number >= _MOST_UNANSWERED:
                    await next_answer()
                await client.publish(message.subject, message.data, f"{inbox}.{number}", message.headers)
            for _ in range(min(len(messages), _MOST_UNANSWERED)):
                await next_answer()
        finally:
            await subscription.unsubscribe()
    return outcomes


async def publish_in_batches(client: Client, messages: Sequence[Message]) -> list[Outcome]:
    """Has the outcomes of `publish_each`, but the server syncs a whole batch at once."""
    outcomes: list[Outcome] = []
    for start in range(0, len(messages), _LARGEST_BATCH):
        batch = messages[start : start + _LARGEST_BATCH]
        stored = await _publish_atomically(client, batch) if len(batch) >= _SMALLEST_BATCH else None
        outcomes += stored or await publish_each(client, batch)
        if isinstance(failure := outcomes[-1], Unavailable):  # the rest would each wait as long
            return outcomes + [failure] * (len(messages) - len(outcomes))
    return outcomes


async def _publish_atomically(client: Client, messages: Sequence[Message]) -> list[Outcome] | None:
    """Returns None if the server has stored none of them, as when one of them has a conflict."""
    batch = uuid.uuid4().hex
    *staged, last = (
        message._replace(headers=message.headers | {"Nats-Batch-Id": batch, "Nats-Batch-Sequence": str(number)})
        for number, message in enumerate(messages, start=1)
    )
    try:
        with translated_errors():
            for message in staged:
                await client.publish(message.subject, message.data, headers=message.headers)
            ack = await _request(client, last._replace(headers=last.headers | {"Nats-Batch-Commit": "1"}))
    except Unavailable as error:
        return [error] * len(messages)
    if ack.error is None:
        return list(range(ack.seq - len(staged), ack.seq + 1))
    return None if ack.error.err_code in _WRONG_REVISION + _BATCH_NOT_TAKEN else [_outcome(ack)] * len(messages)


async def _request(client: Client, message: Message) -> _Ack:
    return _ack(await client.request(message.subject, message.data, _ACK_SECONDS, headers=message.headers))


def _ack(reply: Msg) -> _Ack:
    return decode(reply.data, _Ack) if reply.data else _Ack(error=_Refusal())


def _outcome(ack: _Ack) -> Outcome:
    if ack.error and ack.error.err_code in _WRONG_REVISION:
        return Conflict("the record has changed")
    return Unavailable(f"JetStream: {ack.error.description or 'not available'}") if ack.error else ack.seq
