"""Normalises other spellings of one value, in the places where a claim's type says only "any text" or "any JSON"."""

import contextlib
import re
from typing import Any

from moorline_model import names
from moorline_model.nested import dig, mappings
from moorline_model.network.addresses import format_address, parse_address

_IPV6_CIDR = re.compile(r"""(?<=["'])[0-9a-fA-F]{0,4}(?::[0-9a-fA-F]{0,4}){2,7}(?=/\d{1,3}["'])""")


def respell_claim(devices: Any) -> None:
    """Normalises the selectors and CNI configs of a claim, in place.

    A selector compares a subnet's CIDR as text, and a Subnet publishes it in its shortest form.
    """
    for _, request in mappings(dig(devices, "requests")):
        subrequests = [subrequest for _, subrequest in mappings(request.get("firstAvailable"))]
        for alternative in (request.get("exactly"), *subrequests):
            for _, selector in mappings(dig(alternative, "selectors")):
                expression = dig(selector, "cel", "expression")
                if isinstance(expression, str) and _tests_subnet(expression):
                    selector["cel"]["expression"] = _IPV6_CIDR.sub(_shortest, expression)
    for _, config in mappings(dig(devices, "config")):
        if dig(config, "opaque", "driver") == names.DRIVER:
            respell_config(dig(config, "opaque", "parameters", "config"))


def respell_config(config: Any) -> None:
    """Turns `"1500"` and `1500.0` into integers, in place. A CNI plugin takes neither for a number."""
    for _, plugin in mappings(dig(config, "plugins") or [config]):
        for key in ("vlanId", "vlan", "mtu"):
            if match := re.fullmatch(r"(\d{1,9})(\.0)?", str(plugin.get(key)), re.ASCII):
                plugin[key] = int(match[1])


def _tests_subnet(expression: str) -> bool:
    return "subnet" in expression and (names.DRIVER in expression or names.WHEREABOUTS_DOMAIN in expression)


def _shortest(address: re.Match[str]) -> str:
    with contextlib.suppress(ValueError):
        return format_address(parse_address(address[0]))
    return address[0]
