"""Turns the bytes of one kind of request into the bytes of its reply. An error fails that request alone."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from nats.aio.client import Client

from moorline_common.bus.envelope import seal, stand_in, unseal
from moorline_common.bus.parts import Transfers, parcel_for, split
from moorline_common.bus.stalls import StallDetector
from moorline_common.errors import Rejected, RemoteError, Unavailable
from moorline_common.messages import Part, Problem
from moorline_common.runtime.clock import Clock
from moorline_common.subjects import Call, part_subject

log = logging.getLogger(__name__)


class Responder:
    def __init__(
        self,
        call: Call[Any, Any],
        handler: Callable[..., Awaitable[object]],
        given_names: int,
        client: Client,
        stalls: StallDetector | None,
        clock: Clock,
    ) -> None:
        """The handler gets the request, and the names in its subject after the first `given_names`."""
        self._call = call
        self._handler = handler
        self._given_names = given_names
        self._client = client
        self._stalls = stalls
        self._transfers = Transfers(clock)

    async def reply_to(self, subject: str, data: bytes) -> bytes | None:
        """Returns the reply to one request, or None if it gets none."""
        try:
            reply = await (self._take_part(data) if subject == part_subject(subject) else self._answer(subject, data))
            return None if reply is None else self._packed(reply)
        except Rejected as error:
            return seal(Problem("refused", str(error)))
        except RemoteError as error:
            return seal(Problem("unavailable", str(error)))
        except Exception as error:
            log.exception("a request on %s failed", subject)
            return seal(Problem("internal", f"{type(error).__name__}: {error}"))

    async def _answer(self, subject: str, data: bytes) -> object:
        request = unseal(data, self._call.message)
        if isinstance(request, Problem):
            if request.parcel is None:
                return request
            self._transfers.begin(request.parcel, [], subject)
            return Part(request.parcel.id, 0)
        if self._call.perishable and self._stalls and self._stalls.stalled:
            return Problem("unavailable", "the request was held up, so nothing was done: send it again", untouched=True)
        return await self._handler(request, *self._call.names(subject)[self._given_names :])

    async def _take_part(self, data: bytes) -> object:
        """Hands out a part of a reply, or takes one of a request. The last part of a request gets the real reply."""
        part = unseal(data, Part)
        if isinstance(part, Problem) or (transfer := self._transfers.get(part.parcel)) is None:
            return None
        if part.number == transfer.count - 1:
            self._transfers.end(part.parcel)
        if transfer.subject is None:
            return Part(part.parcel, part.number, transfer.parts[part.number])
        if part.number != len(transfer.parts):
            raise Unavailable(f"part {part.number} came out of turn")
        transfer.parts.append(part.data)
        if len(transfer.parts) < transfer.count:
            return Part(part.parcel, part.number)
        return await self._answer(transfer.subject, b"".join(transfer.parts))

    def _packed(self, reply: object) -> bytes:
        data = seal(reply)
        if len(data) <= self._client.max_payload:
            return data
        parts = split(data)
        parcel = parcel_for(parts)
        self._transfers.begin(parcel, parts)
        return stand_in(parcel)
