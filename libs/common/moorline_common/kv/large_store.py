"""Records of any size in a bucket, written by compare-and-swap.

A record that is too large for NATS is stored in parts, which are written first and never changed. The record's own key
then names them, so one compare-and-swap still decides. Each part's key holds the revision that its writer meant to
replace. Once the record is past that revision and does not name the part, nothing ever will, and it is purged.
"""

import contextlib
import secrets
from typing import Generic, NamedTuple, TypeVar

import msgspec

from moorline_common.bus.envelope import seal, stand_in, unseal
from moorline_common.bus.parts import split
from moorline_common.errors import Unavailable, Unreadable
from moorline_common.kv.store import RESERVED, Entry, KeyListing, KvStore
from moorline_common.messages import Parcel, Problem

T = TypeVar("T")
_READ_TRIES = 5


class _Seen(NamedTuple, Generic[T]):
    """What was last read from a key, or written there."""

    data: bytes
    value: T
    revision: int
    as_of: int
    """A revision of the bucket. The key had no later content up to it."""


class LargeStore(Generic[T]):
    """A bucket without a limit on a record's size. Values are shared between callers, and must not be changed."""

    def __init__(self, store: KvStore[T], kind: type[T]) -> None:
        self._store = store
        self._kind = kind
        self._seen: dict[str, _Seen[T]] = {}

    async def listing(self) -> KeyListing:
        """Lists the keys. If the bucket has gone back to an earlier revision, every record will be read again."""
        reached = max((seen.as_of for seen in self._seen.values()), default=0)
        listing = await self._store.listing()
        if listing.revision < reached:
            self._seen = {key: seen._replace(as_of=0) for key, seen in self._seen.items()}
        return listing

    async def get(self, key: str, as_of: int = 0) -> Entry[T]:
        """Returns the latest record. With a listing's revision as `as_of`, one that was the latest then will do."""
        if as_of and (seen := self._seen.get(key)) and seen.as_of >= as_of:
            return Entry(key, seen.value, seen.revision)
        for _ in range(_READ_TRIES):
            data, revision = await self._store.get_bytes(key)
            if not data:
                return Entry(key, None, revision)
            seen = self._seen.get(key)
            value = seen.value if seen and seen.data == data else unseal(data, self._kind)
            if isinstance(value, Problem) and value.parcel:
                parts = [(await self._store.get_bytes(each))[0] for each in _part_keys(key, value.parcel)]
                if not all(parts):  # another writer has replaced the record meanwhile
                    continue
                value = unseal(b"".join(parts), self._kind)
            if isinstance(value, Problem):
                raise Unreadable(f"record {key}: {value.message}")
            self._seen[key] = _Seen(data, value, revision, as_of=max(as_of, revision))
            return Entry(key, value, revision)
        raise Unavailable(f"record {key} keeps changing, or has lost a part")

    async def put(self, key: str, value: T, revision: int) -> None:
        """Writes a record. Raises Conflict unless `revision` is the key's latest."""
        parts, parcel = split(data := seal(value)), None
        had_parts = key in self._seen and _names_parts(self._seen[key].data)
        if len(parts) > 1:
            parcel = Parcel(f"{revision}-{secrets.token_hex(8)}", len(parts))
            for part_key, part in zip(_part_keys(key, parcel), parts, strict=True):
                await self._store.put_bytes(part_key, part, 0)
            data = stand_in(parcel)
        written = await self._store.put_bytes(key, data, revision)
        self._seen[key] = _Seen(data, value, written, as_of=written)
        if parcel or had_parts:
            with contextlib.suppress(Unavailable):  # the next write takes it up
                await self._purge_parts(key, revision, parcel)

    async def _purge_parts(self, key: str, replaced: int, current: Parcel | None) -> None:
        for part_key in await self._store.keys(reserved=True):
            _, owner, parcel, _ = part_key.split(".")
            if owner == key and int(parcel.partition("-")[0]) <= replaced and not (current and current.id == parcel):
                await self._store.purge(part_key)


def _part_keys(key: str, parcel: Parcel) -> list[str]:
    return [f"{RESERVED}.{key}.{parcel.id}.{number}" for number in range(parcel.count)]


def _names_parts(data: bytes) -> bool:
    return isinstance(unseal(data, msgspec.Raw), Problem)
