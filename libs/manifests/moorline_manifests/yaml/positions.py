"""Where in a text each field stands. Positions are rarely wanted, so they cost a second parse of one document."""

import bisect
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import yaml

from moorline_model.field_errors import FieldPath

Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MOST_DEPTH = 200
_NOT_YAML = re.compile(r"(?<=\\u)[dD](?=[89a-fA-F])|[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
"""What JSON has and YAML refuses. Each match is one character, so positions survive its replacement."""

_EMBEDDED_JSON = re.compile(r"[\[{].*[\]}]", re.DOTALL)


class Place(NamedTuple):
    """Where one value stands in the text, with the places of the values in it."""

    start: int
    """The start of the value's key, where there is one."""
    end: int
    spelling: str | None
    children: dict[str | int, "Place"]


class SourceText:
    """A file's name and text, in which lines and fields can be looked up."""

    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.text = text
        self._trees: dict[tuple[int, int], Place] = {}

    @functools.cached_property
    def _breaks(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]

    def line(self, index: int) -> int:
        """Returns the number of the line that has the character at `index`."""
        return bisect.bisect_left(self._breaks, index) + 1

    def find(self, span: tuple[int, int], path: FieldPath) -> Place:
        """Returns the place of the field at `path` in the document at `span`.

        Steps that the text does not have are passed over: v1beta1 has no `exactly`, and a field may be missing.
        """
        place = self._tree(*span)
        found = True
        for step in path:
            embedded = _EMBEDDED_JSON.search(self.text, place.start, place.end) if place.spelling else None
            if embedded:
                place = place._replace(children=self._tree(*embedded.span()).children)
            basic = place.children.get("basic")
            child = place.children.get(step) or (basic and basic.children.get(step))
            found = bool(child)
            place = child or place
        return place if found else place._replace(spelling=None)

    def _tree(self, start: int, end: int) -> Place:
        if (start, end) not in self._trees:
            try:
                next_event = Loader(_NOT_YAML.sub("0", self.text[start:end])).get_event
                next_event()  # the start of the stream
                next_event()  # the start of the document
                self._trees[start, end] = _place(next_event(), next_event, start, {}, 0)
            except (yaml.YAMLError, ValueError):
                self._trees[start, end] = Place(start, end, spelling=None, children={})
        return self._trees[start, end]


def _place(event: Any, next_event: Callable[[], Any], offset: int, anchors: dict[str, Place], depth: int) -> Place:
    if depth > _MOST_DEPTH or not isinstance(event, yaml.NodeEvent):
        raise ValueError("not a tree that can be followed")
    start, end = offset + event.start_mark.index, offset + event.end_mark.index  # type: ignore[union-attr]
    place = Place(start, end, spelling=getattr(event, "value", None), children={})
    if isinstance(event, yaml.AliasEvent):
        return anchors.get(event.anchor or "", place)._replace(start=start, end=end)
    items = []
    if isinstance(event, yaml.CollectionStartEvent):
        while not isinstance(item := next_event(), yaml.CollectionEndEvent):
            items.append(_place(item, next_event, offset, anchors, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        place.children.update(enumerate(items))
    else:
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key.spelling != "<<":
                place.children[key.spelling or ""] = value._replace(start=key.start)
                continue
            bases = value.children.values() if 0 in value.children else [value]
            for base in bases:
                place.children.update(base.children | place.children)
    if event.anchor:
        anchors[event.anchor] = place
    return place
