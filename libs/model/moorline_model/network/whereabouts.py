"""Reads the `ipam` section of a CNI config whose type is `whereabouts`."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from moorline_model.codec import Json
from moorline_model.field_errors import Faults, FieldError, FieldPath, Unsupported
from moorline_model.network.addresses import AddressSet, Cidr, format_address, parse_address, parse_cidr
from moorline_model.network.subnets import excluded, inside, narrowed, usable_span

T = TypeVar("T")
MAX_ADDRESSES = 16
"""The limit on one interface's addresses. A claim's status can show no more."""
RANGE_KEYS = {"range", "range_start", "range_end", "exclude"}
STATIC_KEYS = {"type", "addresses", "routes", "dns", "network_name"}
KEYS = {*RANGE_KEYS, *STATIC_KEYS, "ipRanges", "gateway"}
ADDRESS_KEYS = {"address", "gateway"}
ROUTE_KEYS = {"dst", "gw", "mtu", "advmss", "priority", "table", "scope"}
DNS_KEYS = {"nameservers", "domain", "search", "options"}
OPERATIONAL_KEYS = {
    *("log_file", "log_level", "kubernetes", "configuration_path", "reconciler_cron_expression", "sleep_for_race"),
    *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period"),
    *("node_slice_size", "enable_overlapping_ranges", "datastore"),
    *("etcd_host", "etcd_username", "etcd_password", "etcd_key_file", "etcd_cert_file", "etcd_ca_cert_file"),
}
"""Keys that tune whereabouts itself. They are accepted and have no effect."""


class Range(NamedTuple):
    """One range of the section, which asks for one address."""

    cidr: Cidr
    allowed: AddressSet


class StaticAddress(NamedTuple):
    address: int
    prefix: int
    gateway: int | None

    @property
    def cidr(self) -> Cidr:
        return parse_cidr(f"{format_address(self.address)}/{self.prefix}")


class Ipam(NamedTuple):
    """A parsed `ipam` section."""

    ranges: tuple[Range, ...]
    network: str
    gateway: int | None
    static: tuple[StaticAddress, ...]
    ignored: tuple[str, ...]
    next_hops: tuple[int, ...] = ()
    """The gateways that its routes name."""
    any_network: bool = False
    """It names no network and is not expected to, so its addresses belong to the network whose Subnet has them."""

    @property
    def blocks(self) -> list[Cidr]:
        """Returns the CIDR of each range and of each static address."""
        return [entry.cidr for entry in self.ranges] + [static.cidr for static in self.static]

    @property
    def known_network(self) -> str | None:
        """Returns the network, or None if the config alone does not say which."""
        return None if self.any_network else self.network


def parse(section: Json) -> Ipam:
    with Faults() as faults:
        _refuse_unknown(faults, section, KEYS | OPERATIONAL_KEYS)
        count = sum(len(section[key]) for key in ("ipRanges", "addresses") if isinstance(section.get(key), list))
        if "range" in section:
            count += 1
        if count > MAX_ADDRESSES:
            raise Unsupported((), f"it asks for {count} addresses, and an interface can have {MAX_ADDRESSES}")
        ranges = []
        if "range" in section:
            with faults.at():
                ranges.append(_range({key: section[key] for key in RANGE_KEYS & section.keys()}))
        elif not any(error.problem.endswith("'range'?") for error in faults.found):
            for key in sorted(RANGE_KEYS & section.keys()):
                faults.add((key,), "applies only to a `range` beside it; put it in the ipRanges entry")
        ranges += _entries(faults, section, "ipRanges", _range)
        static = _entries(faults, section, "addresses", _static)
        next_hops = tuple(hop for hop in _entries(faults, section, "routes", _next_hop) if hop is not None)
        with faults.at("dns"), Faults() as dns_faults:
            _refuse_unknown(dns_faults, section.get("dns") or {}, DNS_KEYS)
        with faults.at():
            network = typed(section, "network_name", str) or ""
        gateway = _address(faults, section, "gateway")
    ignored = tuple(sorted(OPERATIONAL_KEYS & section.keys()))
    return Ipam(
        ranges=tuple(ranges),
        network=network,
        gateway=gateway,
        static=tuple(static),
        ignored=ignored,
        next_hops=next_hops,
    )


def range_paths(section: Json) -> list[FieldPath]:
    """Returns the path of each range in a valid section, in the order of `Ipam.ranges`."""
    paths: list[FieldPath] = [("ipRanges", index, "range") for index in range(len(section.get("ipRanges") or ()))]
    return [("range",), *paths] if "range" in section else paths


def typed(section: Json, key: str, kind: type) -> Any:
    """Returns the value under `key`, or None. Raises FieldError if it is not of type `kind`."""
    value = section.get(key)
    if value is not None and type(value) is not kind:
        expected = {str: "text", list: "a list", dict: "a mapping", int: "a whole number", bool: "true or false"}[kind]
        raise FieldError((key,), f"expected {expected}, got {value!r}")
    return value


def _refuse_unknown(faults: Faults, section: object, known: set[str]) -> None:
    if not isinstance(section, dict):
        raise ValueError(f"expected a mapping, got {section!r}")
    faults.unknown(section, known, "not a whereabouts key")


def _value(faults: Faults, section: Json, key: str, kind: type) -> Any:
    try:
        return typed(section, key, kind)
    except FieldError as error:
        faults.found.append(error)
        return None


def _entries(faults: Faults, section: Json, key: str, read: Callable[[Json], T]) -> list[T]:
    entries = []
    for index, entry in enumerate(_value(faults, section, key, list) or []):
        with faults.at(key, index):
            entries.append(read(entry))
    return entries


def _address(faults: Faults, section: Json, key: str) -> int | None:
    if text := _value(faults, section, key, str):
        with faults.at(key):
            return parse_address(text)
    return None


def _static(entry: Json) -> StaticAddress:
    with Faults() as faults:
        _refuse_unknown(faults, entry, ADDRESS_KEYS)
        gateway = _address(faults, entry, "gateway")
        text = typed(entry, "address", str) or ""
        with faults.at("address"):
            prefix = parse_cidr(text).prefix
    return StaticAddress(parse_address(text.partition("/")[0]), prefix, gateway)


def _next_hop(route: Json) -> int | None:
    with Faults() as faults:
        _refuse_unknown(faults, route, ROUTE_KEYS)
        next_hop = _address(faults, route, "gw")
        destination = typed(route, "dst", str)
        with faults.at("dst"):
            parse_cidr(destination or "")
    return next_hop


def _range(entry: Json) -> Range:
    cidr = None
    fields = ("range_start", "range_end")
    with Faults() as faults:
        _refuse_unknown(faults, entry, RANGE_KEYS)
        misspelt = bool(faults.found)
        text, start, end = (_value(faults, entry, key, str) for key in ("range", *fields))
        if text:
            with faults.at("range"):
                first, dash, block = text.rpartition("-")
                usable_span(parse_cidr(block))
                cidr = parse_cidr(block)
                if dash:
                    inside(cidr, first)
                    start = first
                    end = block.partition("/")[0]
                    fields = ("range", "range")
        elif entry.get("range") in (None, "") and not misspelt:
            faults.add(("range",), "is required")
        with faults.at():
            allowed = narrowed(cidr, start, end, fields)
        with faults.at():
            withheld = excluded(str(block) for block in typed(entry, "exclude", list) or [])
    assert cidr
    return Range(cidr, allowed - withheld)
