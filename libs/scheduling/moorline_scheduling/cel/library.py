"""The functions that Kubernetes adds to CEL: quantity, semver, ip, cidr, url, lists and regex.

The runtime has no user-defined types. A quantity, version or URL is therefore a one-entry map, which makes `==`
compare by value and `<` an error, as upstream. An IP or CIDR is its canonical text as bytes, so `string()` works.
"""

import functools
import ipaddress
import itertools
import re
import urllib.parse
from collections.abc import Callable
from typing import Any

import re2
from cel_expr_python import cel

from moorline_model.k8s import quantity

_SEMVER = re.compile(
    r"(0|[1-9]\d*)\.(0|[1-9]\d*)\.(0|[1-9]\d*)(?:-([0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*))?(?:\+[0-9A-Za-z.-]+)?", re.ASCII
)
_Boxed = dict[str, str]
_Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def box_quantity(nanos: int) -> _Boxed:
    return {"<quantity>": str(nanos)}


def box_semver(text: str, normalize: bool = False) -> _Boxed:
    if normalize:
        core, tail = re.fullmatch(r"v?([^-+]*)(.*)", text, re.DOTALL).groups()  # type: ignore[union-attr]
        parts = [str(int(part)) for part in core.split(".")]
        parts += ["0"] * (3 - len(parts))
        text = ".".join(parts) + tail
    if not _SEMVER.fullmatch(text):
        raise ValueError(f"{text!r} is not a semantic version")
    return {"<semver>": text.partition("+")[0]}


def _unbox(value: _Boxed, kind: str) -> str:
    if f"<{kind}>" not in value:
        raise ValueError(f"expected a {kind}")
    return value[f"<{kind}>"]


def _nanos(value: _Boxed | int) -> int:
    return value * quantity.NANO if isinstance(value, int) else int(_unbox(value, "quantity"))


def _precedence(value: _Boxed) -> tuple[Any, ...]:
    """Returns a key that orders versions as semver does: major, minor, patch, then pre-release labels."""
    core, _, tail = _unbox(value, "semver").partition("-")
    labels = [(0, int(part), "") if part.isdigit() else (1, 0, part) for part in tail.split(".") if part]
    return (*map(int, core.split(".")), not labels, labels)


def _compare(left: _Boxed, right: _Boxed) -> int:
    a, b = (_precedence(left), _precedence(right)) if "<semver>" in left else ((_nanos(left),), (_nanos(right),))
    return (a > b) - (a < b)


def _is_integer(value: _Boxed) -> bool:
    return _nanos(value) % quantity.NANO == 0


def _as_integer(value: _Boxed) -> int:
    if not _is_integer(value):
        raise ValueError("cannot convert value to integer")
    return _nanos(value) // quantity.NANO


def _ip(value: str | bytes) -> _Address:
    text = value.decode() if isinstance(value, bytes) else value
    address = ipaddress.ip_address(text)
    if "%" in text or getattr(address, "ipv4_mapped", None):
        raise ValueError(f"{text!r} is not a plain IPv4 or IPv6 address")
    return address


def _cidr(value: str | bytes) -> ipaddress.IPv4Interface | ipaddress.IPv6Interface:
    text = value.decode() if isinstance(value, bytes) else value
    host, _, length = text.partition("/")
    if not re.fullmatch(r"0|[1-9]\d*", length):
        raise ValueError(f"{text!r} is not a CIDR")
    return ipaddress.ip_interface(f"{_ip(host)}/{length}")


def _contains_cidr(outer: bytes, inner: str | bytes) -> bool:
    a, b = _cidr(outer).network, _cidr(inner).network
    return a.prefixlen <= b.prefixlen and b.network_address in a


def _link_local_multicast(value: bytes) -> bool:
    packed = _ip(value).packed
    return packed[:3] == b"\xe0\0\0" if len(packed) == 4 else packed[0] == 0xFF and packed[1] & 0x0F == 2


def _global_unicast(value: bytes) -> bool:
    a = _ip(value)
    return not (a.is_unspecified or a.is_loopback or a.is_multicast or a.is_link_local or a.packed == b"\xff" * 4)


def _box_url(text: str) -> _Boxed:
    if not (urllib.parse.urlsplit(text).scheme or text.startswith("/")):
        raise ValueError(f"{text!r} is not an absolute URL or path")
    return {"<url>": text}


def _url(value: _Boxed) -> urllib.parse.SplitResult:
    return urllib.parse.urlsplit(_unbox(value, "url"))


def _succeeds(parser: Callable[..., object]) -> Callable[..., bool]:
    def check(*arguments: object) -> bool:
        try:
            parser(*arguments)
        except ValueError:
            return False
        return True

    return check


def _find_all(text: str, pattern: str, limit: int = -1) -> list[str]:
    return [found.group() for found in itertools.islice(re2.finditer(pattern, text), limit if limit >= 0 else None)]


def _position(within: str | list[Any], wanted: Any, offset: int | None = None, *, last: bool = False) -> int:
    if isinstance(within, list):
        positions = [position for position, item in enumerate(within) if item == wanted]
        return positions[-1 if last else 0] if positions else -1
    if offset is None:
        return within.rfind(wanted) if last else within.find(wanted)
    if offset < 0:
        raise ValueError(f"index out of range: {offset}")
    return within.rfind(wanted, 0, offset + len(wanted)) if last else within.find(wanted, offset)


def _includes(attribute: object, wanted: object) -> bool:
    values = attribute if isinstance(attribute, list) else [attribute]
    return any(type(value) is type(wanted) and value == wanted for value in values)


_last_position = functools.partial(_position, last=True)

RENAMED = {"indexOf": "firstPositionOf", "lastIndexOf": "lastPositionOf"}
"""The runtime has these for strings and allows no further overloads, so calls are redirected to ours."""

# Each key is `name(parameters) result`; a leading dot makes the first parameter the receiver, and `a|b` is either type.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "quantity(str) box": lambda text: box_quantity(quantity.parse(text).nanos),
    "isQuantity(str) bool": _succeeds(quantity.parse),
    "sign(box) int": lambda value: _compare(value, box_quantity(0)),
    ".add(box,box|int) box": lambda a, b: box_quantity(_nanos(a) + _nanos(b)),
    ".sub(box,box|int) box": lambda a, b: box_quantity(_nanos(a) - _nanos(b)),
    ".isInteger(box) bool": _is_integer,
    ".asInteger(box) int": _as_integer,
    ".asApproximateFloat(box) double": lambda value: _nanos(value) / quantity.NANO,
    ".compareTo(box,box) int": _compare,
    ".isGreaterThan(box,box) bool": lambda a, b: _compare(a, b) > 0,
    ".isLessThan(box,box) bool": lambda a, b: _compare(a, b) < 0,
    "semver(str) box": box_semver,
    "semver(str,bool) box": box_semver,
    "isSemver(str) bool": _succeeds(box_semver),
    "isSemver(str,bool) bool": _succeeds(box_semver),
    ".major(box) int": lambda value: _precedence(value)[0],
    ".minor(box) int": lambda value: _precedence(value)[1],
    ".patch(box) int": lambda value: _precedence(value)[2],
    "ip(str) bytes": lambda text: str(_ip(text)).encode(),
    "isIP(str) bool": _succeeds(_ip),
    "ip.isCanonical(str) bool": lambda text: str(_ip(text)) == text,
    ".family(bytes) int": lambda value: _ip(value).version,
    ".isUnspecified(bytes) bool": lambda value: _ip(value).is_unspecified,
    ".isLoopback(bytes) bool": lambda value: _ip(value).is_loopback,
    ".isLinkLocalMulticast(bytes) bool": _link_local_multicast,
    ".isLinkLocalUnicast(bytes) bool": lambda value: _ip(value).is_link_local,
    ".isGlobalUnicast(bytes) bool": _global_unicast,
    "cidr(str) bytes": lambda text: str(_cidr(text)).encode(),
    "isCIDR(str) bool": _succeeds(_cidr),
    ".containsIP(bytes,bytes|str) bool": lambda block, address: _ip(address) in _cidr(block).network,
    ".containsCIDR(bytes,bytes|str) bool": _contains_cidr,
    ".ip(bytes) bytes": lambda block: str(_cidr(block).ip).encode(),
    ".masked(bytes) bytes": lambda block: str(_cidr(block).network).encode(),
    ".prefixLength(bytes) int": lambda block: _cidr(block).network.prefixlen,
    "url(str) box": _box_url,
    "isURL(str) bool": _succeeds(_box_url),
    ".getScheme(box) str": lambda value: _url(value).scheme,
    ".getHost(box) str": lambda value: _url(value).netloc.rpartition("@")[2],
    ".getHostname(box) str": lambda value: _url(value).hostname or "",
    ".getPort(box) str": lambda value: str(_url(value).port or ""),
    ".getEscapedPath(box) str": lambda value: urllib.parse.quote(_url(value).path, safe="/%$&+,:;=@"),
    ".getQuery(box) dyn": lambda value: urllib.parse.parse_qs(_url(value).query, keep_blank_values=True),
    ".includes(list|str|int|bool|box,str|int|bool|box) bool": _includes,
    ".isSorted(list) bool": lambda items: items == sorted(items),
    ".sum(list) dyn": sum,
    ".min(list) dyn": min,
    ".max(list) dyn": max,
    ".firstPositionOf(list,str|int|bool|double|bytes|box) int": _position,
    ".firstPositionOf(str,str) int": _position,
    ".firstPositionOf(str,str,int) int": _position,
    ".lastPositionOf(list,str|int|bool|double|bytes|box) int": _last_position,
    ".lastPositionOf(str,str) int": _last_position,
    ".lastPositionOf(str,str,int) int": _last_position,
    ".find(str,str) str": lambda text, pattern: "".join(_find_all(text, pattern, 1)),
    ".findAll(str,str) list": _find_all,
    ".findAll(str,str,int) list": _find_all,
}


def _with_bytes(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a function so that it gets `bytes` where the runtime passes a `bytearray`."""
    return lambda *arguments: function(*(bytes(a) if isinstance(a, bytearray) else a for a in arguments))


def declarations() -> list[cel.FunctionDecl]:
    t = cel.Type
    types = {"str": t.STRING, "int": t.INT, "bool": t.BOOL, "double": t.DOUBLE, "bytes": t.BYTES, "dyn": t.DYN}
    types |= {"box": t.Map(t.STRING, t.DYN), "list": t.List(t.DYN)}
    overloads: dict[str, list[cel.Overload]] = {}
    for signature, function in _FUNCTIONS.items():
        name, *parameters, result = re.split(r"[(,) ]+", signature)
        for choice in itertools.product(*(parameter.split("|") for parameter in parameters)):
            parameter_types = [types[parameter] for parameter in choice]
            overload = cel.Overload(
                f"{name}{choice}", types[result], parameter_types, name[0] == ".", _with_bytes(function)
            )
            overloads.setdefault(name.lstrip("."), []).append(overload)
    return [cel.FunctionDecl(name, variants) for name, variants in overloads.items()]
