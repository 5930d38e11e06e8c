"""The syntax proposed for the CNI DRA driver: `capabilities` and `capacities` on devices, `consumption` in requests."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from moorline_manifests.dialects.beta import dig, mappings
from moorline_model import names
from moorline_model.addresses import AddressSet, format_address
from moorline_model.cni import PARENT_KEYS, vlan_id
from moorline_model.codec import Json, plain
from moorline_model.network_devices import nic, supports
from moorline_model.problems import FieldError, at, suggestion
from moorline_model.subnets import Subnet, implied_subnet, usable_span
from moorline_model.whereabouts import typed

_HAS = re.compile(r"""\.capabilities\s*\.\s*has\(\s*["']([\w-]+)["']\s*\)""")
_OURS = f'device.attributes["{names.DRIVER}"]'


def translate_slice(data: Json) -> list[Subnet]:
    """Rewrites the slice's NICs in place, takes its subnet devices out, and returns them as Subnets."""
    spec, subnets, kept = data["spec"], [], []
    for index, device in mappings(spec.get("devices")):
        with at("spec", "devices", index):
            cidr = dig(device, "attributes", "subnet", "string")
            cidr = cidr or dig(device, "attributes", f"{names.WHEREABOUTS_DOMAIN}/subnet", "string")
            if cidr:
                subnets.append(_subnet(str(cidr), device, data))
            elif "capacities" in device or dig(device, "attributes", "capabilities"):
                kept.append(_nic(device))
            else:
                kept.append(device)
    if subnets or kept:
        spec["devices"] = kept
    spec.setdefault("pool", {"name": dig(data, "metadata", "name") or "", "generation": 1, "resourceSliceCount": 1})
    return subnets


def _capacity(device: Json, name: str, key: str) -> Any:
    found = None
    for index, entry in mappings(typed(device, "capacities", list)):
        if entry.get("name") != name:
            raise FieldError(("capacities", index, "name"), f"this device can have only the capacity {name!r}")
        for stray in entry.keys() - {"name", key}:
            raise FieldError(("capacities", index, stray), f"unknown field; the capacity {name!r} takes `{key}`")
        found = entry.get(key)
    return found


def _nic(device: Json) -> Json:
    attributes = typed(device, "attributes", dict) or {}
    listed = dig(attributes.pop("capabilities", None), "string")
    plugins = PARENT_KEYS if listed is None else listed if isinstance(listed, list) else str(listed).split(",")
    taken = _capacity(device, "vlan", "slice") or []
    with at("capacities", 0, "slice"):
        if not isinstance(taken, list):
            raise ValueError("expected a list of the VLAN ids that are taken")
        taken = [vlan_id(vlan) for vlan in taken]
    name = str(dig(attributes, "name", "string") or device.get("name", ""))
    made: Json = plain(nic(name, (str(plugin).strip() for plugin in plugins), taken=taken))
    rest = {key: value for key, value in device.items() if key not in ("name", "attributes", "capacities")}
    return made | rest | {"attributes": made["attributes"] | attributes}


def _subnet(cidr: str, device: Json, data: Json) -> Subnet:
    with at("attributes", "subnet"):
        subnet = implied_subnet(cidr)
        usable = AddressSet([usable_span(subnet.cidr)])
    count = _capacity(device, "ips", "count")
    count = dig(device, "capacity", "ips", "value") if count is None else count
    end = None
    if count is not None:
        if not (str(count).isdecimal() and int(count) <= usable.size):
            raise FieldError(
                ("capacities", 0, "count"), f"must be a whole number up to {usable.size}, the size of {cidr}"
            )
        end = format_address(subnet.cidr.first + int(count))
    node, cluster = data["spec"].get("nodeName"), dig(data, "metadata", "labels", names.CLUSTER_LABEL)
    nodes = (f"{cluster}/{node}" if cluster else str(node),) if node else ()
    clusters = (str(cluster),) if cluster else ()
    return replace(subnet, spec=replace(subnet.spec, range_end=end, nodes=nodes, clusters=clusters))


def translate_requests(devices: Any) -> None:
    """One request with `consumption` becomes a request for the interface and one for each subnet."""
    extra: list[Json] = []
    for index, request in mappings(dig(devices, "requests")):
        with at("requests", index):
            exactly = request.get("exactly")
            if isinstance(exactly, dict) and "consumption" in exactly:
                extra += _consumption(str(request.get("name")), exactly)
            if dig(exactly, "deviceClassName") == names.DEVICE_CLASS:
                for _, selector in mappings(dig(exactly, "selectors")):
                    if isinstance(expression := dig(selector, "cel", "expression"), str):
                        selector["cel"]["expression"] = _HAS.sub(_support_test, expression)
    if extra:
        devices["requests"] += extra


def _support_test(call: re.Match[str]) -> str:
    return f".{supports(call[1])}" if call[1] in PARENT_KEYS else f".?{supports(call[1])}.orValue(false)"


def _consumption(name: str, exactly: Json) -> Iterator[Json]:
    entries, subnets = typed(exactly, "consumption", list), 0
    del exactly["consumption"]
    for index, entry in enumerate(entries):
        with at("consumption", index):
            selectors, capacity = _entry(entry)
            if "ips" in capacity or any(".subnet" in str(selector) for selector in selectors):
                asked = {"deviceClassName": exactly.get("deviceClassName"), "selectors": selectors}
                asked["count"] = int(capacity.get("ips", 1))  # a capacity would be stripped where its gate is off
                yield {"name": f"{name[:55]}-ips-{subnets}", "exactly": asked}
                subnets += 1
                continue
            if "vlan" in capacity:
                with at("selector", 0, "capacity", "vlan"):
                    test = f'{_OURS}.kind == "vlan" && {_OURS}.vlanId == {vlan_id(capacity["vlan"])}'
                selectors.append({"cel": {"expression": test}})
            exactly["selectors"] = [*(typed(exactly, "selectors", list) or []), *selectors]


def _entry(entry: object) -> tuple[list[Json], Json]:
    """`capacity` may stand beside `selector` or inside one of its items."""
    if not isinstance(entry, dict):
        raise ValueError("expected a mapping with `selector` and `capacity`")
    known = ("selector", "selectors", "capacity")
    for key in entry.keys() - set(known):
        raise FieldError((key,), f"unknown field{suggestion(key, known)}")
    capacity, selectors = dict(typed(entry, "capacity", dict) or {}), []
    for key in known[:2]:
        for index, item in enumerate(typed(entry, key, list) or []):
            with at(key, index):
                if not isinstance(item, dict) or item.keys() - {"cel", "capacity"}:
                    raise ValueError("expected a mapping with `cel` and `capacity`")
                capacity |= typed(item, "capacity", dict) or {}
                selectors += [{"cel": item["cel"]}] if "cel" in item else []
    for key in capacity.keys() - {"vlan", "ips"}:
        raise FieldError(("selector", 0, "capacity", key), "unknown capacity; use vlan or ips")
    if not re.fullmatch(r"[1-9]\d{0,3}", str(capacity.get("ips", 1))):
        raise FieldError(("selector", 0, "capacity", "ips"), "expected a number of addresses, from 1 up")
    return selectors, capacity
