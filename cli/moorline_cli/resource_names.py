"""Parses kubectl's ways to name things: `pods a b`, `po/a`, `pods,subnets`.

It imports little, since completion uses it.
"""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from moorline_cli.terminal import CommandError
from moorline_model.field_errors import suggestion

Spellings = Mapping[str, tuple[str, ...]]
"""From a plural to its other spellings."""
WORKLOADS = {
    "deployments": ("deployment", "deploy"),
    "statefulsets": ("statefulset", "sts"),
    "daemonsets": ("daemonset", "ds"),
    "jobs": ("job",),
    "cronjobs": ("cronjob", "cj"),
}
DELETED: Spellings = {
    "pods": ("pod", "po"),
    "subnets": ("subnet", "sn"),
    "vlanpools": ("vlanpool", "vp"),
    **WORKLOADS,
    "configmaps": ("configmap", "cm"),
    "secrets": ("secret",),
    "serviceaccounts": ("serviceaccount", "sa"),
    "services": ("service", "svc"),
    "persistentvolumeclaims": ("persistentvolumeclaim", "pvc"),
    "networkpolicies": ("networkpolicy", "netpol"),
    "poddisruptionbudgets": ("poddisruptionbudget", "pdb"),
    "ingresses": ("ingress", "ing"),
    "network-attachment-definitions": ("networkattachmentdefinitions", "networkattachmentdefinition", "net-attach-def"),
    "resourceclaims": ("resourceclaim", "claims", "claim"),
    "resourceclaimtemplates": ("resourceclaimtemplate", "templates", "template"),
    "deviceclasses": ("deviceclass", "classes", "class"),
    "namespaces": ("namespace", "ns"),
}
LISTED: Spellings = {
    **DELETED,
    "clusters": ("cluster", "cl"),
    "groups": ("group", "nodegroups", "nodegroup", "ng"),
}
_FURTHER_KIND = re.compile(r"[A-Z][A-Za-z0-9]*(\.[a-z0-9-]+)*")
"""A kind that a site's operator has allowed is written as for `--allow-kind`, and is its own plural."""


class Name(NamedTuple):
    namespace: str | None
    name: str


def plural_of(word: str, spellings: Spellings) -> str | None:
    """Returns the plural of the kind that the word spells, or None if it spells none."""
    bare = re.sub(r"\.(moorline\.dev|(resource|networking)\.k8s\.io|apps|batch|policy)$", "", word.lower())
    further = word if _FURTHER_KIND.fullmatch(word) else None
    return next((plural for plural, others in spellings.items() if bare == plural or bare in others), further)


def targets(words: Sequence[str], spellings: Spellings, usual: str | None = None) -> dict[str, list[Name]]:
    """Returns the names that the words give, by the plural of their kind.

    The first word may list kinds. Every other word is `NAME`, `KIND/NAME` or `NAMESPACE/NAME`. Where no kind is given,
    it is `usual`.
    """
    heads = [plural_of(word, spellings) for word in words[0].split(",")] if words else [None]
    plurals = list(dict.fromkeys(head for head in heads if head)) if all(heads) else []
    found: dict[str, list[Name]] = {plural: [] for plural in plurals}
    name_words = words[1:] if plurals else words
    for word in name_words:
        prefix, slash, name = word.partition("/")
        own_plural = plural_of(prefix, spellings) if slash else None
        own_plural = None if plurals and own_plural not in spellings else own_plural  # a group's name has a kind in it
        if not (own_plural or plurals or usual):
            kind = next((part for part in prefix.split(",") if not plural_of(part, spellings)), prefix)
            raise CommandError(f"cannot list {kind!r}: use {', '.join(spellings)}{suggestion(kind, spellings, 0.7)}", 2)
        namespace, _, name = (name if own_plural else word).rpartition("/")
        if not name:
            raise CommandError(f"{word!r} lacks a name", 2)
        word_plurals = [own_plural] if own_plural else (plurals or [usual or ""])
        for plural in word_plurals:
            found.setdefault(plural, []).append(Name(namespace or None, name))
    named = any(found.values())
    return {plural: names for plural, names in found.items() if names or not named}
