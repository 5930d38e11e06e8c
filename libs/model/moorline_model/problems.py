"""Saying which field of an object is wrong, so that the manifest reader can find its line."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import TypeAlias

FieldPath: TypeAlias = tuple[str | int, ...]


class FieldError(Exception):
    def __init__(self, path: FieldPath, problem: str) -> None:
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        field = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path).lstrip(".")
        return f"{field}: {self.problem}" if field else self.problem


class Unsupported(FieldError):
    """The field is well formed, but asks for something that Moorline does not do."""


@contextlib.contextmanager
def at(*path: str | int) -> Iterator[None]:
    """Blames the field at `path` for any ValueError in the block. Nested uses build up the path."""
    try:
        yield
    except FieldError as error:
        raise type(error)((*path, *error.path), error.problem) from None
    except ValueError as error:
        raise FieldError(path, str(error)) from None


def suggestion(name: str, known: Iterable[str]) -> str:
    """A clause to append to a message: the known name nearest to `name`, if one is near."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    return f"; did you mean {by_lower[near[0]]!r}?" if near else ""
