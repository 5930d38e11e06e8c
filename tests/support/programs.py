"""The outside programs and folders that tests need."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
os.environ["PATH"] = os.pathsep.join(
    [str(ROOT / ".tools/kubernetes/bin"), os.environ["PATH"], str(ROOT / ".tools/bin"), "/usr/sbin"]
)


def require(*programs, install="make tools"):
    missing = [program for program in programs if not shutil.which(program)]
    if missing:
        give_up = pytest.fail if os.environ.get("REQUIRE_ALL") == "1" else pytest.skip
        give_up(f"{', '.join(missing)} not found: run `{install}`")


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
