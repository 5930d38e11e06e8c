"""The envelope in which each message travels and each record is stored.

Keys that a reader does not know are ignored, so the version goes up only for a change that an older reader would get
wrong. Such a message is refused.
"""

from typing import TypeVar

import msgspec

from moorline_common.messages import Parcel, Problem
from moorline_model.codec import decode, encode

R = TypeVar("R")
VERSION = 1


class _Envelope(msgspec.Struct, omit_defaults=True):
    v: int
    body: msgspec.Raw = msgspec.Raw()
    error: Problem | None = None


def seal(message: object) -> bytes:
    if isinstance(message, Problem):
        return encode(_Envelope(VERSION, error=message))
    return encode(_Envelope(VERSION, msgspec.Raw(encode(message))))


def stand_in(parcel: Parcel) -> bytes:
    """What takes the place of a message that comes in parts. A reader that does not fetch them sees an error."""
    return seal(Problem("internal", f"it is too large for NATS, and comes in {parcel.count} parts", parcel))


def unseal(data: bytes, kind: type[R]) -> R | Problem:
    try:
        envelope = decode(data, _Envelope)
        if envelope.v > VERSION:
            return Problem(
                "newer-version", f"got version {envelope.v} and understand up to {VERSION}: upgrade Moorline"
            )
        return envelope.error or decode(envelope.body, kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return Problem("bad-request", f"cannot decode {getattr(kind, '__name__', 'the record')}: {error}")
