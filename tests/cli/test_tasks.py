"""Runs the `sh` blocks of the manual's tasks, each page's in order, and parses every `moorline` command in the manual.

A block must exit 0, or as a comment `# exits N` in it says. One with a placeholder in capitals is not run, and neither
is one for Helm, which `tests/deploy` covers. The VMs' task needs KubeVirt, so its commands are only parsed.
"""

import contextlib
import re
import shlex
import subprocess
import textwrap

import pytest
import typer

from moorline_cli.main import app
from tests.support import multus
from tests.support import objects as o
from tests.support.cluster_api import ClusterApi
from tests.support.programs import ROOT, free_ports, require
from tests.support.shells import Running, environment
from tests.support.waiting import until

PLACEHOLDER = re.compile(r"\b(ADDRESS|CIDR|CLUSTER|ID|NAME|NAMESPACE|NODE|OTHER|POD|VM)\b(?!:)")


def blocks_in(text):
    return [textwrap.dedent(block) for block in re.findall(r"(?ms)^ *```sh\n(.*?)^ *```", text)]


class Reader:
    """Someone who pastes a task's blocks into a shell, in a folder that has the examples."""

    def __init__(self, folder, kubeconfig=""):
        (port,) = free_ports(1)
        (folder / "examples").symlink_to(ROOT / "examples")
        variables = environment(MOORLINE_NATS_PORT=str(port), MOORLINE_NATS=f"nats://127.0.0.1:{port}")
        self.settings = {"cwd": folder, "env": variables | {"HOME": str(folder), "KUBECONFIG": str(kubeconfig)}}

    @contextlib.contextmanager
    def beside(self, *arguments):
        require("nats-server", install="make nats")
        with Running(["moorline", "up", *map(str, arguments)], **self.settings) as fleet:
            fleet.shows("Moorline is ready")
            yield self

    def follow(self, task, heading=""):
        """Runs the task's blocks, or only those under one heading, and returns what they print."""
        text = (ROOT / f"docs/tasks/{task}.md").read_text()
        section = text.partition(f"## {heading}\n")[2].partition("\n## ")[0] if heading else text
        blocks = [block for block in blocks_in(section) if not PLACEHOLDER.search(block) and "helm " not in block]
        assert blocks, f"{task} has nothing to run"
        return "".join(self.paste(block) for block in blocks)

    def paste(self, block):
        """A block that only looks is tried until it passes, since a reader is slower than the controllers."""
        status = int(stated[1]) if (stated := re.search(r"#.*\bexits (\d)", block)) else 0
        only_looks = not re.search(r"\b(apply|delete|annotate|label|restart|cordon|drain|uncordon)\b", block)

        def attempt():
            command = ["bash", "-e", "-o", "pipefail", "-c", block]
            result = subprocess.run(command, capture_output=True, text=True, timeout=180, **self.settings)
            assert "Traceback" not in result.stderr and (only_looks or result.returncode == status), result
            return result if result.returncode == status else None

        return until(attempt).stdout


@pytest.fixture
def simulated(tmp_path):
    with Reader(tmp_path).beside("-f", "examples/fleet.yaml") as reader:
        yield reader


@pytest.fixture
def real(own_plane, tmp_path):
    """A reader with a real control plane, whose one node is simulated."""
    multus.install_crds(own_plane)
    ClusterApi().install(own_plane)
    node = o.node("n1")
    node["metadata"]["annotations"] = {"moorline.dev/simulated-links": "eth0,eth1"}
    own_plane.apply(node)
    for name in ("subnet-crd", "vlan-pool-crd", "device-class"):
        own_plane.kubectl("apply", "-f", ROOT / f"deploy/cluster/{name}.yaml")
    own_plane.kubectl("wait", "crd", "--all", "--for=condition=Established")
    with Reader(tmp_path, own_plane.kubeconfig).beside("--kubeconfig", own_plane.kubeconfig, "--scaling") as reader:
        yield reader


def test_the_tasks_for_a_fleet(simulated):
    printed = simulated.follow("fleet")
    assert "east=1/1 west=1/1" in printed and "deployment/n6-gateway deleted" in printed
    printed = simulated.follow("tenants")
    assert "300-310,400" in printed and "10.31.0.0/24" in printed
    assert "no duplicates or orphans" in simulated.follow("troubleshoot")
    assert "HELD" in simulated.follow("recover")


def test_the_tasks_for_a_cluster(real, own_plane):
    real.follow("add-a-network")
    until(lambda: [subnet["status"].get("used") for subnet in own_plane.get("subnets")] == [2])
    until(lambda: own_plane.get("endpointslices", "-l", "kubernetes.io/service-name=peer"))

    def schedulers():
        return [pod["spec"]["schedulerName"] for pod in own_plane.get("pods", "-n", "cnf") if "nodeName" in pod["spec"]]

    own_plane.kubectl("create", "namespace", "cnf")
    definition, _, deployment = (ROOT / "examples/multus.yaml").read_text().split("\n---\n")
    own_plane.kubectl("apply", "-n", "cnf", "-f", "-", text=f"{definition}\n---\n{deployment}")
    real.follow("migrate", "Hand over a namespace")
    until(lambda: "moorline" in schedulers())
    real.follow("migrate", "Going back")
    assert "No problems found" in real.follow("migrate", "Convert manifests to claims")

    group = ClusterApi().group("workers", cluster="test")
    del group["metadata"]["annotations"]
    own_plane.apply(group)
    real.follow("scale-from-zero")
    until(lambda: re.search(r"workers +test +ready .* eth0", real.paste("moorline get groups")))


@pytest.mark.parametrize("page", sorted((ROOT / "docs").rglob("*.md")), ids=lambda page: str(page.relative_to(ROOT)))
def test_every_command_and_flag_exists(page):
    commands = typer.main.get_command(app).commands
    for block in blocks_in(page.read_text()):
        for line in re.findall(r"(?m)(?:^|\| )moorline ([^|<>\n]*)", block.replace("\\\n", " ")):
            name, *arguments = shlex.split(line, comments=True)
            known = {flag for parameter in commands[name].params for flag in parameter.opts} | {"--help"}
            assert {word.partition("=")[0] for word in arguments if re.match(r"--?\w", word)} <= known, line
