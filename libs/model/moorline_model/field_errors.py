"""Saying which field of an object is wrong, so that the manifest reader can find its line."""

import contextlib
import difflib
from collections.abc import Collection, Iterable, Iterator
from typing import TypeAlias

FieldPath: TypeAlias = tuple[str | int, ...]
_LONGEST_NAME = 320


def field_name(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


class FieldError(Exception):
    """It reads as the first problem that a parser found, and carries the others along."""

    def __init__(self, path: FieldPath, problem: str, others: Iterable["FieldError"] = ()) -> None:
        super().__init__(path, problem)
        self.path, self.problem, self.others = path, problem, tuple(others)

    def __str__(self) -> str:
        return f"{field_name(self.path)}: {self.problem}" if self.path else self.problem

    def each(self) -> list["FieldError"]:
        return [type(self)(self.path, self.problem), *self.others]

    def under(self, path: FieldPath) -> "FieldError":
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
    """Lets a parser go on past a wrong field. Used in `with`, it raises all that it gathered as one error."""

    def __init__(self) -> None:
        self.found: list[FieldError] = []

    def add(self, path: FieldPath, problem: str, kind: type[FieldError] = FieldError) -> None:
        self.found.append(kind(path, problem))

    @contextlib.contextmanager
    def at(self, *path: str | int) -> Iterator[None]:
        """Like the function, but an error ends only the block."""
        try:
            with at(*path):
                yield
        except FieldError as error:
            self.found += error.each()

    def unknown(self, keys: Iterable[str], known: Collection[str], problem: str = "unknown field") -> None:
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
    by_lower = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name[:_LONGEST_NAME].lower(), by_lower, n=1, cutoff=likeness)
    return by_lower[near[0]] if near else None


def suggestion(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A clause to append to a message: the known name nearest to `name`, if one is near."""
    return f"; did you mean {near!r}?" if (near := nearest(name, known, likeness)) else ""
