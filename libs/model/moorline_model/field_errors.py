"""Errors that say which field of an object is wrong, so that the manifest reader can find its line."""

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias

FieldPath: TypeAlias = tuple[str | int, ...]
_LONGEST_NAME = 320


def field_name(path: FieldPath) -> str:
    """Formats a path as in `spec.containers[0].name`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


class FieldError(Exception):
    """A problem with one field. It prints the first problem that a parser found, and carries the others along."""

    def __init__(self, path: FieldPath, problem: str, others: Iterable["FieldError"] = ()) -> None:
        super().__init__(path, problem)
        self.path = path
        self.problem = problem
        self.others = tuple(others)

    def __str__(self) -> str:
        return f"{field_name(self.path)}: {self.problem}" if self.path else self.problem

    def each(self) -> list["FieldError"]:
        """Returns one error for each problem, starting with this one."""
        return [type(self)(self.path, self.problem), *self.others]

    def under(self, path: FieldPath) -> "FieldError":
        """Returns a copy in which every problem's path starts with `path`."""
        return type(self)((*path, *self.path), self.problem, (other.under(path) for other in self.others))


class Unsupported(FieldError):
    """The field is well formed, but asks for something that Moorline does not do."""


@contextlib.contextmanager
def at(*path: str | int) -> Iterator[None]:
    """Blames the field at `path` for any ValueError in the block. Nested uses build up the path."""
    try:
        yield
    except FieldError as error:
        raise error.under(path) from None
    except ValueError as error:
        raise FieldError(path, str(error)) from None


class Faults:
    """Collects errors, so that a parser can go on past a wrong field. Leaving its `with` raises them as one."""

    def __init__(self) -> None:
        self.found: list[FieldError] = []

    def add(self, path: FieldPath, problem: str, kind: type[FieldError] = FieldError) -> None:
        self.found.append(kind(path, problem))

    @contextlib.contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Blames the field at `path` as the function `at` does, but collects the error, which ends only the block."""
        try:
            with at(*path):
                yield
        except FieldError as error:
            self.found += error.each()

    def unknown(self, keys: Iterable[str], known: Collection[str], problem: str = "unknown field") -> None:
        """Adds an error, with a spelling suggestion, for each key that is not in `known`."""
        for key in keys:
            if key not in known:
                self.add((key,), problem + suggestion(key, known))

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self.found and (error is None or isinstance(error, FieldError)):
            first, *others = self.found + (error.each() if error else [])
            raise type(first)(first.path, first.problem, others) from None


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Returns the known name that is most like `name`, ignoring case, or None if none is close."""
    by_lower = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """Returns a "did you mean" clause to append to a message. It is empty if no known name is close to `name`."""
    match = nearest(name, known, likeness)
    return f"; did you mean {match!r}?" if match else ""
