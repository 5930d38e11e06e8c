"""Finds the records of the history that may match a query, without reading them.

It has a row of 51 bytes for each address of each record, in the order of the stream, and scans them all at once. NumPy
is loaded only for that, which keeps the service's start quick.
"""

import math
import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from moorline_common.messages import FindHistory
from moorline_model.network.devices import parse_vlans
from moorline_model.network.history import Holding

_ROW = struct.Struct("<QHQBQQIHHII")
_FIELDS = [
    *(("sequence", "<u8"), ("position", "<u2"), ("id", "<u8")),
    *(("family", "u1"), ("high", "<u8"), ("low", "<u8"), ("network", "<u4")),
    *(("first_vlan", "<u2"), ("last_vlan", "<u2"), ("since", "<u4"), ("until", "<u4")),
]
_NO_ADDRESS = 2 << 128
_64_BITS = 2**64 - 1


class HistoryIndex:
    def __init__(self) -> None:
        self._rows = bytearray()

    def add(self, sequence: int, holdings: Iterable[Holding]) -> None:
        """Adds the records of one message. Raises ValueError, and adds none, if one of them makes no sense."""
        try:
            self._rows += b"".join(
                _ROW.pack(sequence, position, *row) for position, one in enumerate(holdings) for row in _rows_of(one)
            )
        except (struct.error, OverflowError) as error:
            raise ValueError(f"a holding's time or VLAN id is out of range: {error}") from None

    def drop_before(self, sequence: int) -> None:
        """Forgets the messages that the stream no longer has."""
        if self._rows and _ROW.unpack_from(self._rows)[0] < sequence:
            count = int(self._table()["sequence"].searchsorted(sequence))
            del self._rows[: count * _ROW.size]

    def unknown(self, holdings: Iterable[Holding], after: int) -> list[Holding]:
        """Returns those of the holdings of which no message after that sequence number has a record."""
        import numpy as np

        by_id = {int(holding.id, 16): holding for holding in holdings}
        table = self._table()
        recent = table["id"][table["sequence"].searchsorted(after, side="right") :]
        known = set(recent[np.isin(recent, np.array(list(by_id), np.uint64))].tolist())
        return [holding for number, holding in by_id.items() if number not in known]

    def find(self, query: FindHistory, page: int) -> Iterator[list[tuple[int, int]]]:
        """Returns the message and the position of each holding's last record, the latest first and in pages.

        Some may not match, since a row has only the lowest and the highest VLAN id of a trunk.
        """
        import numpy as np

        rows = self._table()
        if query.vlan is not None:
            rows = rows[(rows["first_vlan"] <= query.vlan) & (rows["last_vlan"] >= query.vlan)]
        if query.addresses is not None:
            inside = np.zeros(len(rows), bool)
            for first, last in query.addresses.blocks():
                inside |= _at_least(rows, first) & ~_at_least(rows, last + 1)
            rows = rows[inside]
        if query.network is not None:
            rows = rows[rows["network"] == _hash(query.network)]
        order = np.lexsort((rows["until"], rows["id"]))
        ids = rows["id"][order]
        rows = rows[order[np.append(ids[1:] != ids[:-1], True)[: len(ids)]]]  # an end outranks its start
        if query.at is not None:
            at = math.floor(query.at)
            rows = rows[(rows["since"] <= at) & ((rows["until"] == 0) | (rows["until"] >= at))]
        if query.before is not None:
            rows = rows[rows["since"] <= query.before[0]]
        latest = rows[np.argsort(rows["since"], kind="stable")[::-1]][["sequence", "position"]]
        return (latest[start : start + page].tolist() for start in range(0, len(latest), page))

    def _table(self) -> Any:
        """Returns a view of the rows, which cannot grow or shrink while it exists."""
        import numpy as np

        return np.frombuffer(self._rows, np.dtype(_FIELDS))


def _rows_of(holding: Holding) -> Iterable[tuple[int, ...]]:
    trunk = (vlan for span in parse_vlans(holding.trunk) for vlan in (span[0], span[-1])) if holding.trunk else ()
    vlans = [vlan for vlan in (holding.vlan, *trunk) if vlan] or [0]
    rest = _hash(holding.network), min(vlans), max(vlans), int(holding.since), int(holding.until)
    number = int(holding.id, 16)
    return ((number, *_parts(address), *rest) for address in holding.numbers or [_NO_ADDRESS])


def _parts(address: int) -> tuple[int, int, int]:
    return address >> 128, address >> 64 & _64_BITS, address & _64_BITS


def _at_least(rows: Any, address: int) -> Any:
    family, high, low = _parts(address)
    by_number = (rows["high"] > high) | ((rows["high"] == high) & (rows["low"] >= low))
    return (rows["family"] > family) | ((rows["family"] == family) & by_number)


def _hash(network: str) -> int:
    return zlib.crc32(network.encode())
