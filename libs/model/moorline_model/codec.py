"""JSON in and out, for every type in the project.

A value with a text form of its own (a quantity, an address set) takes part through `from_json` and `to_json`.
"""

import functools
import hashlib
from typing import Any, TypeAlias, TypeVar

import msgspec

T = TypeVar("T")
Json: TypeAlias = dict[str, Any]
"""An API object with all its fields. Used where fields that Moorline does not model must survive."""


class Record(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    """An immutable value whose JSON keys are camelCase. Decoding tolerates keys it does not know.

    The cycle collector skips it, so it must hold only data.
    """


class Report(Record, frozen=True, omit_defaults=False):
    """A Record that is printed for users. Every key is always written."""


def _to_json(value: Any) -> Any:
    return value.to_json()


def _from_json(kind: Any, value: Any) -> Any:
    return kind.from_json(value)


_encoder = msgspec.json.Encoder(enc_hook=_to_json)
_sorted_encoder = msgspec.json.Encoder(enc_hook=_to_json, order="sorted")
_GO_ESCAPES = [(character.encode(), b"\\u%04x" % ord(character)) for character in "&<>\u2028\u2029"]


@functools.cache
def _decoder(kind: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(kind, dec_hook=_from_json)


def encode(value: object) -> bytes:
    return _encoder.encode(value)


def canonical(value: object) -> bytes:
    """Returns JSON as Go writes it. The API server compares a claim's opaque config with that, byte for byte."""
    data = _sorted_encoder.encode(value)
    for character, escape in _GO_ESCAPES:
        data = data.replace(character, escape)
    return data


def digest(value: object) -> str:
    """Returns a hash of the value's JSON that does not depend on the order of keys."""
    return hashlib.blake2b(_sorted_encoder.encode(value), digest_size=16).hexdigest()


def decode(data: bytes | str | msgspec.Raw, kind: type[T]) -> T:
    result: T
    try:
        result = _decoder(kind).decode(data)  # type: ignore[arg-type]
    except msgspec.ValidationError:  # Go writes null for some empty lists
        result = convert(without_nulls(msgspec.json.decode(data)), kind)
    return result


def convert(value: object, kind: type[T]) -> T:
    """Builds a `kind` from plain dicts and lists."""
    return msgspec.convert(value, kind, dec_hook=_from_json)


def plain(value: object) -> Any:
    """Returns the dicts and lists that the value's JSON would decode to."""
    return msgspec.json.decode(encode(value))


def without_nulls(value: Any) -> Any:
    """Drops null fields, as the API server does. A driver's opaque `parameters` are left alone."""
    if isinstance(value, dict):
        return {
            key: item if key == "parameters" else without_nulls(item) for key, item in value.items() if item is not None
        }
    return [without_nulls(item) for item in value] if isinstance(value, list) else value
