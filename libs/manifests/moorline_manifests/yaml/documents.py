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
from moorline_model.nested import dig

_FIRST_LINE = re.compile(r"(?:[ \t]*+(?:#.*+)?+\n)*+(.*)\n")


@dataclass(frozen=True, eq=False)
class Origin:
    """An object as it was written."""

    source: SourceText
    span: tuple[int, int]
    report: Report
    prefix: FieldPath = ()
    """The object's path in its YAML document, if it is an item of a list."""
    data: Json = field(default_factory=dict)
    damage: list[FieldPath] = field(default_factory=list)
    """The paths of the spoiled fields: see `Document.spoil`."""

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
        """Returns a document for `data`, which was made from the field at `path`."""
        return Document(data, self.origin, {(): self.written(path)} | self._moves_under(path))

    def blame(self, moves: dict[FieldPath, FieldPath]) -> None:
        """Notes, for paths that `data` has now, where they are in the object as it was written."""
        self._moves.update(moves)

    def made(self, data: Json, moves: dict[FieldPath, FieldPath]) -> "Document":
        """Returns a document for `data`, which was made from the several fields that `moves` names.

        Any other field is blamed on the move for `()`, or else on the object as a whole.
        """
        return Document(data, self.origin, {new: self.written(old) for new, old in moves.items()})

    def where(self, path: FieldPath = ()) -> str:
        """Returns `FILE:LINE` for the field at `path`."""
        return f"{self.origin.source.name}:{self._line(path)}"

    def spelling(self, path: FieldPath) -> str | None:
        """Returns a scalar as it was written: `1.10`, not 1.1."""
        return self.origin.source.find(self.origin.span, (*self.origin.prefix, *self.written(path))).spelling

    def error(self, path: FieldPath, problem: str) -> None:
        self.report("error", path, problem)

    def warn(self, path: FieldPath, problem: str) -> None:
        self.report("warning", path, problem)

    def report(self, severity: Severity, path: FieldPath, problem: str) -> None:
        """Reports a finding about the field at `path`, unless that field or one above it was spoiled."""
        origin = self.origin
        written = self.written(path)
        if any(written[: len(spoiled)] == spoiled for spoiled in origin.damage):
            return
        finding = Finding(
            severity=severity,
            file=origin.source.name,
            line=self._line(path),
            message=problem,
            object=origin.subject,
            field=field_name(written),
        )
        origin.report(finding)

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
        """Returns whether a field at, above or under the path was spoiled. What rests on one cannot be judged."""
        written = self.written(path)
        return any(spoiled[: len(written)] == written[: len(spoiled)] for spoiled in self.origin.damage)

    def _line(self, path: FieldPath) -> int:
        origin = self.origin
        return origin.source.line(origin.source.find(origin.span, (*origin.prefix, *self.written(path))).start)

    def written(self, path: FieldPath) -> FieldPath:
        """Maps a path in `data` to the path in the object as it was written."""
        if not self._moves:
            return path
        for length in range(len(path), -1, -1):
            if path[:length] in self._moves:
                return (*self._moves[path[:length]], *path[length:])
        return path

    def _moves_under(self, path: FieldPath) -> dict[FieldPath, FieldPath]:
        return {new[len(path) :]: old for new, old in self._moves.items() if new[: len(path)] == path}


def documents(name: str, text: str, report: Report) -> Iterator[Document]:
    """Yields a document for each object in a file, including the items of lists."""
    first = _FIRST_LINE.match(text)
    if first and _is_title(first[1], text[first.end() :]):
        line = text.count("\n", 0, first.start(1)) + 1
        report(Finding("notice", name, line, "skipping the title line"))
        text = text[: first.start(1)] + text[first.end(1) :]
    source = SourceText(name, text)
    parse_errors: list[Finding] = []

    def report_parse_error(finding: Finding) -> None:
        parse_errors.append(finding)
        report(finding)

    values = parsed(source, report_parse_error)
    if not parse_errors and not any(value for value, _ in values):
        report(Finding("warning", name, None, "has no objects"))
    for value, span in values:
        if value is not None:
            yield from _objects(Origin(source, span, report), value)


def _is_title(line: str, rest: str) -> bool:
    if not rest.strip() or re.match(r"\s|[-%{\[&!\"']|(apiVersion|kind|metadata)\b|$", line):
        return False
    return not re.search(r":(\s|$)", line) or rest.lstrip().startswith("---")


def _objects(origin: Origin, value: Any) -> Iterator[Document]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            if item is not None:
                yield from _objects(replace(origin, prefix=(*origin.prefix, index)), item)
        return
    if not isinstance(value, dict):
        Document({}, origin).report("unreadable", (), "expected an object with apiVersion and kind")
        return
    missing = [key for key in ("apiVersion", "kind") if not isinstance(value.get(key), str)]
    items = value.get("items") or []
    if missing:
        for key in missing:
            Document(value, replace(origin, data=value)).error((key,), "is required, as text")
    elif value["kind"].endswith("List") and isinstance(items, list):
        item_kind = value["kind"].removesuffix("List")
        defaults = {"apiVersion": value["apiVersion"], "kind": item_kind} if item_kind else {}
        items = [defaults | item if isinstance(item, dict) else item for item in items]
        yield from _objects(replace(origin, prefix=(*origin.prefix, "items")), items)
    else:
        data = without_nulls(value)
        yield Document(
            data, Origin(source=origin.source, span=origin.span, report=origin.report, prefix=origin.prefix, data=data)
        )
