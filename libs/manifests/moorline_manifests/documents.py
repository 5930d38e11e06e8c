"""The objects in a file, each able to say on which line a field of it stands."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import yaml

from moorline_manifests.files import InputError
from moorline_manifests.parsing import Loader, parse
from moorline_model.codec import Json
from moorline_model.problems import FieldError, FieldPath

_FIRST_LINE = re.compile(r"(?:[ \t]*(?:#.*)?\n)*(.*)\n")


class _File:
    def __init__(self, name: str, text: str) -> None:
        self.name, self._text = name, text

    @functools.cached_property
    def trees(self) -> list[yaml.Node]:
        """Positions are rarely wanted, so they cost a second parse and not memory in the first."""
        try:
            return list(yaml.compose_all(self._text, Loader))
        except yaml.YAMLError:  # JSON that is not also YAML
            return []


@dataclass(frozen=True)
class Document:
    data: Json
    _file: _File
    _index: int
    _prefix: FieldPath = ()

    def part(self, data: Json, *path: str | int) -> "Document":
        """Something made from what stands at `path`."""
        return replace(self, data=data, _prefix=(*self._prefix, *path))

    def where(self, path: FieldPath = ()) -> str:
        return f"{self._file.name}:{self._find(path)[0]}"

    def spelling(self, path: FieldPath) -> str | None:
        """A scalar as it was written: `1.10`, not 1.1."""
        node = self._find(path)[1]
        return node.value if isinstance(node, yaml.ScalarNode) else None

    def error(self, error: FieldError) -> InputError:
        metadata = self.data.get("metadata")
        name = metadata.get("name") or "" if isinstance(metadata, dict) else ""
        subject = f"{self.data.get('kind', '')} {name}".strip()
        return InputError(self._file.name, self._find(error.path)[0], f"{subject}: {error}" if subject else str(error))

    def _find(self, path: FieldPath) -> tuple[int, yaml.Node | None]:
        """Steps that the file does not have are passed over, since a translated object's paths differ a little."""
        if self._index >= len(self._file.trees):
            return 1, None
        node = self._file.trees[self._index]
        line, found = node.start_mark.line, True
        for step in (*self._prefix, *path):
            child = _child(node, step)
            if not child and (basic := _child(node, "basic")):
                child = _child(basic[1], step)
            line, node = child or (line, node)
            found = child is not None
        return line + 1, node if found else None


def _child(node: yaml.Node, step: str | int) -> tuple[int, yaml.Node] | None:
    if isinstance(node, yaml.MappingNode):
        return next(((key.start_mark.line, value) for key, value in node.value if key.value == step), None)
    if isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
        return node.value[step].start_mark.line, node.value[step]
    return None


def documents(source: str, text: str, notice: Callable[[str], None]) -> Iterator[Document]:
    first = _FIRST_LINE.match(text)
    if first and _is_title(first[1], text[first.end() :]):
        notice(f"{source}:{text.count(chr(10), 0, first.start(1)) + 1}: skipping the title line")
        text = text[: first.start(1)] + text[first.end(1) :]
    file = _File(source, text)
    values = parse(source, text)
    if not any(values):
        notice(f"{source}: has no objects")
    for index, value in enumerate(values):
        if value is not None:
            yield from _objects(Document({}, file, index), value)


def _is_title(line: str, rest: str) -> bool:
    if not rest.strip() or re.match(r"\s|[-%{\[&!\"']|(apiVersion|kind|metadata)\b|$", line):
        return False
    return not re.search(r":(\s|$)", line) or rest.lstrip().startswith("---")


def _objects(place: Document, value: Any) -> Iterator[Document]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(place.part({}, index), item)
        return
    if not isinstance(value, dict):
        raise place.error(FieldError((), "expected an object with apiVersion and kind"))
    for key in ("apiVersion", "kind"):
        if not isinstance(value.get(key), str):
            raise place.part(value).error(FieldError((key,), "is required, as text"))
    if value["kind"].endswith("List") and isinstance(items := value.get("items") or [], list):
        implied = {"apiVersion": value["apiVersion"], "kind": kind} if (kind := value["kind"][:-4]) else {}
        yield from _objects(place.part({}, "items"), [implied | i if isinstance(i, dict) else i for i in items])
    else:
        yield place.part(value)
