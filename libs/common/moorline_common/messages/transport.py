"""What any request or reply may be: empty, an error, or a part of a large message."""

from typing import Literal

from moorline_model.codec import Record


class Empty(Record, frozen=True):
    pass


class Parcel(Record, frozen=True):
    """Names the parts of a message or record that is too large for NATS."""

    id: str
    count: int


class Part(Record, frozen=True):
    parcel: str
    number: int
    data: bytes = b""


class Problem(Record, frozen=True):
    """The one error reply. The request may or may not have had an effect, unless the code says otherwise."""

    code: Literal["bad-request", "newer-version", "refused", "unavailable", "internal"]
    message: str
    parcel: Parcel | None = None
    """Set if the real message comes in parts."""
    untouched: bool = False
    """The request had no effect, and can be sent again at once."""
