"""Runs the `moorline` commands in the README's code blocks and the examples' comments, each file's in order.

A command must exit 0, or as a comment `# exits N` after it says. One that runs until it is stopped is awaited and then
interrupted; all that are `up` must be the same, and that fleet serves the rest. Variables move the ports to free ones.
"""

import re
import shlex
import subprocess

import pytest

from tests.support.commands import run
from tests.support.programs import ROOT, free_ports, require
from tests.support.shells import Running, environment

pytestmark = pytest.mark.xdist_group("manual")
READY = {"up": "Moorline is ready", "ui": "http://", "-w": "EVENT", "--watch": "EVENT"}
"""By a word of a command that runs until it is stopped, what it prints once it serves."""


def commands_in(path):
    text = path.read_text()
    lines = re.findall(r"(?ms)^```\w*\n(.*?)^```", text) if path.suffix == ".md" else re.findall(r"(?m)^#(.*)", text)
    return re.findall(r"(?m)^ *(?:\$ )?(moorline .*)", "\n".join(lines).replace("\\\n", " "))


def words(command):
    return shlex.split(command, comments=True)


COMMANDS = {path.name: commands_in(path) for path in (ROOT / "README.md", *sorted((ROOT / "examples").iterdir()))}


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    require("nats-server", install="make nats")
    (up,) = {shlex.join(words(each)) for listed in COMMANDS.values() for each in listed if words(each)[1] == "up"}
    (port,) = free_ports(1)
    variables = environment(MOORLINE_NATS_PORT=str(port), MOORLINE_NATS=f"nats://127.0.0.1:{port}")
    home = tmp_path_factory.mktemp("home")  # so that no command finds the tester's own cluster
    variables |= {"HOME": str(home), "KUBECONFIG": ""}
    with Running(words(up), cwd=ROOT, env=variables) as fleet:
        fleet.shows(READY["up"])
        yield {"cwd": ROOT, "env": variables | {"MOORLINE_LISTEN": "127.0.0.1:0"}}
        assert (fleet.interrupted(), fleet.err) == (0, "")


@pytest.mark.parametrize("name", COMMANDS)
def test_its_commands_work(settings, name):
    assert COMMANDS[name], "give it a command to paste"
    for command in (each for each in COMMANDS[name] if words(each)[1] != "up"):
        if ready := [READY[word] for word in words(command) if word in READY]:
            with Running(["sh", "-c", f"exec {command}"], **settings) as serving:
                serving.shows(*ready)
                assert serving.interrupted() in (0, 130) and "Traceback" not in serving.err, command
            continue
        result = subprocess.run(command, shell=True, capture_output=True, text=True, timeout=120, **settings)
        status = int(stated[1]) if (stated := re.search(r"#.*\bexits (\d)", command)) else 0
        assert result.returncode == status and "Traceback" not in result.stderr, f"{command}\n{result}"
    assert run("delete", "--all", "-A", "--nats", settings["env"]["MOORLINE_NATS"]).status == 0
