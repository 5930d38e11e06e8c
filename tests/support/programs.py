"""The outside programs and folders that tests need."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_OWN = ("bin", "deb/usr/bin", "deb/bin", "deb/usr/sbin", "compose/bin")
os.environ["PATH"] = os.pathsep.join(
    [
        str(ROOT / ".tools/kubernetes/bin"),
        os.environ["PATH"],
        "/usr/sbin",
        *(str(ROOT / ".tools" / each) for each in _OWN),
    ]
)


def require(*programs, install="make tools"):
    if missing := [str(program) for program in programs if not shutil.which(program)]:
        give_up(f"{', '.join(missing)} not found: run `{install}`")


def give_up(reason):
    (pytest.fail if os.environ.get("REQUIRE_ALL") == "1" else pytest.skip)(reason)


def unpacked(path):
    """A file or folder of a Debian package: from .tools if it is there, and otherwise from the system."""
    own = ROOT / ".tools/deb" / path
    return own if own.exists() else Path("/", path)


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
