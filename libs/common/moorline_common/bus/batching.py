"""Groups items so that each group fits one NATS message."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from moorline_model.codec import encode

T = TypeVar("T")
MAX_BATCH_BYTES = 768 << 10
"""Leaves room under NATS's default limit of 1 MiB."""


def batches(items: Iterable[T], most: int) -> Iterator[tuple[T, ...]]:
    """Yields the items in order, in groups of at most `most` that each fit one message."""
    batch: list[T] = []
    size = 0
    for item in items:
        length = len(encode(item))
        if batch and (len(batch) == most or size + length > MAX_BATCH_BYTES):
            yield tuple(batch)
            batch, size = [], 0
        batch.append(item)
        size += length
    if batch:
        yield tuple(batch)
