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


class Place(NamedTuple):
    start: int
    """Of the key, where there is one."""
    end: int
    spelling: str | None
    children: dict[str | int, "Place"]


class SourceText:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self._trees: dict[tuple[int, int], Place] = {}

    @functools.cached_property
    def _breaks(self) -> list[int]:
        return [found.start() for found in re.finditer("\n", self.text)]

    def line(self, index: int) -> int:
        return bisect.bisect_left(self._breaks, index) + 1

    def find(self, span: tuple[int, int], path: FieldPath) -> Place:
        """Steps that the text does not have are passed over: v1beta1 has no `exactly`, and a field may be missing."""
        place, found = self._tree(*span), True
        for step in path:
            if place.spelling and (inner := re.compile(r"[\[{].*[\]}]", re.DOTALL).search(self.text, *place[:2])):
                place = place._replace(children=self._tree(*inner.span()).children)  # JSON in a text
            basic = place.children.get("basic")
            child = place.children.get(step) or (basic and basic.children.get(step))
            place, found = child or place, bool(child)
        return place if found else place._replace(spelling=None)

    def _tree(self, start: int, end: int) -> Place:
        if (start, end) not in self._trees:
            try:
                events = Loader(_NOT_YAML.sub("0", self.text[start:end])).get_event
                events(), events()  # the starts of the stream and the document
                self._trees[start, end] = _place(events(), events, start, {}, 0)
            except (yaml.YAMLError, ValueError):
                self._trees[start, end] = Place(start, end, None, {})
        return self._trees[start, end]


def _place(event: Any, events: Callable[[], Any], offset: int, anchors: dict[str, Place], depth: int) -> Place:
    if depth > _MOST_DEPTH or not isinstance(event, yaml.NodeEvent):
        raise ValueError("not a tree that can be followed")
    start, end = offset + event.start_mark.index, offset + event.end_mark.index  # type: ignore[union-attr]
    place = Place(start, end, getattr(event, "value", None), {})
    if isinstance(event, yaml.AliasEvent):
        return anchors.get(event.anchor or "", place)._replace(start=start, end=end)
    items = []
    while isinstance(event, yaml.CollectionStartEvent) and not isinstance(item := events(), yaml.CollectionEndEvent):
        items.append(_place(item, events, offset, anchors, depth + 1))
    if isinstance(event, yaml.SequenceStartEvent):
        place.children.update(enumerate(items))
    else:
        for key, value in zip(items[::2], items[1::2], strict=True):
            if key.spelling != "<<":
                place.children[key.spelling or ""] = value._replace(start=key.start)
                continue
            for base in value.children.values() if 0 in value.children else [value]:
                place.children.update(base.children | place.children)
    if event.anchor:
        anchors[event.anchor] = place
    return place
