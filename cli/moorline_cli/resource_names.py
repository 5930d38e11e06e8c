"""kubectl's ways to name things: `pods a b`, `po/a`, `pods,subnets`. It imports little, since completion uses it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorline_cli.terminal import CommandError
from moorline_model.field_errors import suggestion

Spellings = Mapping[str, tuple[str, ...]]
"""From a plural to its other spellings."""
_BOTH = {"pods": ("pod", "po"), "subnets": ("subnet", "sn")}
LISTED: Spellings = {
    **_BOTH,
    "clusters": ("cluster", "cl"),
    "groups": ("group", "nodegroups", "nodegroup", "ng"),
}
DELETED: Spellings = {
    **_BOTH,
    "resourceclaims": ("resourceclaim", "claims", "claim"),
    "resourceclaimtemplates": ("resourceclaimtemplate", "templates", "template"),
    "deviceclasses": ("deviceclass", "classes", "class"),
    "namespaces": ("namespace", "ns"),
}


class Name(NamedTuple):
    namespace: str | None
    name: str


def plural_of(word: str, spellings: Spellings) -> str | None:
    bare = word.lower().removesuffix(".moorline.dev").removesuffix(".resource.k8s.io")
    return next((plural for plural, others in spellings.items() if bare == plural or bare in others), None)


def targets(words: Sequence[str], spellings: Spellings, usual: str | None = None) -> dict[str, list[Name]]:
    """By plural. Each word is `NAME`, `KIND/NAME` or `NAMESPACE/NAME`, after a word of kinds or meaning `usual`."""
    heads = [plural_of(word, spellings) for word in words[0].split(",")] if words else [None]
    plurals = list(dict.fromkeys(head for head in heads if head)) if all(heads) else []
    found: dict[str, list[Name]] = {plural: [] for plural in plurals}
    for word in words[bool(plurals) :]:
        prefix, slash, name = word.partition("/")
        own = plural_of(prefix, spellings) if slash else None
        if not (own or plurals or usual):
            kind = next((each for each in prefix.split(",") if not plural_of(each, spellings)), prefix)
            raise CommandError(f"cannot list {kind!r}: use {', '.join(spellings)}{suggestion(kind, spellings, 0.7)}", 2)
        home, _, name = (name if own else word).rpartition("/")
        if not name:
            raise CommandError(f"{word!r} lacks a name", 2)
        for plural in [own] if own else plurals or [usual or ""]:
            found.setdefault(plural, []).append(Name(home or None, name))
    named = any(found.values())
    return {plural: names for plural, names in found.items() if names or not named}
