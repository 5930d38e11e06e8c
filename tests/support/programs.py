"""The outside programs and folders that tests need."""

import itertools
import os
import random
import shutil
import socket
from collections import deque
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNSTABLE = ROOT / ".tools/unstable"
"""Debian unstable's containerd and CNI plugins."""
_GIVEN = deque(maxlen=500)
_OWN = ("deb/usr/bin", "deb/bin", "deb/usr/sbin", "compose/bin")
os.environ["PATH"] = os.pathsep.join(
    [
        str(ROOT / ".tools/bin"),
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
    """Below the ports that the system gives to outgoing connections, and apart from those of other test workers."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    own = range(12_000 + worker % 16, 32_000, 16)
    unused = (port for port in random.SystemRandom().sample(own, len(own)) if port not in _GIVEN and _is_free(port))
    _GIVEN.extend(ports := list(itertools.islice(unused, count)))
    return ports


def _is_free(port):
    try:
        with socket.create_server(("127.0.0.1", port)):
            return True
    except OSError:
        return False
