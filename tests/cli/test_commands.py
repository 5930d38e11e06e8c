"""The command as a user meets it."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import typer

from moorline_cli.main import app, main
from tests.support import objects as o
from tests.support.fleet import MOORLINE, moorline
from tests.support.programs import ROOT, free_ports, require
from tests.support.waiting import until


def processes_using(folder):
    listing = subprocess.run(["ps", "-A", "-ww", "-o", "args="], capture_output=True, text=True, check=True).stdout
    return [line for line in listing.splitlines() if f"{folder}/moorline-" in line]


def check_demo(printed):
    steps = re.split(r"^\d\. .*\n", printed, flags=re.MULTILINE)[1:]
    spread, vlan, full, freed = (
        [line.split() for line in step.split("\n\n")[0].splitlines()[1:]] for step in steps[:4]
    )
    assert {row[2] for row in spread} == {"core", "edge-a", "edge-b"} and len({row[6] for row in spread}) == 6
    assert [row[5] for row in vlan] == ["300", "300"] and vlan[0][3] == "edge-a-1" != vlan[1][3]
    (waiting,) = (row[0] for row in full if row[1] == "pending")
    assert f"{waiting}: subnet 10.40.0.0/29 is exhausted" in steps[2]
    assert [row[1] for row in freed] == ["placed"] * 3 and waiting in [row[0] for row in freed]
    assert re.search(r"fronthaul +edge-b +ready +0 ", steps[4])
    assert len(set(re.findall(r"placed +edge-b +(fronthaul-\w+) +net1@eth1 +400", steps[4]))) == 2
    assert all(phase in steps[5] for phase in ("queueTime", "nodeLockTime", "createPod", "createBinding"))
    assert re.search(r"router +ready +3/3 +3 +divided +core=1/1 edge-a=1/1 edge-b=1/1", steps[6])
    assert re.search(r"router +ready +3/3 .*=2/2", steps[7]) and "in edge-a: the cluster does not answer" in steps[7]
    assert re.search(r"router +ready +3/3", steps[8]) and "edge-a" not in steps[8]


@pytest.fixture
def scratch(tmp_path):
    """An environment whose temporary folders, and so whose child processes, can be told from all others."""
    require("nats-server", install="make nats")
    require("ps", install="apt-get install procps")
    return os.environ | {"TMPDIR": str(tmp_path)}


def test_demo(scratch, tmp_path):
    result = moorline("demo", env=scratch)
    assert result.returncode == 0, result.stderr
    check_demo(result.stdout)
    assert not processes_using(tmp_path) and not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_demo_leaves_no_process(scratch, tmp_path, number):
    if number == signal.SIGKILL and sys.platform != "linux":
        pytest.skip("only Linux can tie a child's life to its parent's")
    with subprocess.Popen([*MOORLINE, "demo"], env=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as demo:
        until(lambda: len(processes_using(tmp_path)) == 9)
        demo.send_signal(number)
        assert demo.stderr.read() == b""
    assert demo.returncode == (-number if number == signal.SIGKILL else 128 + number)
    until(lambda: not processes_using(tmp_path), 60 if number == signal.SIGKILL else 0)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(scratch, tmp_path, source):
    require("git", install="apt-get install git")

    def run(*command, **settings):
        result = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, **settings)
        assert result.returncode == 0, result.stderr
        return result.stdout

    copy = tmp_path / "copy"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".git", ".venv", ".tools", ".*_cache", "__pycache__"))
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, copy)
        target = next(tmp_path.glob("*.whl"))
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "copy"],
        ):
            run("git", "-C", copy, *step)
        target = f"git+file://{copy}"
    # The dependencies are borrowed from this environment. Its link to the checkout is not: that is in a .pth file.
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    packages = next((tmp_path / "env").glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    run(
        "env/bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-index",
        target,
    )
    shutil.rmtree(copy)
    assert Path(run("env/bin/python", "-c", "import moorline_cli as m; print(m.__file__)").strip()).is_relative_to(
        packages
    )
    check_demo(run("env/bin/moorline", "demo", env=scratch))


def test_without_nats_server_the_demo_says_how_to_install_it(monkeypatch, capsys):
    monkeypatch.setattr(shutil, "which", lambda *_, **__: None)
    monkeypatch.setattr(sys, "argv", ["moorline", "demo"])
    with pytest.raises(SystemExit) as ended:
        main()
    assert ended.value.code == 1
    assert re.fullmatch(
        r"moorline: nats-server is not installed. Get it with `(make|brew) .*\n", capsys.readouterr().err
    )


@pytest.mark.parametrize(("listening", "cause"), [(False, "connection refused"), (True, "no answer")])
def test_an_unreachable_nats_gives_one_line(listening, cause):
    (port,) = free_ports(1)
    with socket.create_server(("127.0.0.1", port)) if listening else contextlib.nullcontext():
        result = moorline("get", "pods", "--nats", f"nats://user:secret@127.0.0.1:{port}")
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"moorline: cannot reach NATS at nats://127.0.0.1:{port}: {cause}\n"


def test_up_reports_a_port_that_is_taken(scratch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = moorline("up", "--nats-port", taken.getsockname()[1], env=scratch)
    assert result.returncode == 1 and "address already in use" in result.stderr


@pytest.mark.parametrize(("objects", "status"), [([o.node("n1"), o.pod("p")], 0), ([o.pod("p")], 1), ([o.pod("P")], 2)])
def test_plans_exit_status(objects, status):
    result = moorline("plan", "-f", "-", text=o.as_yaml(objects), env=os.environ | {"MOORLINE_OUTPUT": "json"})
    assert result.returncode == status
    assert (
        (result.stdout == "" and "<stdin>:4: " in result.stderr) if status == 2 else json.loads(result.stdout)["pods"]
    )


def test_control_codes_in_a_reason_stay_out_of_the_terminal():
    result = moorline("plan", "-f", "-", text=o.as_yaml(o.pod("p", schedulingGates=[{"name": "\x1b[2J[red]x"}])))
    assert "\x1b" not in result.stdout and "[2J[red]x" in result.stdout


def test_every_flag_has_a_variable():
    flags = [
        p
        for command in typer.main.get_command(app).commands.values()
        for p in command.params
        if p.param_type_name == "option"
    ]
    assert len(flags) > 30 and all(p.envvar == "MOORLINE_" + p.opts[0][2:].upper().replace("-", "_") for p in flags)
