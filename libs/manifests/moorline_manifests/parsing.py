"""YAML or JSON text to plain data, read as kubectl reads it, with limits on nesting and on alias expansion.

It builds from the parser's events, because PyYAML's own constructor accepts duplicate keys, turns `2001:0:0:0:0:0:0:1`
into a number, and has no limits.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import yaml

from moorline_manifests.files import InputError
from moorline_model.codec import encode

Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
MAX_DEPTH = 100
MAX_ALIASED_VALUES = 2_000_000
_USUAL_CAUSES = {
    "\t": "there is a tab; indent with spaces",
    "\xa0": "there is a no-break space here or on the line above; use a plain one",
    "```": "remove the Markdown code fence",
}
_WORDS: dict[str, object] = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **{spell(word): True for word in ("true", "yes", "on") for spell in (str.lower, str.upper, str.title)},
    **{spell(word): False for word in ("false", "no", "off") for spell in (str.lower, str.upper, str.title)},
}


def parse(source: str, text: str) -> list[Any]:
    """One value for each document."""
    if text.lstrip().startswith(("{", "[")):
        with contextlib.suppress(ValueError, RecursionError):  # YAML's flow style, or an error that YAML can place
            return list(_json_stream(text))
    try:
        return list(_Builder(source, text).documents())
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = min(mark.line, text.rstrip().count("\n")) + 1 if mark else None
        problem = f"not valid YAML: {error.problem}"
        near = "\n".join(text.split("\n")[max(0, line - 2) : line]) if line else ""
        if causes := [cause for mark, cause in _USUAL_CAUSES.items() if mark in near]:
            problem += f" ({causes[0]})"
        elif error.context and error.context_mark:
            problem += f" ({error.context}, from line {error.context_mark.line + 1})"
        raise InputError(source, line, problem) from None
    except yaml.YAMLError as error:
        stray = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]", text)
        line = text.count("\n", 0, stray.start()) + 1 if stray else None
        raise InputError(source, line, f"not valid YAML: {str(error).splitlines()[0]}") from None


def _json_stream(text: str) -> Iterator[Any]:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            raise ValueError("duplicate key")
        return mapping

    decoder, position = json.JSONDecoder(object_pairs_hook=unique), 0
    while start := re.compile(r"\S").search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        if _measure(value)[1] > MAX_DEPTH:
            raise ValueError("too deep")
        yield value


def _measure(value: Any) -> tuple[int, int]:
    """How many values it holds, and how deep."""
    if not isinstance(value, dict | list):
        return 1, 0
    parts = [_measure(item) for item in (value.values() if isinstance(value, dict) else value)]
    return 1 + sum(size for size, _ in parts), 1 + max((depth for _, depth in parts), default=0)


@functools.lru_cache(maxsize=1 << 14)
def _scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if re.fullmatch(r"[-+]?(0[xX][0-9a-fA-F]{1,16}|0[oO]?[0-7]{1,22}|\d{1,30})", text, re.ASCII):
        return int(text, 8 if re.fullmatch(r"[-+]?0[0-7]+", text) else 10 if text.lstrip("+-").isdigit() else 0)
    return float(text) if re.fullmatch(r"[-+]?(\d{1,30}\.\d*|\.\d+)([eE][-+]?\d{1,2})?", text, re.ASCII) else text


class _Builder:
    def __init__(self, source: str, text: str) -> None:
        self._source, self._next = source, Loader(text).get_event
        self._anchors: dict[str, tuple[bytes, int, int]] = {}
        self._aliased = 0

    def documents(self) -> Iterator[Any]:
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                yield self._value(self._next(), 0)

    def _fail(self, event: Any, problem: str) -> InputError:
        return InputError(self._source, event.start_mark.line + 1, problem)

    def _value(self, event: Any, depth: int) -> Any:
        kind, value = type(event), None
        if depth > MAX_DEPTH:
            raise self._fail(event, f"nested deeper than {MAX_DEPTH} levels")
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
            self._anchors[event.anchor] = encode(value), *_measure(value)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise self._fail(event, f"*{event.anchor} refers to no finished anchor above it")
        content, size, height = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > MAX_ALIASED_VALUES or depth + height > MAX_DEPTH:
            raise self._fail(event, f"aliases expand past {MAX_ALIASED_VALUES:,} values or {MAX_DEPTH} levels")
        return msgspec.json.decode(content)

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while type(key := self._next()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                raise self._fail(key, "a key must be plain text (is this a template that was not rendered?)")
            if key.value in own:
                raise self._fail(key, f"duplicate key {key.value!r}" + " (is a --- missing?)" * (depth == 0))
            value = self._value(self._next(), depth + 1)
            if key.value != "<<" or not key.implicit[0]:
                own[key.value] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise self._fail(key, "<< takes a mapping or a list of mappings")
                merged = base | merged
        return merged | own if merged else own
