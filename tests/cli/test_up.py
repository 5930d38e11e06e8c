"""The ports on which `moorline up` serves its services' metrics."""

import contextlib
import os
import re
import signal
import socket
import urllib.request

import pytest

from tests.support import objects as o
from tests.support.fleet import MOORLINE, moorline
from tests.support.programs import free_ports, require
from tests.support.shells import Running
from tests.support.waiting import until

SERVICES = ["ipam", "scheduler-1", "agent-default", "node-driver-default"]


@pytest.fixture
def up(tmp_path):
    """The arguments that start a fleet of one cluster."""
    require("nats-server", install="make nats")
    (tmp_path / "fleet.yaml").write_text(o.as_yaml(o.node("n1")))
    return ["up", "--nats-port", "0", "-f", str(tmp_path / "fleet.yaml")]


def first_of_free_run(count):
    """Returns the first of `count` free ports in a row. They lie below those that `free_ports` gives other tests."""
    while True:
        first = 8_000 + free_ports(1)[0] % 4_000 - count
        with contextlib.suppress(OSError), contextlib.ExitStack() as bound:
            for port in range(first, first + count):
                bound.enter_context(socket.create_server(("127.0.0.1", port)))
            return first


def serves_metrics(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/metrics", timeout=10) as response:
        return b"moorline_ready" in response.read()
    return False


def test_services_take_consecutive_ports_and_keep_them_when_restarted(up):
    first = first_of_free_run(len(SERVICES))
    with Running([*MOORLINE, *up, "--metrics-port", str(first)]) as fleet:
        fleet.shows("Moorline is ready")
        rows = re.findall(r"(?m)^(\S+) +(\d+) +http://127.0.0.1:(\d+)/metrics", fleet.out)
        assert [(name, int(port) - first) for name, _, port in rows] == list(zip(SERVICES, range(4), strict=True))
        assert all(serves_metrics(port) for _, _, port in rows)

        _, pid, port = rows[1]
        os.kill(int(pid), signal.SIGKILL)
        fleet.shows("starting it again")
        until(lambda: serves_metrics(port))


def test_a_port_that_is_taken_is_named(up):
    first = first_of_free_run(len(SERVICES))
    with socket.create_server(("127.0.0.1", first)):
        result = moorline(*up, "--metrics-port", first)
    assert result.returncode == 1 and f"ipam did not start: cannot listen on 127.0.0.1:{first}" in result.stderr


def test_too_high_a_port_is_refused(up):
    result = moorline(*up, "--metrics-port", 65535)
    assert (result.returncode, result.stderr) == (2, "moorline: --metrics-port 65535 leaves no port for scheduler-1\n")
