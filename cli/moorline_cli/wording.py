"""Words counts and lists in English."""

from collections.abc import Iterable

_MOST_NAMED = 5


def listed(names: Iterable[str], most: int = _MOST_NAMED) -> str:
    """Joins the first few names with commas, and counts the rest: `a, b and 3 more`."""
    all_names = list(names)
    shown = ", ".join(all_names[:most])
    return f"{shown} and {len(all_names) - most} more" if len(all_names) > most else shown


def counted(number: int, noun: str) -> str:
    """Returns the number with its noun: `1 pod`, `2 pods`."""
    return f"{number} {noun}{'' if number == 1 else 's'}"
