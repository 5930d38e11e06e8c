"""NATS and the services as containers, by testcontainers, driven with the `moorline` command."""

import asyncio
import contextlib
import json
import os
from unittest import mock

import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer
from testcontainers.core.network import Network
from testcontainers.core.wait_strategies import ExecWaitStrategy, LogMessageWaitStrategy

from moorline_cli.client import HubClient
from moorline_common import subjects
from tests.deploy.asking import listed
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.planning import read
from tests.support.programs import ROOT
from tests.support.waiting import PATIENCE, until

pytestmark = pytest.mark.xdist_group("docker")
DEMO = ROOT / "cli/moorline_cli/demo_files"
CLUSTERS = ("core", "edge-a", "edge-b")
BACKHAUL = "10.20.0.0/24"


class Fleet:
    def __init__(self, url, containers):
        self.url, self.containers = url, containers

    def run(self, *arguments, objects=()):
        return moorline(*arguments, "--nats", self.url, text=o.as_yaml(*objects))

    def must(self, *arguments, objects=()):
        result = self.run(*arguments, objects=objects)
        assert result.returncode == 0, result
        return result.stdout

    def get(self, what):
        return listed(self.url, what)

    def container(self, name):
        return self.containers[name].get_wrapped_container()

    def empty(self):
        self.must("delete", "deployments,pods", "--all", "-A")
        until(lambda: {subnet["used"] for subnet in self.get("subnets").values()} == {0})
        assert not self.get("pods")


@pytest.fixture(scope="module")
def running(engine, image):
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, engine.settings))
        stack.enter_context(mock.patch.object(testcontainers_config, "_ryuk_disabled", True))  # its image is not here
        network = stack.enter_context(Network())
        nats = DockerContainer(engine.images["NATS_IMAGE"], entrypoint="nats-server")
        nats.with_command("--jetstream --store_dir /data").with_network(network).with_network_aliases("nats")
        stack.enter_context(nats.with_exposed_ports(4222).waiting_for(LogMessageWaitStrategy("Server is ready")))
        commands = {"scheduler": "scheduler", "ipam": "ipam"}
        for cluster in CLUSTERS:
            common = f"--simulate --cluster {cluster} --state-dir /var/lib/moorline"
            commands[f"agent-{cluster}"] = f"agent {common} --scaling -f /opt/moorline/demo/fleet.yaml"
            commands[f"node-driver-{cluster}"] = f"node-driver {common}"
        containers = {"nats": nats}
        for name, command in commands.items():
            service = DockerContainer(image, command=command).with_network(network)
            containers[name] = stack.enter_context(
                service.with_envs(MOORLINE_NATS="nats://nats", MOORLINE_LISTEN=":9460")
            )
        for name in commands:
            ExecWaitStrategy(["moorline-probe"]).with_poll_interval(0.5).wait_until_ready(containers[name])
        fleet = Fleet(f"nats://127.0.0.1:{nats.get_exposed_port(4222)}", containers)
        fleet.must("apply", "-f", DEMO / "fleet.yaml")
        until(lambda: [each["state"] for each in fleet.get("clusters").values()] == ["ready"] * 3)
        yield fleet


@pytest.fixture
def fleet(running):
    yield running
    logs = {name: running.container(name).logs().decode() for name in running.containers}
    print(*(f"--- {name}\n{log[-2000:]}" for name, log in logs.items()), sep="\n")
    assert not [name for name, log in logs.items() if "Traceback" in log]
    running.empty()


def addresses(pods):
    return [address for pod in pods.values() for each in pod["attachments"] for address in each["addresses"]]


def test_submit_place_explain_and_delete(fleet):
    fleet.must("apply", "-f", DEMO / "probes.yaml")  # one more than its subnet has addresses for
    until(lambda: sorted(pod["phase"] or "" for pod in fleet.get("pods").values()) == ["", *["Running"] * 3])
    pods = fleet.get("pods")
    assert sorted(addresses(pods)) == [f"10.40.0.{n}/29" for n in (1, 2, 3)]
    (waiting,), placed = ([name for name in pods if pods[name]["state"] == state] for state in ("pending", "placed"))

    def exhausted_everywhere():
        clusters = json.loads(fleet.run("explain", waiting, "-o", "json").stdout)["clusters"]
        found = {each["cluster"]: [shortage["code"] for shortage in each["shortages"]] for each in clusters}
        return found == {cluster: ["subnet-exhausted"] for cluster in CLUSTERS}

    until(exhausted_everywhere)
    told = fleet.run("explain", waiting)
    assert told.returncode == 1 and "subnet 10.40.0.0/29 is exhausted" in told.stdout.splitlines()[0]
    assert f"{pods[placed[0]]['cluster']}/{pods[placed[0]]['node']}" in fleet.must("explain", placed[0])

    fleet.must("delete", placed[0])
    until(lambda: fleet.get("pods")[waiting]["attachments"] == pods[placed[0]]["attachments"])
    assert "no pod" in fleet.run("explain", placed[0]).stderr


def test_scale_from_zero(fleet):
    nodes = sum(cluster["nodes"] for cluster in fleet.get("clusters").values())
    reports = json.loads(fleet.must("apply", "-f", DEMO / "radios.yaml", "--wait", 60, "-o", "json"))["pods"]
    assert reports and not {pod["node"] for pod in reports} & {f"{name}-{n}" for name in CLUSTERS for n in (1, 2)}
    until(lambda: {pod["phase"] for pod in fleet.get("pods").values()} == {"Running"})
    until(lambda: sum(cluster["nodes"] for cluster in fleet.get("clusters").values()) > nodes)


@pytest.mark.parametrize("victim", ["scheduler", "agent-core"])
def test_a_container_that_is_killed_mid_run_loses_nothing_and_doubles_nothing(fleet, victim):
    container, pods = fleet.container(victim), o.pods(60, "net", annotations={"moorline.dev/clusters": "core"})

    async def submit_and_kill():
        """Two nodes take two pods a round, so most of the 50 still wait when the first commit is on the bus."""
        async with HubClient.at(fleet.url) as hub:
            commits = await hub.bus.client.subscribe(subjects.COMMIT.subject("core"))
            receipts = await hub.apply(read(o.template("net", o.network(o.macvlan(BACKHAUL))), pods[:50]))
            await commits.next_msg(PATIENCE)
            container.kill()
        assert "refused" not in {receipt.result for receipt in receipts}

    asyncio.run(submit_and_kill())
    assert container.wait()["StatusCode"] == 137
    container.start()
    until(lambda: fleet.run("apply", "-f", "-", objects=pods[50:]).returncode == 0)

    until(lambda: [pod["phase"] for pod in fleet.get("pods").values()] == ["Running"] * 60, 120)
    assert len(set(addresses(fleet.get("pods")))) == 60
    until(lambda: fleet.get("clusters")["core"]["pods"] == 60)
    assert json.loads(fleet.must("audit", "-o", "json"))["leases"] == 60
