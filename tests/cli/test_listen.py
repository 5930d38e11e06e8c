"""A `--listen` that cannot be used ends each service with one plain line."""

import socket

import pytest

from tests.support.fleet import moorline


@pytest.fixture
def taken():
    """The address of a port that is in use."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize("service", ["ui", "scheduler", "ipam", "agent", "node-driver"])
def test_a_port_that_is_in_use(service, taken, tmp_path):
    flags = {"agent": ["--cluster", "a"], "node-driver": ["--cluster", "a", "--simulate", "--state-dir", tmp_path]}
    result = moorline(service, *flags.get(service, ()), "--listen", taken, "--nats", f"nats://{taken}")
    line = f"moorline: cannot listen on {taken}: the port is in use; give another --listen\n"
    assert (result.returncode, result.stdout, result.stderr) == (2, "", line)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--listen", "localhost"], "--listen localhost: expected HOST:PORT"),
        (["--listen", "127.0.0.1:65536"], "with a port from 0 to 65535"),
        (["--listen", "a..b:0"], "the host is neither an IP address nor a name that resolves"),
        (["--listen", "127.0.0.1:0", "--address-file", "missing/address"], "missing/address: No such file"),
    ],
)
def test_an_address_that_makes_no_sense(flags, words, taken, tmp_path):
    result = moorline("ui", *flags, "--nats", f"nats://{taken}", cwd=tmp_path)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2 and line.startswith("moorline: ") and words in line
