"""What a kubectl user expects. The tests share one fleet, and each leaves it with the pods that it found."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import yaml

from tests.support import objects as o
from tests.support.commands import run
from tests.support.fleet import MOORLINE
from tests.support.programs import ROOT, free_ports, require
from tests.support.shells import Running, environment
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("habits")
PODS = [o.pod("web", labels={"app": "web"}), o.pod("db", labels={"app": "db"})]
PODS += [o.pod("web", labels={"app": "web"}, namespace="cnf")]


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    require("nats-server", install="make nats")
    (port,) = free_ports(1)
    fleet = tmp_path_factory.mktemp("habits") / "fleet.yaml"
    subnets = o.subnet("a", "10.1.0.0/24", {"rack": "a"}), o.subnet("b", "10.2.0.0/24")
    fleet.write_text(o.as_yaml(o.host("n1"), o.make("v1", "Namespace", "green"), *subnets))
    command = [*MOORLINE, "up", "--nats-port", str(port), "-f", fleet, "-f", ROOT / "examples/node-group.yaml"]
    with Running(command) as running, pytest.MonkeyPatch.context() as patch:
        running.shows("Moorline is ready")
        patch.setenv("MOORLINE_NATS", f"nats://127.0.0.1:{port}")
        apply(o.make("v1", "Namespace", "cnf"), o.make("v1", "Namespace", "lab"), PODS)
        yield running


def apply(*objects, flags=("--wait", 60)):
    result = run("apply", "-f", "-", *flags, text=o.as_yaml(*objects))
    assert result.status == 0, result


def names(*arguments):
    result = run(*arguments)
    assert result.status == 0, result
    return [line.split()[0] for line in result.out.splitlines() if line and not line.isupper() and ": " not in line]


def stuck(name, **settings):
    return o.pod(name, schedulingGates=[{"name": "later"}], **settings)


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("get po", "cnf/web default/db default/web"),
        ("get pods -n default", "db web"),
        ("-n cnf get pods", "cnf/web"),
        ("get pods -n=cnf -A -l=app=web -o=wide", "cnf/web default/web"),
        ("get Pod -l app!=web", "db"),
        ("get pod/db", "db"),
        ("get pod/web pod/db -n default", "db web"),
        ("get pods cnf/web db", "cnf/web default/db"),
        ("get sn -l rack=a", "a"),
        ("get subnets.moorline.dev b -n cnf", "b"),
        ("get subnet/b cl/default", "b default"),
        ("get sn,cl", "a b default"),
        ("get ng workers", "MachineDeployment/default/workers"),
        ("get groups MachineDeployment/default/workers", "MachineDeployment/default/workers"),
        ("get groups -l kubernetes.io/os=windows", ""),
        ("get groups -n cnf", ""),
    ],
)
def test_get(up, command, expected):
    assert names(*command.split()) == expected.split()


def test_get_for_programs(up):
    data = json.loads(run("get", "all", "-ojson").out)
    assert list(data) == ["pods", "subnets", "clusters", "groups"] and len(data["pods"]) == 3
    assert yaml.safe_load(run("get", "po/db", "-o", "yaml").out)["pods"][0]["node"] == "n1"


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("get pod/db -n cnf", 1, "pod/db not found"),
        ("get pods db cnf/db", 1, "pod/db not found"),
        ("get pdos", 2, "did you mean 'pods'"),
        ("get pod/", 2, "lacks a name"),
        ("get pods -l app==a=b", 2, "not a label selector"),
        ("get pods -n Not.Valid", 2, "not a valid name"),
        ("get all -w", 2, "one kind"),
        ("delete", 2, "say what to delete"),
        ("delete pods", 2, "say which pods"),
        ("delete pods db -l app=web", 2, "not both"),
        ("delete pods db -A", 2, "-A goes with"),
        ("delete claims --all", 0, "nothing matches"),
        ("delete po/absent", 1, ""),
        ("delete po/absent --ignore-not-found", 0, ""),
        ("delete -l app=absent", 0, "nothing matches"),
    ],
)
def test_what_is_not_there_or_not_meant(up, command, status, message):
    result = run(*command.split())
    assert result.status == status and message in result.err
    assert len(names("get", "pods")) == 3


@pytest.mark.parametrize("flags", [(), ("--ignore-not-found",)])
def test_a_kind_that_is_not_ours_deletes_no_pod_of_that_name(up, flags):
    apply(stuck("x"), stuck("y"), flags=())
    refused = run("delete", "replicaset", "x", *flags)
    assert refused.status == 2 and "'replicaset' is neither a pod" in refused.err
    assert run("delete", "service", "x", *flags).out == "service/x not found\n"
    assert run("explain", "pod", "x").out.startswith("Pod default/x ")
    assert "namespace default has one" in run("explain", "lab/x").err
    assert run("delete", "x", "y", "--wait=false").out == "pod/x deleted\npod/y deleted\n"


def test_delete_by_label_keeps_to_its_namespace_without_a(up):
    apply([stuck("x", labels={"old": "1"}, namespace=each) for each in ("default", "cnf", "lab")], flags=())
    assert run("delete", "pods", "-l", "old").out == "pod/x deleted\n"
    assert names("get", "pods", "-l", "old") == ["cnf/x", "lab/x"]
    deleted = json.loads(run("delete", "-l", "old", "-A", "-o", "json").out)["objects"]
    assert [each["object"]["namespace"] for each in deleted] == ["cnf", "lab"] and len(names("get", "pods")) == 3


def test_a_namespace_flag_deletes_no_subnet(up):
    apply(stuck("x", namespace="blue"), flags=())
    subnets = names("get", "subnets")
    refused = run("delete", "pods,subnets", "--all", "-n", "blue")
    assert (refused.status, refused.out) == (2, "") and "Subnets are in no namespace" in refused.err
    assert subnets and names("get", "subnets") == subnets and names("get", "pods", "x") == ["blue/x"]
    assert run("delete", "pods", "--all", "-n", "blue").out == "pod/x deleted\n"


def test_a_namespace_that_stays_is_not_called_deleted(up):
    apply(o.make("v1", "Namespace", "green"), o.pod("x", namespace="green"))
    in_use = run("delete", "namespace", "green")
    assert (in_use.status, in_use.out) == (1, "") and "1 submitted pod(s) are in it" in in_use.err
    assert run("delete", "green/x").status == 0
    kept = run("delete", "namespace", "green")
    assert (kept.status, kept.out) == (1, "") and "namespace/green kept: " in kept.err
    apply(o.make("v1", "Namespace", "unused"), flags=())
    assert run("delete", "namespace", "unused").out == "namespace/unused deleted\n"


def test_n_is_the_namespace_of_what_names_none(up):
    network = o.make("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition", "d", spec={"config": '{"type": "macvlan"}'})
    attached = o.pod("m", annotations={"k8s.v1.cni.cncf.io/networks": "d@data"})
    objects = [o.template("t", o.network(o.macvlan())), o.workload("Job", "j", "t"), o.pod("own", namespace="cnf")]
    apply(objects, network, attached, flags=("-n", "lab", "--wait", 60))
    assert (names("get", "pods", "m", "own"), names("get", "jobs")) == (["cnf/own", "lab/m"], ["lab/j"])
    refused = run("delete", "-n", "lab", "-f", "-", text=o.as_yaml(objects, network, attached))
    assert (refused.status, refused.out) == (2, "") and "Pod own is in namespace cnf, but -n says lab" in refused.err
    assert len(names("get", "pods")) == 6
    assert run("delete", "-n", "lab", "-f", "-", text=o.as_yaml(objects[:2], network, attached)).status == 0
    assert run("delete", "cnf/own").status == 0
    assert len(names("get", "pods")) == 3


def test_l_chooses_among_a_file_s_objects(up):
    text = o.as_yaml(stuck("chosen", labels={"a": "b"}), stuck("other"))
    assert run("apply", "-f", "-", "-l", "a=b", text=text).out == "pod/chosen created\n"
    assert run("apply", "-f", "-", "-l", "a=c", text=text).status == 1
    assert run("delete", "-f", "-", "-l", "a=b", text=text).out == "pod/chosen deleted\n"


def test_the_bulk_that_kubectl_get_adds_does_not_count_against_a_pod(up):
    pod = stuck("bulky") | {"status": {"message": "x" * 600_000}}
    pod["metadata"]["managedFields"] = [{"manager": "x" * 600_000}]
    apply(pod, flags=())
    assert run("delete", "bulky").status == 0


def test_a_watch_shows_changes_across_a_restart_of_the_scheduler(up):
    watch = [*MOORLINE, "get", "pods", "-w", "-l", "app"]
    with Running(watch) as table, Running([*watch, "-o", "json"]) as stream:
        table.shows("db"), stream.shows("db")
        apply(stuck("new", labels={"app": "new"}), stuck("unwatched"), flags=())
        table.shows("waiting for scheduling gate"), stream.shows("waiting for scheduling gate")
        os.kill(int(re.search(r"scheduler-1 +(\d+)", up.out)[1]), signal.SIGKILL)
        until(lambda: run("apply", "-f", "-", text=o.as_yaml(o.pod("new", labels={"app": "new"}))).status == 0)
        until(lambda: re.search(r"MODIFIED +new +placed", table.out))
        assert run("delete", "new", "unwatched").status == 0
        table.shows("DELETED"), stream.shows("DELETED")
        assert (table.interrupted(), stream.interrupted()) == (130, 130)
    rows = [line.split()[:2] for line in table.out.splitlines()]
    assert rows[:5] == [["EVENT", "POD"], *(["ADDED", name] for name in ("cnf/web", "db", "web", "new"))]
    assert rows[5:] == [["MODIFIED", "new"]] * (len(rows) - 6) + [["DELETED", "new"]]
    events = [json.loads(line) for line in stream.out.splitlines()]
    assert [(each["type"], each["object"]["name"]) for each in events if each["type"] != "MODIFIED"][3:] == [
        ("ADDED", "new"),
        ("DELETED", "new"),
    ]
    assert all(line.endswith("still watching") for line in (table.err + stream.err).splitlines())


def test_a_watch_outlasts_nats(up):
    require("pgrep", install="apt-get install procps")
    with Running([*MOORLINE, "get", "subnets", "-w", "-o", "yaml"]) as watch:
        watch.shows("name: b")
        os.kill(int(subprocess.check_output(["pgrep", "-P", str(up.process.pid), "nats-server"])), signal.SIGKILL)
        watch.shows("still watching")
        until(lambda: run("apply", "-f", "-", text=o.as_yaml(o.subnet("c", "10.3.0.0/24"))).status == 0)
        watch.shows("name: c")
        until(lambda: run("delete", "sn/c").status == 0)
        watch.shows("DELETED")
        assert watch.interrupted() == 130
    events = [(each["type"], each["object"]["name"]) for each in yaml.safe_load_all(watch.out)]
    assert [each for each in events if each[0] != "MODIFIED"] == [*(("ADDED", n) for n in "abc"), ("DELETED", "c")]


def test_a_watch_ends_quietly_when_its_pipe_closes_though_nothing_changes(up):
    with subprocess.Popen([*MOORLINE, "get", "sn", "-w"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watch:
        assert [watch.stdout.readline().split()[0] for _ in range(3)] == [b"EVENT", b"ADDED", b"ADDED"]
        watch.stdout.close()
        assert (watch.stderr.read(), watch.wait()) == (b"", 0)


def test_apply_shows_a_bar_on_a_terminal_and_none_in_a_pipe(up, tmp_path):
    (file := tmp_path / "pods.yaml").write_text(o.as_yaml(o.pod("quick"), stuck("slow")))
    command, variables = [*MOORLINE, "apply", "-f", file, "--wait", "60"], environment(TERM="xterm", COLUMNS="100")
    with Running(command, terminal=True, env=variables) as screen, Running(command, env=variables) as piped:
        screen.shows("1/2"), piped.shows("pod/slow")
        apply(o.pod("slow"))
        assert (screen.ended(), piped.ended()) == (0, 0)
    assert "2/2" in screen.out and screen.out.rindex("\x1b[?25h") > screen.out.rindex("\x1b[?25l")
    assert piped.err == "" and "\x1b" not in piped.out and re.search(r"(?m)^slow +placed", piped.out)
    assert run("delete", "-f", file).status == 0


SHELLS = {
    "bash": (["--norc"], "source <(moorline completion bash)"),
    "zsh": (["-f"], "autoload -U compinit; compinit -u -D; source <(moorline completion zsh)"),
    "fish": (["--no-config"], "moorline completion fish | source"),
}
COMPLETED = {
    "moorline chec": "moorline check",
    "moorline get subn": "moorline get subnets",
    "moorline get pods -n default d": "moorline get pods -n default db",
    "moorline delete po/d": "moorline delete po/db",
    "moorline get pods --sele": "moorline get pods --selector",
    "moorline plan -o ya": "moorline plan -o yaml",
    "moorline plan -f examples/mul": "moorline plan -f examples/multus.yaml",
}


@pytest.mark.parametrize("shell", SHELLS)
def test_a_real_shell_completes(up, tmp_path, shell):
    """Each line is typed with a tab, and then `echo` is put before it."""
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    flags, setup = SHELLS[shell]
    variables = environment(TERM="dumb", HOME=str(tmp_path), EDITOR="emacs", VISUAL="emacs")
    with Running([shell, *flags, "-i"], terminal=True, cwd=ROOT, env=variables) as user:
        user.type(f"{setup}; printf '%s%s\\n' set up\r")
        user.shows("setup")
        for number, typed in enumerate(COMPLETED):
            user.type(f"{typed}\t\x01printf '%s|' {number} \r")
            user.shows(f"{number}|moorline|")
        user.type("exit\r")
        user.ended()
    printed = re.findall(r"\d\|(moorline\|[\w|/.-]*)\|", user.out)
    assert [line.replace("|", " ") for line in printed] == list(COMPLETED.values())


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_script_and_its_answers_where_the_shell_is_missing(monkeypatch, shell):
    assert f"_MOORLINE_COMPLETE=complete_{shell}" in run("completion", shell).out
    monkeypatch.setenv("_MOORLINE_COMPLETE", f"complete_{shell}")
    monkeypatch.setenv("_TYPER_COMPLETE_FISH_ACTION", "get-args")
    monkeypatch.setenv("_TYPER_COMPLETE_ARGS", "moorline get c")
    assert re.findall("clusters|pods", run().out) == ["clusters"]
    monkeypatch.setenv("_TYPER_COMPLETE_ARGS", "moorline get --nats nats://127.0.0.1:1 pods ")
    assert (result := run()).err == "" and result.out.strip() in ("", "_files")


def test_version():
    assert re.fullmatch(r"moorline \d+\.\d+\.\d+\n", run("--version").out)


@pytest.mark.parametrize("arguments", [["--help"], ["check", "-h"]])
def test_help_imports_nothing_slow(arguments):
    command = [sys.executable, "-X", "importtime", *MOORLINE[1:], *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = set(re.findall(r"(?m)\| +(\w+)[\w.]*$", result.stderr))
    slow = {"aiohttp", "asyncio", "cel_expr_python", "cryptography", "grpc", "kubernetes_asyncio", "msgspec", "nats"}
    assert "Usage:" in result.stdout and "typer" in imported
    assert not imported & {*slow, "numpy", "prometheus_client", "rich", "yaml"}
