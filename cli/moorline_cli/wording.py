"""Counts and lists in English."""

from collections.abc import Iterable

_MOST_NAMED = 5


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    every = list(names)
    return ", ".join(every[:most]) + f" and {len(every) - most} more" * (len(every) > most)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
