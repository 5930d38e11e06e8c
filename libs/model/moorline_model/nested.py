"""Looks into JSON whose shape has not been checked yet."""

from collections.abc import Iterator
from typing import Any

from moorline_model.codec import Json


def dig(value: Any, *keys: str) -> Any:
    """Returns the value under the nested keys, or None. Shapes are checked later, where an error gets its line."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mappings(value: Any) -> Iterator[tuple[int, Json]]:
    """Yields each mapping in a list, with its index. It yields nothing if `value` is no list."""
    items = value if isinstance(value, list) else []
    return ((index, item) for index, item in enumerate(items) if isinstance(item, dict))
