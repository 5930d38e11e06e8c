"""`v1beta1`, which nests a device under `basic` and has no `exactly`. (v1beta2 has v1's shape.)"""

from collections.abc import Iterator
from typing import Any

from moorline_model.codec import Json


def dig(value: Any, *keys: str) -> Any:
    """What stands under the keys, or None. Shapes are checked later, where an error gets its line."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def mappings(value: Any) -> Iterator[tuple[int, Json]]:
    return ((n, item) for n, item in enumerate(value if isinstance(value, list) else []) if isinstance(item, dict))


def flatten_devices(spec: Any) -> None:
    for _, device in mappings(dig(spec, "devices")):
        if isinstance(device.get("basic"), dict):
            device.update(device.pop("basic"))


def nest_requests(devices: Any) -> None:
    for _, request in mappings(dig(devices, "requests")):
        if not request.keys() & {"exactly", "firstAvailable"}:
            request["exactly"] = {key: request.pop(key) for key in list(request) if key != "name"}
        elif not request.get("deviceClassName", True):
            del request["deviceClassName"]
