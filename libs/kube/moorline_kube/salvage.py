"""Saves what can be saved of an object that cannot be decoded, so that what it holds does not look free.

The result carries the cause in the annotation `names.UNREADABLE`.
"""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from moorline_model import kinds, names
from moorline_model.codec import decode
from moorline_model.k8s.claims import (
    AllocatedDevices,
    Allocation,
    ClaimSpec,
    ClaimState,
    Config,
    Consumer,
    DeviceStatus,
    Result,
    TemplateSpec,
)
from moorline_model.k8s.meta import Condition, Object, ObjectMeta
from moorline_model.k8s.nodes import NodeSelector
from moorline_model.k8s.pods import ClaimStatus, Container, PodClaim, PodSpec, PodStatus
from moorline_model.k8s.slices import Pool, SliceSpec
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
V = TypeVar("V")
UNDECODABLE = (msgspec.DecodeError, RecursionError, UnicodeError)
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[\[\]{}]|[^"\[\]{}]++')
_SURROGATE = re.compile(rb"(\\ud[89ab]..\\ud[c-f]..|\\[^u])|\\ud[89a-f]..", re.IGNORECASE)
_MOST_LEVELS = 200
_OUT_OF_RANGE = b"1e999"
log = logging.getLogger(__name__)


def parsable(data: bytes) -> bytes:
    """Repairs JSON that Go takes and msgspec does not, so that it can be split into its objects.

    Half a surrogate pair and a byte that is no UTF-8 are replaced, as Go replaces them. A value that is nested too deep
    becomes a number that cannot be decoded, so that its own object alone fails.
    """
    kept, depth = [], 0
    for token in _TOKEN.findall(data.decode(errors="replace").encode()):
        depth += token in (b"[", b"{")
        if depth <= _MOST_LEVELS:
            kept.append(_SURROGATE.sub(lambda found: found[1] or rb"\ufffd", token))
        depth -= token in (b"]", b"}")
        if depth == _MOST_LEVELS and token in (b"]", b"}"):
            kept.append(_OUT_OF_RANGE)
    return b"".join(kept)


def decode_object(kind: Kind[T], data: bytes | Raw) -> T | None:
    """Decodes the object, or what is left of it. Returns None for a broken one that the engine does not read."""
    try:
        return decode(data, kind.type)
    except UNDECODABLE as error:
        problem = str(error)
    whole = Raw(parsable(bytes(data)))
    if value := _field(whole, kind.type):
        return value
    metadata = _field(whole, ObjectMeta, "metadata") or ObjectMeta()
    log.error("cannot read %s %s/%s: %s", kind.name, metadata.namespace, metadata.name, problem)
    if kind not in kinds.PLACEMENT_INPUTS:
        return None
    metadata = replace(metadata, annotations=metadata.annotations | {names.UNREADABLE: problem})
    return kind.type(metadata, **_remains(kind, whole))


def _remains(kind: Kind[Any], whole: Raw) -> dict[str, Any]:
    if kind is kinds.POD:
        spec = PodSpec(
            containers=(Container("unreadable"),),
            node_name=_field(whole, str, "spec", "nodeName") or "",
            scheduler_name=_field(whole, str, "spec", "schedulerName") or "",
            resource_claims=tuple(_items(whole, PodClaim, "spec", "resourceClaims")),
        )
        status = PodStatus(
            phase=_field(whole, str, "status", "phase") or "Pending",
            conditions=tuple(_items(whole, Condition, "status", "conditions")),
            resource_claim_statuses=tuple(_items(whole, ClaimStatus, "status", "resourceClaimStatuses")),
        )
        return {"spec": spec, "status": status}
    if kind is kinds.CLAIM:
        return {"status": _field(whole, ClaimState, "status") or _claim_status(whole)}
    if kind is kinds.SLICE:  # its pool is incomplete from now on
        pool = _field(whole, Pool, "spec", "pool") or Pool("")
        driver = _field(whole, str, "spec", "driver") or ""
        return {"spec": SliceSpec(driver, replace(pool, resource_slice_count=0))}
    return {"spec": TemplateSpec(ClaimSpec())} if kind is kinds.TEMPLATE else {}


class _Device(msgspec.Struct):
    request: str
    driver: str
    pool: str
    device: str


def _claim_status(whole: Raw) -> ClaimState:
    """Salvages a claim's status. Each of its devices counts as taken whole."""
    if _field(whole, Raw, "status", "allocation") is None:
        return ClaimState()
    devices = _field(whole, list[_Device], "status", "allocation", "devices", "results") or ()
    results = tuple(Result(each.request, each.driver, each.pool, each.device) for each in devices)
    configs = tuple(_items(whole, Config, "status", "allocation", "devices", "config"))
    reach = _field(whole, NodeSelector, "status", "allocation", "nodeSelector")
    consumers = tuple(_items(whole, Consumer, "status", "reservedFor"))
    statuses = tuple(_items(whole, DeviceStatus, "status", "devices"))
    return ClaimState(Allocation(AllocatedDevices(results, configs), reach), consumers, statuses)


def _field(data: Raw, kind: type[V], *path: str) -> V | None:
    """Returns the value at the path, if it is there and can be decoded."""
    with contextlib.suppress(KeyError, *UNDECODABLE):
        for key in path:
            data = decode(data, dict[str, Raw])[key]
        return decode(data, kind)
    return None


def _items(data: Raw, kind: type[V], *path: str) -> Iterator[V]:
    return filter(None, (_field(item, kind) for item in _field(data, list[Raw], *path) or ()))
