"""Translates the syntax proposed for the CNI DRA driver.

It has `capabilities` and `capacities` on devices, and `consumption` in requests.
"""

import re
from typing import Any

from msgspec.structs import replace

from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json, plain
from moorline_model.field_errors import Faults, FieldError, FieldPath, at
from moorline_model.nested import dig, mappings
from moorline_model.network.addresses import AddressSet, format_address
from moorline_model.network.cni import PARENT_KEYS, vlan_id
from moorline_model.network.devices import nic, supports
from moorline_model.network.subnets import Subnet, implied_subnet, usable_span
from moorline_model.network.whereabouts import typed

_CAPABILITY_TEST = re.compile(r"""\.capabilities\s*\.\s*has\(\s*["']([\w-]+)["']\s*\)""")
_ATTRIBUTES = f'device.attributes["{names.DRIVER}"]'


def translate_slice(document: Document) -> list[tuple[Subnet, Document]]:
    """Rewrites the slice's NICs in place, and takes its subnet devices out, each as a Subnet with its source."""
    data = document.data
    spec = data["spec"]
    subnets = []
    kept: list[Any] = []
    moves: dict[FieldPath, FieldPath] = {}
    devices = spec["devices"] if isinstance(spec.get("devices"), list) else []
    for index, device in enumerate(devices):
        path = "spec", "devices", index
        with document.checking(*path):
            cidr = dig(device, "attributes", "subnet", "string")
            cidr = cidr or dig(device, "attributes", f"{names.WHEREABOUTS_DOMAIN}/subnet", "string")
            if cidr:
                subnets.append((_subnet(str(cidr), device, data), document.part({}, *path, "attributes", "subnet")))
                continue
            proposed = isinstance(device, dict) and (
                "capacities" in device or dig(device, "attributes", "capabilities")
            )
            kept.append(_nic(device) if proposed else device)
            moves["spec", "devices", len(kept) - 1] = path
    if devices:
        spec["devices"] = kept
        document.blame(moves)
    spec.setdefault("pool", {"name": dig(data, "metadata", "name") or "", "generation": 1, "resourceSliceCount": 1})
    return subnets


def _capacity(device: Json, name: str, key: str) -> Any:
    """Returns field `key` of the device's capacity `name`, which is the only capacity that it may have."""
    value = None
    for index, entry in mappings(typed(device, "capacities", list)):
        if entry.get("name") != name:
            raise FieldError(("capacities", index, "name"), f"this device can have only the capacity {name!r}")
        if unknown := entry.keys() - {"name", key}:
            path = ("capacities", index, next(iter(unknown)))
            raise FieldError(path, f"unknown field; the capacity {name!r} takes `{key}`")
        value = entry.get(key)
    return value


def _nic(device: Json) -> Json:
    attributes = typed(device, "attributes", dict) or {}
    plugins = dig(attributes.pop("capabilities", None), "string")
    if plugins is None:
        plugins = PARENT_KEYS
    elif not isinstance(plugins, list):
        plugins = str(plugins).split(",")
    taken = _capacity(device, "vlan", "slice") or []
    with at("capacities", 0, "slice"):
        if not isinstance(taken, list):
            raise ValueError("expected a list of the VLAN ids that are taken")
        taken = [vlan_id(vlan) for vlan in taken]
    name = str(dig(attributes, "name", "string") or device.get("name", ""))
    translated: Json = plain(nic(name, (str(plugin).strip() for plugin in plugins), taken=taken))
    rest = {key: value for key, value in device.items() if key not in ("name", "attributes", "capacities")}
    return translated | rest | {"attributes": translated["attributes"] | attributes}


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
    node = data["spec"].get("nodeName")
    cluster = dig(data, "metadata", "labels", names.CLUSTER_LABEL)
    qualified_node = f"{cluster}/{node}" if cluster else str(node)
    nodes = (qualified_node,) if node else ()
    clusters = (str(cluster),) if cluster else ()
    return replace(subnet, spec=replace(subnet.spec, range_end=end, nodes=nodes, clusters=clusters))


def translate_requests(document: Document, path: tuple[str, ...]) -> None:
    """Turns each request with `consumption` into a request for the interface and one for each subnet, in place."""
    requests = dig(document.data, *path, "requests")
    for index, request in mappings(requests):  # it goes on to those that are added
        exactly = request.get("exactly")
        if isinstance(exactly, dict) and "consumption" in exactly:
            _expand_consumption(document, (*path, "requests"), requests, index)
        if dig(exactly, "deviceClassName") == names.DEVICE_CLASS:
            for _, selector in mappings(dig(exactly, "selectors")):
                if isinstance(expression := dig(selector, "cel", "expression"), str):
                    selector["cel"]["expression"] = _CAPABILITY_TEST.sub(_support_test, expression)


def _support_test(call: re.Match[str]) -> str:
    return f".{supports(call[1])}" if call[1] in PARENT_KEYS else f".?{supports(call[1])}.orValue(false)"


def _expand_consumption(document: Document, path: FieldPath, requests: list[Json], index: int) -> None:
    name = str(requests[index].get("name"))
    exactly = requests[index]["exactly"]
    exactly_path = (*path, index, "exactly")
    entries = exactly.pop("consumption")
    if not isinstance(entries, list):
        document.error((*path, index, "consumption"), "expected a list")
        return
    subnet_count = 0
    for number, entry in enumerate(entries):
        source = (*path, index, "consumption", number)
        with document.checking(*source):
            selectors, capacity = _parse_consumption_entry(entry)
            target, target_path = exactly, exactly_path
            if "ips" in capacity or any(".subnet" in str(selector) for selector in selectors.values()):
                # A count, since a capacity would be stripped where its gate is off.
                count = int(capacity["ips"][0]) if "ips" in capacity else 1
                target = {"deviceClassName": exactly.get("deviceClassName"), "count": count}
                target_path = (*path, len(requests), "exactly")
                document.blame({target_path[:-1]: source, target_path: source})
                document.blame({(*target_path, "deviceClassName"): (*exactly_path, "deviceClassName")})
                requests.append({"name": f"{name[:55]}-ips-{subnet_count}", "exactly": target})
                subnet_count += 1
            elif "vlan" in capacity:
                vlan, vlan_path = capacity["vlan"]
                expression = f'{_ATTRIBUTES}.kind == "vlan" && {_ATTRIBUTES}.vlanId == {vlan_id(vlan)}'
                selectors[vlan_path] = {"cel": {"expression": expression}}
            target_selectors = target["selectors"] = typed(target, "selectors", list) or []
            for field, selector in selectors.items():
                new_path = (*target_path, "selectors", len(target_selectors))
                written_path = (*source, *field)
                document.blame({new_path: written_path})
                if "vlan" in field:
                    document.blame({(*new_path, "cel", "expression"): written_path})
                target_selectors.append(selector)


def _parse_consumption_entry(entry: object) -> tuple[dict[FieldPath, Json], dict[str, tuple[Any, FieldPath]]]:
    """Returns the entry's selectors and capacities, with their paths.

    `capacity` may stand beside `selector` or inside one of its items.
    """
    if not isinstance(entry, dict):
        raise ValueError("expected a mapping with `selector` and `capacity`")
    selectors: dict[FieldPath, Json] = {}
    capacity: dict[str, tuple[Any, FieldPath]] = {}
    with Faults() as faults:
        faults.unknown(entry, ("selector", "selectors", "capacity"))
        holders: list[tuple[FieldPath, Any]] = [((), {"capacity": entry.get("capacity")})]
        for key in ("selector", "selectors"):
            holders += [((key, index), item) for index, item in enumerate(typed(entry, key, list) or [])]
        for path, item in holders:
            with faults.at(*path):
                if not isinstance(item, dict) or item.keys() - {"cel", "capacity"}:
                    raise ValueError("expected a mapping with `cel` and `capacity`")
                amounts = typed(item, "capacity", dict) or {}
                capacity |= {key: (amount, (*path, "capacity", key)) for key, amount in amounts.items()}
                if "cel" in item:
                    selectors[path] = {"cel": item["cel"]}
        for key, (amount, path) in capacity.items():
            with faults.at(*path):
                if key == "vlan":
                    vlan_id(amount)
                elif key != "ips":
                    raise ValueError("unknown capacity; use vlan or ips")
                elif not re.fullmatch(r"[1-9]\d{0,3}", str(amount), re.ASCII):
                    raise ValueError("expected a number of addresses, from 1 up")
    return selectors, capacity
