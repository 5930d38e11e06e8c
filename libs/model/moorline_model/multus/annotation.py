"""Parses a pod's `k8s.v1.cni.cncf.io/networks` annotation."""

import re
from collections import Counter
from typing import NamedTuple

from moorline_model.codec import Json, digest
from moorline_model.field_errors import at
from moorline_model.k8s.meta import Key
from moorline_model.multus import go_config
from moorline_model.nested import dig, mappings
from moorline_model.network.addresses import parse_address, parse_cidr
from moorline_model.network.cni import DEFAULT_ROUTE
from moorline_model.network.config_rules import LINK_NAME
from moorline_model.network.segments import parse_mac
from moorline_model.network.whereabouts import typed

IPAM_CLAIM = "ipam-claim-reference"
_SETTINGS = {
    IPAM_CLAIM: str,
    "ips": list,
    "mac": str,
    "cni-args": dict,
    DEFAULT_ROUTE: list,
    "bandwidth": dict,
    "portMappings": list,
    "infiniband-guid": str,
    "deviceID": str,
}
_NAMES = ("name", "namespace", "interface", "interfaceRequest")
_SHORT_FORM = re.compile(
    r"(?:(?P<namespace>[^/@\s]*+)\s*+/)?\s*+(?P<name>[^/@\s]++)\s*+(?:@\s*+(?P<interface>[^/@\s]*+))?"
)


class Selection(NamedTuple):
    """One item of the annotation, which asks for one interface."""

    definition: Key
    interface: str
    settings: Json
    """What the item sets besides, such as `ips`, under the keys that Multus knows."""

    @property
    def label(self) -> str:
        return "/".join(self.definition)


def selections_in(text: str, namespace: str, note: go_config.Note = go_config.ignore) -> list[Selection]:
    """Parses the annotation of a pod in that namespace. Raises FieldError or ValueError where Multus would fail.

    An interface without a name is numbered by its position, counting those that have names.
    """
    entries = _json_entries(text, note) if set(text) & set('[{"') else _short_entries(text)
    selections = []
    for position, entry in enumerate(entries, start=1):
        name, home, interface, older_interface = (typed(entry, key, str) for key in _NAMES)
        settings = {key: entry[key] for key, kind in _SETTINGS.items() if typed(entry, key, kind) not in (None, "")}
        _check_values(settings)
        interface = interface or older_interface or f"net{position}"
        if not LINK_NAME.fullmatch(interface):
            raise ValueError(f"{interface!r} is not an interface name: use up to 15 characters, and no space, / or :")
        selections.append(Selection((home or namespace, name), interface, settings))
    gateways = (str(gateway) for selection in selections for gateway in selection.settings.get(DEFAULT_ROUTE, ()))
    if max(Counter(":" in gateway for gateway in gateways).values(), default=0) > 1:
        raise ValueError(f"{DEFAULT_ROUTE} may name one gateway of each IP family, over all items")
    return selections


def _short_entries(text: str) -> list[Json]:
    matches = [_SHORT_FORM.fullmatch(part.strip()) for part in text.split(",") if text.strip()]
    if not all(matches):
        raise ValueError(f"{text!r} is not a list of [NAMESPACE/]NAME[@INTERFACE]")
    return [match.groupdict() for match in matches if match]


def _json_entries(text: str, note: go_config.Note) -> list[Json]:
    entries = go_config.loads(text, note)
    known = {*_NAMES, *_SETTINGS}
    for _, entry in mappings(entries):
        go_config.fold_case(entry, known, (), lambda path, text: note((), f"{path[0]!r} is {text}"))
        for key in sorted(entry.keys() - known):
            note((), f"Multus ignores the key {key!r}")
    try:
        digest(entries)  # half a surrogate pair is no text
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None
    if not isinstance(entries, list) or not all(isinstance(dig(entry, "name"), str) for entry in entries):
        raise ValueError("expected a JSON list of objects, each with a name")
    return entries


def _check_values(settings: Json) -> None:
    with at("ips"):
        for address in map(str, settings.get("ips", ())):
            parse_cidr(address) if "/" in address else parse_address(address)
    with at(DEFAULT_ROUTE):
        for gateway in settings.get(DEFAULT_ROUTE, ()):
            parse_address(str(gateway))
    if "mac" in settings:
        with at("mac"):
            parse_mac(settings["mac"])
