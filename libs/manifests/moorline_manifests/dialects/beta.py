"""Translates `v1beta1`, which nests a device under `basic` and has no `exactly`. (v1beta2 has v1's shape.)"""

from typing import Any

from moorline_model.nested import dig, mappings


def flatten_devices(spec: Any) -> None:
    """Moves the fields under each device's `basic` up to the device, in place."""
    for _, device in mappings(dig(spec, "devices")):
        if isinstance(device.get("basic"), dict):
            device.update(device.pop("basic"))


def nest_requests(devices: Any) -> None:
    """Moves the fields of each request under `exactly`, in place."""
    for _, request in mappings(dig(devices, "requests")):
        if not request.keys() & {"exactly", "firstAvailable"}:
            request["exactly"] = {key: request.pop(key) for key in list(request) if key != "name"}
        elif not request.get("deviceClassName", True):
            del request["deviceClassName"]
