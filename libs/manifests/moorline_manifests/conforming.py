"""Checks a document against its type, strictly, so that a misspelt constraint is never dropped.

A number written as text, or text written as a number, is put right in place.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from moorline_manifests.documents import Document
from moorline_model.codec import convert
from moorline_model.problems import FieldError, FieldPath, at, suggestion

T = TypeVar("T")
_NAMES = {dict: "a mapping", list: "a list", str: "text", int: "a number", float: "a number", bool: "true or false"}


def conform(document: Document, kind: type[T]) -> T:
    """Raises FieldError."""
    _check(document, _shape(kind), document.data, ())
    return convert(document.data, kind)


_shape: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


@functools.cache
def _fields(kind: Any) -> tuple[dict[str, inspect.Type], list[str], frozenset[str] | None]:
    """A struct's fields, those of them that are required, and the other legal ones (None: any)."""
    shape = _shape(kind)
    assert isinstance(shape, inspect.StructType)
    unread = None if kind.UNREAD is None else frozenset(kind.UNREAD.split())
    return {f.encode_name: f.type for f in shape.fields}, [f.encode_name for f in shape.fields if f.required], unread


def _expect(value: object, kind: type, path: FieldPath) -> None:
    if type(value) is not kind:
        shown = _NAMES[type(value)] if isinstance(value, dict | list) else "nothing" if value is None else repr(value)
        raise FieldError(path, f"expected {'a whole number' if kind is int else _NAMES[kind]}, got {shown}")


def _check(document: Document, shape: inspect.Type, value: Any, path: FieldPath) -> Any:
    match shape:
        case inspect.StructType():
            _struct(document, shape, value, path)
        case inspect.StrType():
            if isinstance(value, int | float):
                value = document.spelling(path) or str(value).lower()
            _expect(value, str, path)
            if shape.pattern and not re.search(shape.pattern, value):
                raise FieldError(path, f"{value!r} is not a valid name: use lower-case letters, digits and '-'")
            if shape.max_length and len(value) > shape.max_length:
                raise FieldError(path, f"is longer than {shape.max_length} characters")
        case inspect.UnionType():
            return _check(document, shape.types[0], value, path)  # always `X | None`
        case inspect.DictType():
            _expect(value, dict, path)
            for key, item in value.items():
                value[key] = _check(document, shape.value_type, item, (*path, key))
        case inspect.VarTupleType():
            _expect(value, list, path)
            if len(value) < (shape.min_length or 0):
                raise FieldError(path, "must not be empty")
            value[:] = [_check(document, shape.item_type, item, (*path, n)) for n, item in enumerate(value)]
        case inspect.IntType():
            value = int(value) if re.fullmatch(r"-?\d{1,19}", str(value), re.ASCII) else value
            _expect(value, int, path)
            low, high = -(2**63) if shape.ge is None else shape.ge, 2**63 - 1 if shape.le is None else shape.le
            if not low <= value <= high:
                raise FieldError(path, f"must be at least {low}" if value < low else f"must be at most {high}")
        case inspect.BoolType():
            value = {"true": True, "false": False}.get(str(value).lower(), value)
            _expect(value, bool, path)
        case inspect.LiteralType() if value not in shape.values:
            raise FieldError(path, f"{value!r} is not one of {', '.join(str(v) for v in shape.values if v)}")
        case inspect.CustomType():
            try:
                quantity: Any = convert(value, shape.cls)
            except msgspec.ValidationError as error:
                with at(*path):
                    raise ValueError(error) from None
            if quantity.nanos < 0:
                raise FieldError(path, "must not be negative")
    return value


def _struct(document: Document, shape: inspect.StructType, value: Any, path: FieldPath) -> None:
    _expect(value, dict, path)
    fields, required, unread = _fields(shape.cls)
    for key, item in value.items():
        if key in fields:
            value[key] = _check(document, fields[key], item, (*path, key))
        elif unread is not None and key not in unread:
            raise FieldError((*path, key), f"unknown field{suggestion(key, [*fields, *unread])}")
    for key in required:
        if key not in value:
            raise FieldError((*path, key), "is required")
