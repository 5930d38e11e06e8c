"""What all API objects have: metadata, names and label selectors.

The API types model only the fields that Moorline reads. `UNREAD` lists a type's other legal fields, so that the
manifest reader can tell them from misspellings; `None` there means that anything else is legal.
"""

import re
from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeAlias

import msgspec

from moorline_model import names
from moorline_model.codec import Record

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_PLAIN_NAME = re.compile(_LABEL)
_DOTTED_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
DnsLabel: TypeAlias = Annotated[str, msgspec.Meta(pattern=rf"^{_LABEL}\Z", max_length=63)]
Key: TypeAlias = tuple[str, str]
"""Namespace and name. The namespace of a cluster-scoped object is empty."""


def check_name(name: str, *, dots: bool = True) -> str:
    """Returns the name if it is a DNS subdomain, or without `dots` a DNS label. Raises ValueError otherwise."""
    if not name:
        raise ValueError("is required")
    max_length, pattern = (253, _DOTTED_NAME) if dots else (63, _PLAIN_NAME)
    if len(name) > max_length or not pattern.fullmatch(name):
        allowed = "lower-case letters, digits, '-' and '.'" if dots else "lower-case letters, digits and '-'"
        raise ValueError(f"{name!r} is not a valid name: use up to {max_length} {allowed}, with no '-' at either end")
    return name


def comma_list(text: str) -> list[str]:
    """Splits a comma-separated annotation or attribute into stripped items, and drops the empty ones."""
    return [item for part in text.split(",") if (item := part.strip())]


class Api(Record, frozen=True):
    """A part of an API object. Only its own fields and those in `UNREAD` are legal in a manifest."""

    UNREAD: ClassVar[str | None] = ""


class Open(Api, frozen=True):
    """A part of an API object in which any other field is legal too."""

    UNREAD = None


class OwnerReference(Open, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    api_version: str = ""


class ObjectMeta(Api, frozen=True):
    UNREAD = "generateName managedFields selfLink"
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_grace_period_seconds: int | None = None
    generation: int = 0


class Object(Api, frozen=True):
    UNREAD: ClassVar[str | None] = "apiVersion kind status"
    metadata: ObjectMeta = ObjectMeta()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def key(self) -> Key:
        return self.metadata.namespace, self.metadata.name

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.metadata.owner_references:  # a loop is several times as fast as `next` here
            if owner.controller:
                return owner
        return None

    @property
    def unreadable(self) -> str | None:
        """Returns why the object could not be decoded, if this is only what could be saved of it."""
        return self.metadata.annotations.get(names.UNREADABLE)


class Condition(Open, frozen=True):
    type: str
    status: str
    reason: str | None = None
    message: str | None = None
    last_transition_time: str | None = None


class LabelRequirement(Api, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


class LabelSelector(Api, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.matches(labels) for requirement in self.match_expressions
        )


_WORD = r"[\w./-]"
_TERM = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_WORD}+)|(?P<key>{_WORD}+)"
    rf"(?:\s*(?P<sign>==?|!=)\s*(?P<value>{_WORD}*)|\s+(?P<set>in|notin)\s*\((?P<values>[^()]*)\))?)\s*(?:,|\Z)"
)


def parse_selector(text: str) -> LabelSelector:
    """Reads kubectl's `-l` syntax: `tier=edge,region in (eu, us),!draining`."""
    terms: list[LabelRequirement] = []
    rest = text.strip()
    while rest:
        term = _TERM.match(rest)
        if not term:
            raise ValueError(f"{text!r} is not a label selector, such as 'tier=edge,region in (eu, us)'")
        if term["absent"]:
            terms.append(LabelRequirement(term["absent"], "DoesNotExist"))
        elif term["sign"]:
            terms.append(LabelRequirement(term["key"], "NotIn" if term["sign"] == "!=" else "In", (term["value"],)))
        elif term["set"]:
            values = tuple(value.strip() for value in term["values"].split(","))
            terms.append(LabelRequirement(term["key"], "In" if term["set"] == "in" else "NotIn", values))
        else:
            terms.append(LabelRequirement(term["key"], "Exists"))
        rest = rest[term.end() :]
    return LabelSelector(match_expressions=tuple(terms))
