"""The objects in a file. Each reports what is wrong with it in the words and on the lines of that file."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from moorline_manifests.findings import Finding, Report, Severity
from moorline_manifests.yaml.parser import parsed
from moorline_manifests.yaml.positions import SourceText
from moorline_model.codec import Json, without_nulls
from moorline_model.field_errors import FieldError, FieldPath, at, field_name

_FIRST_LINE = re.compile(r"(?:[ \t]*+(?:#.*+)?+\n)*+(.*)\n")


def dig(value: Any, *keys: str) -> Any:
    """What stands under the keys, or None. Shapes are checked later, where an error gets its line."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mappings(value: Any) -> Iterator[tuple[int, Json]]:
    return ((n, item) for n, item in enumerate(value if isinstance(value, list) else []) if isinstance(item, dict))


@dataclass(frozen=True, eq=False)
class Origin:
    """An object as it was written."""

    source: SourceText
    span: tuple[int, int]
    report: Report
    prefix: FieldPath = ()
    """Its place in a list."""
    data: Json = field(default_factory=dict)
    damage: list[FieldPath] = field(default_factory=list)

    @property
    def subject(self) -> str:
        return f"{self.data.get('kind') or ''} {dig(self.data, 'metadata', 'name') or ''}".strip()


@dataclass(frozen=True, eq=False)
class Document:
    """An object that was written, or made from one that was. Paths are into `data`."""

    data: Json
    origin: Origin
    _moves: dict[FieldPath, FieldPath] = field(default_factory=dict)
    """Where the things that translation has moved were written."""

    def part(self, data: Json, *path: str | int) -> "Document":
        """Something made from what stands at `path`."""
        return Document(data, self.origin, {(): self.written(path)} | self._moves_under(path))

    def blame(self, moves: dict[FieldPath, FieldPath]) -> None:
        """Notes, for paths that `data` has now, where they are in the object as it was written."""
        self._moves.update(moves)

    def made(self, data: Json, moves: dict[FieldPath, FieldPath]) -> "Document":
        """Something made from several fields. For the rest, `()` or else the object as a whole is to blame."""
        return Document(data, self.origin, {new: self.written(old) for new, old in moves.items()})

    def where(self, path: FieldPath = ()) -> str:
        return f"{self.origin.source.name}:{self._line(path)}"

    def spelling(self, path: FieldPath) -> str | None:
        """A scalar as it was written: `1.10`, not 1.1."""
        return self.origin.source.find(self.origin.span, (*self.origin.prefix, *self.written(path))).spelling

    def error(self, path: FieldPath, problem: str) -> None:
        self.report("error", path, problem)

    def warn(self, path: FieldPath, problem: str) -> None:
        self.report("warning", path, problem)

    def report(self, severity: Severity, path: FieldPath, problem: str) -> None:
        """Nothing more is said about a field that was spoiled."""
        origin, written = self.origin, self.written(path)
        if not any(written[: len(each)] == each for each in origin.damage):
            line = self._line(path)
            origin.report(Finding(severity, origin.source.name, line, problem, origin.subject, field_name(written)))

    @contextlib.contextmanager
    def checking(self, *path: str | int) -> Iterator[None]:
        """Reports a FieldError or ValueError from the block, which it ends."""
        try:
            with at(*path):
                yield
        except FieldError as errors:
            for error in errors.each():
                self.error(error.path, error.problem)

    def spoil(self, path: FieldPath) -> None:
        """Notes that a wrong field was dropped or replaced, so that the rest can be checked."""
        self.origin.damage.append(self.written(path))

    def is_spoiled(self, *path: str | int) -> bool:
        """At, above or under the path. What rests on such a field cannot be judged."""
        written = self.written(path)
        return any(each[: len(written)] == written[: len(each)] for each in self.origin.damage)

    def _line(self, path: FieldPath) -> int:
        origin = self.origin
        return origin.source.line(origin.source.find(origin.span, (*origin.prefix, *self.written(path))).start)

    def written(self, path: FieldPath) -> FieldPath:
        for length in range(len(path), -1, -1) if self._moves else ():
            if path[:length] in self._moves:
                return (*self._moves[path[:length]], *path[length:])
        return path

    def _moves_under(self, path: FieldPath) -> dict[FieldPath, FieldPath]:
        return {new[len(path) :]: old for new, old in self._moves.items() if new[: len(path)] == path}


def documents(name: str, text: str, report: Report) -> Iterator[Document]:
    first = _FIRST_LINE.match(text)
    if first and _is_title(first[1], text[first.end() :]):
        report(Finding("notice", name, text.count("\n", 0, first.start(1)) + 1, "skipping the title line"))
        text = text[: first.start(1)] + text[first.end(1) :]
    source, broken = SourceText(name, text), list[Finding]()

    def noting(finding: Finding) -> None:
        broken.append(finding)
        report(finding)

    found = parsed(source, noting)
    if not broken and not any(each.value for each in found):
        report(Finding("warning", name, None, "has no objects"))
    for value, span in found:
        if value is not None:
            yield from _objects(Origin(source, span, report), value)


def _is_title(line: str, rest: str) -> bool:
    if not rest.strip() or re.match(r"\s|[-%{\[&!\"']|(apiVersion|kind|metadata)\b|$", line):
        return False
    return not re.search(r":(\s|$)", line) or rest.lstrip().startswith("---")


def _objects(place: Origin, value: Any) -> Iterator[Document]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from _objects(replace(place, prefix=(*place.prefix, index)), item)
        return
    if not isinstance(value, dict):
        Document({}, place).report("unreadable", (), "expected an object with apiVersion and kind")
        return
    if missing := [key for key in ("apiVersion", "kind") if not isinstance(value.get(key), str)]:
        for key in missing:
            Document(value, replace(place, data=value)).error((key,), "is required, as text")
    elif value["kind"].endswith("List") and isinstance(items := value.get("items") or [], list):
        implied = {"apiVersion": value["apiVersion"], "kind": kind} if (kind := value["kind"][:-4]) else {}
        listed = [implied | each if isinstance(each, dict) else each for each in items]
        yield from _objects(replace(place, prefix=(*place.prefix, "items")), listed)
    else:
        data = without_nulls(value)
        yield Document(data, Origin(place.source, place.span, place.report, place.prefix, data))
