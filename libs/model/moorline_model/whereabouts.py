"""Reads the `ipam` section of a CNI config whose type is `whereabouts`."""

from typing import Any, NamedTuple

from moorline_model.addresses import AddressSet, Cidr, parse_address, parse_cidr
from moorline_model.codec import Json
from moorline_model.problems import FieldError, at, suggestion
from moorline_model.subnets import excluded, inside, narrowed, usable_span

_RANGE_KEYS = {"range", "range_start", "range_end", "exclude"}
_KEYS = {*_RANGE_KEYS, "type", "ipRanges", "gateway", "routes", "dns", "addresses", "network_name"}
OPERATIONAL_KEYS = {
    *("log_file", "log_level", "kubernetes", "configuration_path", "reconciler_cron_expression", "sleep_for_race"),
    *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period"),
    *("node_slice_size", "enable_overlapping_ranges", "datastore"),
    *("etcd_host", "etcd_username", "etcd_password", "etcd_key_file", "etcd_cert_file", "etcd_ca_cert_file"),
}
"""Keys that tune whereabouts itself. They are accepted and have no effect."""


class Range(NamedTuple):
    """One entry, which asks for one address."""

    cidr: Cidr
    allowed: AddressSet


class StaticAddress(NamedTuple):
    address: int
    prefix: int
    gateway: int | None


class Ipam(NamedTuple):
    ranges: tuple[Range, ...]
    network: str
    gateway: int | None
    static: tuple[StaticAddress, ...]
    ignored: tuple[str, ...]


def parse(section: Json) -> Ipam:
    _refuse_unknown(section, _KEYS | OPERATIONAL_KEYS)
    ranges = [_range(section)] if "range" in section else []
    if not ranges and (stray := sorted(_RANGE_KEYS & section.keys())):
        raise FieldError((stray[0],), "applies only to a `range` beside it; put it in the ipRanges entry")
    for index, entry in enumerate(typed(section, "ipRanges", list) or []):
        with at("ipRanges", index):
            _refuse_unknown(entry, _RANGE_KEYS)
            ranges.append(_range(entry))
    static = []
    for index, entry in enumerate(typed(section, "addresses", list) or []):
        with at("addresses", index):
            _refuse_unknown(entry, {"address", "gateway"})
            text = typed(entry, "address", str) or ""
            with at("address"):
                prefix = parse_cidr(text).prefix
            static.append(StaticAddress(parse_address(text.partition("/")[0]), prefix, _gateway(entry)))
    for index, route in enumerate(typed(section, "routes", list) or []):
        with at("routes", index):
            _refuse_unknown(route, {"dst", "gw", "mtu", "advmss", "priority", "table", "scope"})
            destination, via = typed(route, "dst", str), typed(route, "gw", str)
            with at("dst"):
                parse_cidr(destination or "")
            with at("gw"):
                parse_address(via or "::")
    with at("dns"):
        _refuse_unknown(section.get("dns") or {}, {"nameservers", "domain", "search", "options"})
    network = typed(section, "network_name", str) or ""
    ignored = tuple(sorted(OPERATIONAL_KEYS & section.keys()))
    return Ipam(tuple(ranges), network, _gateway(section), tuple(static), ignored)


def typed(section: Json, key: str, kind: type) -> Any:
    """The value under `key`, or None."""
    value = section.get(key)
    if value is not None and type(value) is not kind:
        expected = {str: "text", list: "a list", dict: "a mapping", int: "a whole number", bool: "true or false"}[kind]
        raise FieldError((key,), f"expected {expected}, got {value!r}")
    return value


def _refuse_unknown(section: object, known: set[str]) -> None:
    if not isinstance(section, dict):
        raise ValueError(f"expected a mapping, got {section!r}")
    for key in section:
        if key not in known:
            raise FieldError((key,), f"not a whereabouts key{suggestion(key, known)}")


def _gateway(section: Json) -> int | None:
    text = typed(section, "gateway", str)
    with at("gateway"):
        return parse_address(text) if text else None


def _range(entry: Json) -> Range:
    text, start, end = (typed(entry, key, str) for key in ("range", "range_start", "range_end"))
    fields = ("range_start", "range_end")
    with at("range"):
        if not text:
            raise ValueError("is required")
        first, dash, block = text.rpartition("-")
        cidr = parse_cidr(block)
        usable_span(cidr)
        if dash:
            start, end, fields = first, block.partition("/")[0], ("range", "range")
            inside(cidr, start)
    blocks = [str(block) for block in typed(entry, "exclude", list) or []]
    return Range(cidr, narrowed(cidr, start, end, fields) - excluded(blocks))
