"""Checks a document against its type, strictly, so that a misspelt constraint is never dropped.

A number written as text, or text written as a number, is put right in place. A wrong field is reported and then
dropped, or replaced by a blank, so that one who collects the errors still gets an object to look further into.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from moorline_manifests.yaml.documents import Document
from moorline_model.codec import convert
from moorline_model.field_errors import FieldPath, nearest

T = TypeVar("T")
_TYPE_NAMES = {
    dict: "a mapping",
    list: "a list",
    str: "text",
    int: "a number",
    float: "a number",
    bool: "true or false",
}
_WRONG: Any = object()


def conform(document: Document, kind: type[T]) -> T:
    """Checks the document against `kind`, corrects it in place, and returns it as that type."""
    _check(document, _shape(kind), document.data, ())
    return convert(document.data, kind)


_shape: Callable[[Any], inspect.Type] = functools.cache(inspect.type_info)


@functools.cache
def _fields(kind: Any) -> tuple[dict[str, inspect.Type], list[str], frozenset[str] | None]:
    """Returns a struct's fields, those of them that are required, and the other legal ones (None: any)."""
    shape = _shape(kind)
    assert isinstance(shape, inspect.StructType)
    unread = None if kind.UNREAD is None else frozenset(kind.UNREAD.split())
    fields = {field.encode_name: field.type for field in shape.fields}
    required = [field.encode_name for field in shape.fields if field.required]
    return fields, required, unread


def _expect(value: object, kind: type) -> None:
    if type(value) is kind:
        return
    expected = "a whole number" if kind is int else _TYPE_NAMES[kind]
    if value is None:
        actual = "nothing"
    elif isinstance(value, dict | list):
        actual = _TYPE_NAMES[type(value)]
    else:
        actual = repr(value)
    raise ValueError(f"expected {expected}, got {actual}")


def _check(document: Document, shape: inspect.Type, value: Any, path: FieldPath) -> Any:
    """Returns the value as it should be. If it cannot be corrected, reports that and returns _WRONG."""
    try:
        return _corrected(document, shape, value, path)
    except (ValueError, msgspec.ValidationError) as error:
        document.error(path, str(error))
        document.spoil(path)
        return _WRONG


def _corrected(document: Document, shape: inspect.Type, value: Any, path: FieldPath) -> Any:
    match shape:
        case inspect.StructType():
            _check_struct(document, shape, value, path)
        case inspect.StrType():
            if isinstance(value, int | float):
                value = document.spelling(path) or str(value).lower()
            _expect(value, str)
            if shape.max_length and len(value) > shape.max_length:
                raise ValueError(f"is longer than {shape.max_length} characters")
            if shape.pattern and not re.search(shape.pattern, value):
                raise ValueError(f"{value!r} is not a valid name: use lower-case letters, digits and '-'")
        case inspect.UnionType():
            return _corrected(document, shape.types[0], value, path)  # `X | None`, or text that may be a number
        case inspect.DictType():
            _expect(value, dict)
            checked = ((key, _check(document, shape.value_type, item, (*path, key))) for key, item in value.items())
            return {key: item for key, item in checked if item is not _WRONG}
        case inspect.VarTupleType():
            _expect(value, list)
            if len(value) < (shape.min_length or 0):
                raise ValueError("must not be empty")
            items = (_check(document, shape.item_type, item, (*path, index)) for index, item in enumerate(value))
            value[:] = [_blank(shape.item_type) if item is _WRONG else item for item in items]
        case inspect.IntType():
            text = str(value)
            if _is_whole(text):
                value = int(float(value) if "." in text else text)
            _expect(value, int)
            low = -(2**63) if shape.ge is None else shape.ge
            high = 2**63 - 1 if shape.le is None else shape.le
            if not low <= value <= high:
                raise ValueError(f"must be at least {low}" if value < low else f"must be at most {high}")
        case inspect.BoolType():
            value = {"true": True, "false": False}.get(str(value).lower(), value)
            _expect(value, bool)
        case inspect.LiteralType() if value not in shape.values:
            raise ValueError(f"{value!r} is not one of {', '.join(str(choice) for choice in shape.values if choice)}")
        case inspect.CustomType():
            quantity: Any = convert(value, shape.cls)
            if quantity.nanos < 0:
                raise ValueError("must not be negative")
    return value


def _is_whole(text: str) -> bool:
    return re.fullmatch(r"-?(\d{1,19}|\d{1,15}\.0)", text, re.ASCII) is not None


def _check_struct(document: Document, shape: inspect.StructType, value: Any, path: FieldPath) -> None:
    _expect(value, dict)
    fields, required, unread = _fields(shape.cls)
    for key, item in list(value.items()):
        if key in fields:
            value[key] = _check(document, fields[key], item, (*path, key))
            if value[key] is _WRONG:
                del value[key]
        elif unread is not None and key not in unread:
            meant = nearest(key, [*fields, *unread])
            document.error((*path, key), "unknown field" + (f"; did you mean {meant!r}?" if meant else ""))
            del value[key]
            if meant and meant not in value:
                document.spoil((*path, meant))
    for key in required:
        if key not in value:
            document.error((*path, key), "is required")
            document.spoil((*path, key))
            value[key] = _blank(fields[key])


def _blank(shape: inspect.Type) -> Any:
    """Returns the smallest value that has the shape."""
    match shape:
        case inspect.StructType():
            fields, required, _ = _fields(shape.cls)
            return {key: _blank(fields[key]) for key in required}
        case inspect.VarTupleType():
            return [_blank(shape.item_type) for _ in range(shape.min_length or 0)]
        case inspect.StrType():
            return "unnamed" if shape.pattern else ""
        case inspect.UnionType():
            return _blank(shape.types[0])
        case inspect.IntType():
            return shape.ge or 0
        case inspect.LiteralType():
            return shape.values[0]
        case inspect.CustomType():
            return 0
    return {}
