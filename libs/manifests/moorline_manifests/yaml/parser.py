"""Parses YAML or JSON text into plain data as kubectl does, with limits on nesting and on alias expansion.

It builds from the parser's events, because PyYAML's own constructor accepts duplicate keys, turns `2001:0:0:0:0:0:0:1`
into a number, and has no limits.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import yaml

from moorline_manifests.findings import Finding, InputError, Report, stop_at_errors
from moorline_manifests.yaml.positions import Loader, SourceText
from moorline_model.codec import encode
from moorline_model.network.cni import unique_keys

MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000
MAX_ALIASED_BYTES = 64 << 20
_MOST_BROKEN_DOCUMENTS = 100
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels"
_USUAL_CAUSES = {
    "\t": "there is a tab; indent with spaces",
    "\xa0": "there is a no-break space here or on the line above; use a plain one",
    "```": "remove the Markdown code fence",
    "\u201c": "there are curly quotes; use straight ones",
}
_WORDS: dict[str, object] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **{spell(word): True for word in ("true", "yes", "on") for spell in (str.lower, str.upper, str.title)},
    **{spell(word): False for word in ("false", "no", "off") for spell in (str.lower, str.upper, str.title)},
}
_DECIMAL_KEYS = {
    *("vlanId", "vlan", "vlans", "mtu", "count", "ips", "maxPerNamespace"),
    *("replicas", "cpu", "hostPort", "containerPort"),
}
"""Nobody means these in octal, as one does a file's mode."""
_STRAY = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
_NEXT_DOCUMENT = re.compile(r"^---(?=\s|\Z)", re.MULTILINE)


class Parsed(NamedTuple):
    """One YAML or JSON document, with its start and end in the text."""

    value: Any
    span: tuple[int, int]


class _LimitError(InputError):
    """A limit on nesting or aliases was exceeded. Nothing more of the file is read."""


def parse(source: str, text: str) -> list[Any]:
    """Returns one value for each document. Raises InputError."""
    return [document.value for document in parsed(SourceText(source, text), stop_at_errors)]


def parsed(source: SourceText, report: Report) -> list[Parsed]:
    """Returns the documents that can be read. After a broken one, it goes on at the next `---`."""
    if source.text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):  # YAML's flow style, or an error that YAML can place
            return list(_json_stream(source.text))
    builder = _Builder(source, report)
    for _ in range(_MOST_BROKEN_DOCUMENTS):
        try:
            builder.read()
            break
        except InputError as error:
            report(error.finding)
            if isinstance(error, _LimitError) or not builder.skip_document():
                break
    return builder.documents


def _json_stream(text: str) -> Iterator[Parsed]:
    decoder = json.JSONDecoder(object_pairs_hook=unique_keys, parse_constant=str)
    position = 0
    while start := re.compile(r"\S").search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        if measure(value)[1] > MAX_DEPTH:
            raise ValueError("too deep")
        encode(value)  # half a surrogate pair is no text
        yield Parsed(value, (start.start(), position))


def measure(value: Any) -> tuple[int, int]:
    """Returns how many values `value` holds, and how deeply they are nested."""
    if not isinstance(value, dict | list):
        return 1, 0
    size, depth = 1, 0
    for item in value.values() if isinstance(value, dict) else value:
        item_size, item_depth = measure(item)
        size += item_size
        depth = max(depth, item_depth)
    return size, depth + 1


@functools.lru_cache(maxsize=1 << 14)
def _scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|\d{1,30})", text, re.ASCII):
        if re.fullmatch(r"[-+]?0[0-7]+", text):
            return int(text, 8)
        return int(text, 10 if text.lstrip("+-").isdigit() else 0)
    return float(text) if re.fullmatch(r"[-+]?(\d{1,30}\.\d*|\.\d+)([eE][-+]?\d{1,2})?", text, re.ASCII) else text


class _Builder:
    def __init__(self, source: SourceText, report: Report) -> None:
        self.documents: list[Parsed] = []
        self._source = source
        self._report = report
        self._anchors: dict[str, tuple[bytes, int, int]] = {}
        self._aliased_values = self._aliased_bytes = 0
        self._offset = self._reached = 0
        """Where in the text the parser started, and where it last failed."""

    def read(self) -> None:
        """Reads documents from the offset to the end of the text, or to an InputError."""
        self._next = Loader(self._source.text[self._offset :]).get_event
        start = self._offset
        try:
            while not isinstance(event := self._next(), yaml.StreamEndEvent):
                if isinstance(event, yaml.DocumentStartEvent):
                    value = self._value(self._next(), 0)
                    end = self._offset + self._next().end_mark.index
                    self.documents.append(Parsed(value, (start, end)))
                    start = end
        except yaml.YAMLError as error:
            raise self._syntax_error(error) from None

    def skip_document(self) -> bool:
        """Moves the offset to the next `---`, and returns whether there is one."""
        following = _NEXT_DOCUMENT.search(self._source.text, max(self._reached, self._offset + 1))
        if following:
            self._offset = following.start()
        return following is not None

    def _syntax_error(self, error: yaml.YAMLError) -> InputError:
        source = self._source
        text = source.text
        if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
            stray = _STRAY.search(text, self._offset)
            self._reached = stray.start() if stray else len(text)
            problem = f"not valid YAML: {str(error).splitlines()[0]}"
            return InputError(source.name, source.line(stray.start()) if stray else None, problem)
        self._reached = index = min(self._offset + error.problem_mark.index, len(text.rstrip()))
        if "nesting depth" in str(error.problem):  # libyaml looks ahead, and may come to its own limit first
            return _LimitError(source.name, source.line(index), _TOO_DEEP)
        previous_line_start = text.rfind("\n", 0, max(0, text.rfind("\n", 0, index))) + 1
        nearby_text = text[previous_line_start:index] + text[index:].partition("\n")[0]
        problem = f"not valid YAML: {error.problem}"
        if causes := [cause for mark, cause in _USUAL_CAUSES.items() if mark in nearby_text]:
            problem += f" ({causes[0]})"
        elif error.context and error.context_mark:
            problem += f" ({error.context}, from line {source.line(self._offset + error.context_mark.index)})"
        return InputError(source.name, source.line(index), problem)

    def _fail(self, event: Any, problem: str, kind: type[InputError] = InputError) -> InputError:
        self._reached = self._offset + event.start_mark.index
        return kind(self._source.name, self._source.line(self._reached), problem)

    def _ambiguous(self, event: Any, problem: str) -> None:
        """Reports an error that does not keep the parser from going on."""
        line = self._source.line(self._offset + event.start_mark.index)
        self._report(Finding("unreadable", self._source.name, line, problem))

    def _value(self, event: Any, depth: int) -> Any:
        kind = type(event)
        value: Any
        if depth > MAX_DEPTH:
            raise self._fail(event, _TOO_DEEP, _LimitError)
        if kind is yaml.ScalarEvent:
            typed = event.implicit[0] or (event.tag or "").endswith((":int", ":float", ":bool", ":null"))
            value = _scalar(event.value) if typed else event.value
        elif kind is yaml.AliasEvent:
            return self._alias(event, depth)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(depth)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._value(item, depth + 1))
        if event.anchor:
            content = encode(value)
            size, height = measure(value)
            self._anchors[event.anchor] = content, size, height
            self._spend(event, 0, len(content))
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._fail(event, f"*{event.anchor} refers to no finished anchor above it")
        content, size, height = self._anchors[event.anchor]
        if depth + height > MAX_DEPTH:
            raise self._fail(event, f"aliases expand past {MAX_DEPTH} levels", _LimitError)
        self._spend(event, size, len(content))
        return msgspec.json.decode(content)

    def _spend(self, event: Any, values: int, size: int) -> None:
        """Counts values and bytes against the limits on alias expansion."""
        self._aliased_values += values
        self._aliased_bytes += size
        if self._aliased_values > MAX_ALIASED_VALUES or self._aliased_bytes > MAX_ALIASED_BYTES:
            limits = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_BYTES >> 20} MiB"
            raise self._fail(event, f"aliases expand past {limits}", _LimitError)

    def _mapping(self, depth: int) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := self._next()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise self._fail(key, "a key must be plain text (is this a template that was not rendered?)")
            name = key.value
            if name in explicit and not depth and name in ("apiVersion", "kind"):
                raise self._fail(key, f"duplicate key {name!r} (is a --- missing?)")
            if name in explicit:
                self._ambiguous(key, f"duplicate key {name!r}")
            if name.startswith("\xa0"):
                raise self._fail(key, "this line is indented with no-break spaces; use plain ones")
            event = self._next()
            value = self._value(event, depth + 1)
            if name in _DECIMAL_KEYS and type(value) is int and _is_octal(event, value):
                self._ambiguous(key, f"{name}: {event.value} is octal for {value}; drop the leading zero")
            if name != "<<" or not key.implicit[0]:
                explicit[name] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._fail(key, "<< takes a mapping or a list of mappings")
                merged.update({name: item for name, item in base.items() if name not in merged})
        return merged | explicit if merged else explicit


def _is_octal(event: Any, value: int) -> bool:
    return type(event) is yaml.ScalarEvent and event.value.isdigit() and int(event.value) != value
