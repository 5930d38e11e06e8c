"""Rewrites a NetworkAttachmentDefinition's config to say what the CNI plugins, which are Go programs, read in it.

Go matches keys in any case, takes the last of two that match, and skips the ones that it does not know.
"""

import contextlib
import json
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

from moorline_model.codec import Json
from moorline_model.field_errors import FieldPath, nearest, suggestion
from moorline_model.nested import mappings
from moorline_model.network import cni, whereabouts
from moorline_model.network.addresses import parse_address, parse_cidr
from moorline_model.network.subnets import usable_span

Note = Callable[[FieldPath, str], None]
_PLUGIN_KEYS = {"type", "plugins", "ipam", "master", "device", "bridge", "mode", "vlan", "vlanId", "mtu", "mac"}
_HOST_LOCAL_KEYS = {"subnet": "range", "ranges": "ipRanges", "rangeStart": "range_start", "rangeEnd": "range_end"}
"""What whereabouts calls the keys that people bring along from the host-local IPAM."""


def ignore(_path: FieldPath, _text: str) -> None:
    """Is the Note of a caller who has nobody to tell."""


def loads(text: str, note: Note) -> Any:
    """Parses JSON in which a key may be repeated."""

    def last_wins(pairs: list[tuple[str, Any]]) -> Json:
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                note((), f"the key {key!r} is repeated, and the last one counts")
        return dict(pairs)

    try:
        return json.loads(text, object_pairs_hook=last_wins)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not JSON: {error}") from None


def fold_case(section: Json, known: Collection[str], path: FieldPath, note: Note) -> None:
    """Respells each known key as its documentation does, in place."""
    spellings = {key.casefold(): key for key in known}
    written = list(section.items())
    section.clear()
    for key, value in written:
        meant = spellings.get(key.casefold(), key)
        if meant != key:
            note((*path, key), f"read as {meant!r}")
        if value is not None or meant not in known:
            section[meant] = value


class GoConfigReader:
    """Changes one config in place, and notes each change."""

    def __init__(self, config: Json, note: Note) -> None:
        self._note = note
        self.unusable: list[FieldPath] = []
        """Stray keys that are left in, because without the key that was meant the plugin gives no network."""
        fold_case(config, _PLUGIN_KEYS, (), note)
        for index, plugin in mappings(config.get("plugins")):
            fold_case(plugin, _PLUGIN_KEYS, ("plugins", index), note)
        if isinstance(config.get("plugins") or [], list):
            self._plugin(cni.plugins_of(config)[0], ("plugins", 0) if config.get("plugins") else ())

    def _plugin(self, plugin: Json, path: FieldPath) -> None:
        kind = str(plugin.get("type"))
        for key, meant in cni.misspelt_keys(plugin) if kind in cni.PARENT_KEYS else ():
            if meant == "vlanId" and meant not in plugin:
                self.unusable.append((*path, key))
            else:
                self._drop(plugin, key, path, f"the {kind} plugin ignores this key; did you mean {meant!r}?")
        if kind == "vlan" and plugin.get("vlanId") == 0:  # the plugin takes it for priority tagging, on no VLAN
            self.unusable.append((*path, "vlanId"))
        if isinstance(ipam := plugin.get("ipam"), dict):
            self._ipam(ipam, (*path, "ipam"))

    def _ipam(self, ipam: Json, path: FieldPath) -> None:
        fold_case(ipam, whereabouts.KEYS | whereabouts.OPERATIONAL_KEYS, path, self._note)
        ipam_type = ipam.get("type")
        if ipam_type == "static":
            self._keep_known(ipam, whereabouts.STATIC_KEYS, path, "the static IPAM")
        elif ipam_type == "whereabouts":
            self._ranges(ipam, path)
        else:
            if not ipam_type:
                self._without_type(ipam, path)
            return
        for key, known in (("addresses", whereabouts.ADDRESS_KEYS), ("routes", whereabouts.ROUTE_KEYS)):
            for index, entry in mappings(ipam.get(key)):
                self._keep_known(entry, known, (*path, key, index), ipam_type)
        if isinstance(ipam.get("dns"), dict):
            self._keep_known(ipam["dns"], whereabouts.DNS_KEYS, (*path, "dns"), ipam_type)

    def _without_type(self, ipam: Json, path: FieldPath) -> None:
        """Handles a section with no `type`, which gives no address. That cannot be meant if it has an IPAM's keys."""
        if ipam.keys() & {*whereabouts.KEYS, *_HOST_LOCAL_KEYS} - {"type"}:
            self.unusable.append((*path, "type"))
            return
        for key in list(ipam):
            self._drop(ipam, key, path, "without a `type`, the plugin ignores this section")

    def _ranges(self, ipam: Json, path: FieldPath) -> None:
        if ipam.get("range") == "":
            del ipam["range"]
        if not any(ipam.get(key) for key in ("range", "ipRanges", "addresses")):
            meant = {key: _HOST_LOCAL_KEYS.get(key) or nearest(key, whereabouts.KEYS) for key in ipam}
            strays = [key for key in ipam if key != meant[key] and meant[key] in ("range", "ipRanges")]
            if strays:
                self.unusable += [(*path, key) for key in strays]
                return
        self._keep_known(ipam, whereabouts.KEYS | whereabouts.OPERATIONAL_KEYS, path, "whereabouts")
        if "range" not in ipam:
            for key in sorted(whereabouts.RANGE_KEYS & ipam.keys()):
                self._drop(ipam, key, path, "whereabouts ignores it without a `range` beside it")
        self._bounds(ipam, path)
        for index, entry in mappings(ipam.get("ipRanges")):
            entry_path = (*path, "ipRanges", index)
            fold_case(entry, {*whereabouts.RANGE_KEYS, "gateway"}, entry_path, self._note)
            if not entry.get("range"):
                continue
            with contextlib.suppress(KeyError, ValueError, TypeError):
                parse_address(entry["gateway"])
                entry["exclude"] = [*entry.get("exclude", ()), entry["gateway"]]
                self._drop(
                    entry, "gateway", entry_path, "whereabouts ignores it here; Moorline only withholds the address"
                )
            self._keep_known(entry, whereabouts.RANGE_KEYS, entry_path, "whereabouts")
            self._bounds(entry, entry_path)

    def _bounds(self, entry: Json, path: FieldPath) -> None:
        """Drops a start or end that whereabouts skips. What is no address at all is left for the parser to refuse."""
        text = entry.get("range")
        if not isinstance(text, str) or "-" in text:
            return
        with contextlib.suppress(ValueError):
            cidr = parse_cidr(text)
            first = usable_span(cidr)[0]
            for key in ("range_start", "range_end"):
                if not (bound := entry.get(key)):
                    continue
                address = parse_address(str(bound))
                if not cidr.covers(address):
                    self._drop(entry, key, path, f"whereabouts ignores it, since {bound} is outside {cidr}")
                elif key == "range_end" and address < first:
                    self._drop(entry, key, path, f"whereabouts ignores it, since {bound} is below the start")
                else:
                    first = max(first, address)

    def _keep_known(self, section: Json, known: set[str], path: FieldPath, plugin_name: str) -> None:
        fold_case(section, known, path, self._note)
        for key in [key for key in section if key not in known]:
            meant = _HOST_LOCAL_KEYS.get(key)
            hint = f"; did you mean {meant!r}?" if meant in known else suggestion(key, known)
            self._drop(section, key, path, f"{plugin_name} ignores this key{hint}")

    def _drop(self, section: Json, key: str, path: FieldPath, reason: str) -> None:
        del section[key]
        self._note((*path, key), reason)
