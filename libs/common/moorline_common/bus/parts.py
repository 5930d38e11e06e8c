"""Holds the parts of messages that are too large for NATS to carry whole.

Each part travels as a request or reply of its own, on the subject `part` beside the message's. The process that has the
message, or waits for it, is the only one that answers there.
"""

import secrets
from dataclasses import dataclass, field

from moorline_common.errors import Rejected
from moorline_common.messages import Parcel
from moorline_common.runtime.clock import Clock

PART_BYTES = 512 << 10
"""In base64, this stays well under NATS's default limit of 1 MiB."""
MAX_MESSAGE_BYTES = 64 << 20
_MAX_HELD_BYTES = 4 * MAX_MESSAGE_BYTES
_KEEP_SECONDS = 60


def split(data: bytes) -> list[bytes]:
    return [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]


def parcel_for(parts: list[bytes]) -> Parcel:
    return Parcel(secrets.token_hex(16), len(parts))


@dataclass
class Transfer:
    count: int
    started: float
    parts: list[bytes] = field(default_factory=list)
    subject: str | None = None
    """Set for a request that is arriving. A reply that is being fetched has none."""


class Transfers:
    """The messages that are on their way, bounded in size and age."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._open: dict[str, Transfer] = {}

    def begin(self, parcel: Parcel, parts: list[bytes], subject: str | None = None) -> None:
        """Starts a transfer, for which the oldest make room if need be. Raises Rejected past the size limit."""
        if not 0 < parcel.count * PART_BYTES <= MAX_MESSAGE_BYTES:
            raise Rejected(f"a message can have {MAX_MESSAGE_BYTES >> 20} MiB")
        now = self._clock.monotonic()
        self._open = {key: each for key, each in self._open.items() if now - each.started < _KEEP_SECONDS}
        self._open[parcel.id] = Transfer(parcel.count, now, parts, subject)
        while sum(each.count for each in self._open.values()) * PART_BYTES > _MAX_HELD_BYTES:
            del self._open[next(iter(self._open))]

    def get(self, parcel_id: str) -> Transfer | None:
        return self._open.get(parcel_id)

    def end(self, parcel_id: str) -> None:
        self._open.pop(parcel_id, None)
