"""Reads which CNI config the container runtime uses, and which link has the host's default route."""

import contextlib
import itertools
import json
from pathlib import Path
from typing import NamedTuple

from moorline_model.network.cni import as_mapping, plugins_of

_EXTENSIONS = (".conf", ".conflist", ".json")
_MULTUS_TYPES = ("multus", "multus-shim")


class RuntimeNetwork(NamedTuple):
    name: str = ""
    is_multus: bool = False


def runtime_network(conf_dir: Path) -> RuntimeNetwork:
    """Describes the first config by name, which is the one that the runtime calls for every pod."""
    with contextlib.suppress(OSError, ValueError):
        first = min(path for path in conf_dir.iterdir() if path.suffix in _EXTENSIONS and path.is_file())
        config = as_mapping(json.loads(first.read_bytes()))
        is_multus = any(plugin.get("type") in _MULTUS_TYPES for plugin in plugins_of(config))
        return RuntimeNetwork(str(config.get("name") or ""), is_multus)
    return RuntimeNetwork()


def default_route_link() -> str:
    """Returns the link that the macvlan and ipvlan plugins take for a missing `master`. IPv4 comes first for them."""
    with open("/proc/thread-self/net/route", errors="replace") as table:
        routes = (line.split() for line in itertools.islice(table, 1, None))
        for link, _, _, _, _, _, _, mask, *_ in itertools.takewhile(lambda route: route[1] == "00000000", routes):
            if not int(mask, 16) and link != "*":
                return link
    with contextlib.suppress(FileNotFoundError), open("/proc/thread-self/net/ipv6_route", errors="replace") as table:
        for _, prefix, *_, link in map(str.split, table):
            if prefix == "00" and link != "lo":
                return link
    return ""
