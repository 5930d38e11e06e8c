"""A window of a list, together with who did not answer. A list with a gap is never shown as empty. Pure."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from moorline_cli.commands.ui.snapshot import Reading
from moorline_common import listings
from moorline_common import messages as m

R = TypeVar("R")
Row = TypeVar("Row")


class Gap(NamedTuple):
    """A service or a cluster that did not answer."""

    source: str
    trouble: str


class Found(NamedTuple, Generic[Row]):
    rows: Sequence[Row]
    total: int | None
    """None for a list that is not counted."""
    skipped: int = 0
    next: m.Position | None = None
    """Where the next window starts, if there is one."""
    gaps: Sequence[Gap] = ()


def gaps_in(readings: Mapping[str, Reading[Any]]) -> list[Gap]:
    """Takes the readings by source, and returns those that failed."""
    return [Gap(source, reading.trouble) for source, reading in readings.items() if reading.trouble]


def found_in(
    readings: Mapping[str, Reading[R]], window: m.Window, listing_of: Callable[[R], m.Listing[Row]]
) -> Found[Row]:
    """Merges the lists in several sources' answers."""
    answers = (listing_of(reading.value) for reading in readings.values() if reading.value is not None)
    return _found(listings.merged(answers, window), gaps_in(readings))


def found_among(rows: Iterable[tuple[m.Position, Row]], window: m.Window, gaps: Sequence[Gap] = ()) -> Found[Row]:
    """Cuts a window out of a list that the page has in full."""
    return _found(listings.window_of_rows(rows, window), gaps)


def _found(listing: m.Listing[Row], gaps: Sequence[Gap]) -> Found[Row]:
    has_more = listing.rows and listing.skipped + len(listing.rows) < listing.total
    rows = [row for _, row in listing.rows]
    return Found(rows, listing.total, listing.skipped, listing.rows[-1][0] if has_more else None, gaps)
