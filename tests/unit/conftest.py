"""The fast tier. Its tests start no process, unless they are marked `processes`, which leaves them to `make test`."""

import subprocess

import pytest

from tests.support.clock import VirtualClock


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture(autouse=True)
def _no_processes(request, monkeypatch):
    def refuse(_popen, command, *_, **__):
        pytest.fail(f"a fast test started {command}: mark it `processes`, or move it out of tests/unit")

    if not request.node.get_closest_marker("processes"):
        monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
