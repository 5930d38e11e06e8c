"""What Moorline costs a node, and other schedulers. Needs root: it runs in a network namespace of its own.

python -m bench.node
"""

import asyncio
import contextlib
import io
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean, median, stdev

import grpc

from moorline_cli.local.processes import Child, stop
from moorline_cli.terminal import table
from moorline_common.runtime.clock import Clock
from moorline_kube.client import binding
from moorline_kube.connection import Connection, Request
from moorline_kube.rest import RestClient
from moorline_model import kinds
from moorline_model.codec import encode
from moorline_model.network.leases import lease_of
from moorline_node_driver.cni.config import render
from tests.node.site import Site
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import MOORLINE, Fleet
from tests.support.host import Host
from tests.support.namespaces import Namespace, addresses_of, interfaces, private_network
from tests.support.planning import read
from tests.support.programs import ROOT
from tests.support.waiting import eventually

RUNS = 100
CONFIG = o.macvlan("10.1.0.0/24")


class Stopwatch:
    """Collects the milliseconds of named blocks."""

    def __init__(self):
        self.times = {}

    def __call__(self, name):
        self._name = name
        return self

    def __enter__(self):
        self._started = time.perf_counter()

    def __exit__(self, *_):
        self.times.setdefault(self._name, []).append((time.perf_counter() - self._started) * 1000)

    def __getitem__(self, name):
        return median(self.times[name])


def expect(condition, problem):
    if not condition:
        raise SystemExit(problem)


async def attaching(folder):
    """The driver as a process, with the real macvlan plugin and hook. A stand-in makes the runtime's calls."""
    with ControlPlane.running(folder / "plane") as plane, Namespace() as sandbox:
        plane.apply(o.node("n1"))
        async with RestClient.open(plane.kubeconfig) as client:
            host = Host(folder, client)
            flags = [f"--{name.replace('_', '-')}={path}" for name, path in vars(host.paths).items()]
            flags += ["--node-name=n1", "--parent=eth0", f"--kubeconfig={plane.kubeconfig}", "--listen=127.0.0.1:0"]
            with host.runtime:
                driver = Child("node-driver", [*MOORLINE, "node-driver", *flags], folder / "driver.log")
                try:
                    async with host.connected():
                        watch = await attach_both_ways(host, sandbox)
                    descriptors = len(os.listdir(f"/proc/{driver.process.pid}/fd"))
                    expect(descriptors < RUNS / 2, f"the driver has {descriptors} files open after {RUNS} pods")
                    status = Path(f"/proc/{driver.process.pid}/status").read_text()
                finally:
                    stop([driver])
    peak = next(int(line.split()[1]) for line in status.splitlines() if "VmHWM" in line)
    return [
        ("the runtime's NRI call for an ordinary pod", f"{watch['ordinary']:.2f} ms"),
        ("macvlan attached, announced and passed by the hook", f"{watch['driver']:.2f} ms"),
        ("macvlan plugin called directly", f"{watch['direct']:.2f} ms"),
        ("the first against the second", f"{watch['driver'] / watch['direct']:.2f} times"),
        ("preparing, with the probe for conflicts", f"{watch['prepare']:.0f} ms"),
        ("the hook, for a later container", f"{watch['later']:.2f} ms"),
        ("the driver's peak memory", f"{peak * 1024 / 1e6:.0f} MB"),
    ]


async def attach_both_ways(host, sandbox):
    await eventually(host.nics)
    wanted = read(o.subnet("net", "10.1.0.0/24"), o.template("t", o.network(CONFIG)), o.pod("p", "t"))
    pod, claim = await host.place(wanted)
    (plugin,) = render(CONFIG, lease_of(claim).attachments[0], pod.uid)
    runtime, watch = host.runtime, Stopwatch()

    def direct(command):
        variables = {"COMMAND": command, "CONTAINERID": "s", "NETNS": sandbox.path, "IFNAME": "net1"}
        settings = {f"CNI_{key}": value for key, value in variables.items()} | {"CNI_PATH": host.paths.cni_bin_dir}
        program = host.paths.cni_bin_dir / "macvlan"
        subprocess.run([program], input=json.dumps(plugin).encode(), env=settings, capture_output=True, check=True)

    def check_attached():
        expect(addresses_of(interfaces(sandbox.pid)["net1"]) == ["10.1.0.1/24"], "the interface was not made")

    for _ in range(RUNS):
        with watch("prepare"):
            error = await host.call("Prepare", claim)
        await asyncio.sleep(0.1)  # both ways start on a quiet kernel
        with watch("driver"):
            error = error or runtime.start_sandbox("s", pod.uid, sandbox.path) or runtime.start_container("s")
        expect(not error, error)
        check_attached()
        with watch("later"):
            runtime.start_container("s")
        runtime.stop_sandbox("s", pod.uid)
        await asyncio.sleep(0.1)
        with watch("direct"):
            direct("ADD")
        check_attached()
        direct("DEL")
        with watch("ordinary"):
            runtime.start_sandbox("other", "stranger", sandbox.path)
    return watch


def field(number, content):
    """Encodes a protobuf field of fewer than 128 bytes."""
    content = content.encode() if isinstance(content, str) else content
    return bytes([number << 3 | 2, len(content)]) + content


async def ordinary_pods(folder):
    """containerd's whole RunPodSandbox for a pod without claims, in rounds with and without the driver."""
    rounds = []
    async with Site.running(folder) as site:
        site.node.stop("kubelet")  # it would remove sandboxes that it did not ask for
        folder = os.open(site.node.root / "run/containerd", os.O_RDONLY)
        async with grpc.aio.insecure_channel(f"unix:/proc/self/fd/{folder}/containerd.sock") as channel:
            run, remove = (
                channel.unary_unary(f"/runtime.v1.RuntimeService/{verb}PodSandbox") for verb in ("Run", "Remove")
            )
            for number, has_driver in enumerate([True, False, False, True] * 10):
                if has_driver:
                    connections = site.node.log("driver").count("connected to the") if number else 0
                    site.start_driver(registering=False)
                    await eventually(lambda n=connections: site.node.log("driver").count("connected to the") > n)
                await asyncio.sleep(1)
                watch = Stopwatch()
                for index in range(RUNS // 5):
                    name = f"p{number}-{index}"
                    config = field(1, field(1, name) + field(2, name) + field(3, "default")) + field(8, b"")
                    with watch("run"):
                        sandbox = await run(field(1, config))
                    await remove(sandbox)
                rounds.append(watch["run"])
                if has_driver:
                    site.node.stop("driver")
        os.close(folder)
    added = [(a + d - b - c) / 2 for a, b, c, d in zip(*[iter(rounds)] * 4, strict=True)]
    cost = f"{mean(added):+.1f} ms on {median(rounds):.0f} ms, standard error {stdev(added) / len(added) ** 0.5:.1f} ms"
    return [("added to containerd's RunPodSandbox for an ordinary pod", cost)]


async def binding_pods(folder):
    """Bindings as another scheduler makes them, in turn with ones that the API server takes for Moorline's own."""
    rows = []
    with ControlPlane.running(folder / "plane") as plane:
        plane.apply(o.node("n1", pods=10 * RUNS))
        address = plane.webhook_address()
        real = {"real": {"site": plane.kubeconfig}, "simulate_nodes": False, "webhook_host": ""}
        async with Fleet.running(folder / "fleet", **real) as fleet:
            rows.append(await bind_both_ways(plane, fleet, "agent-site", "the leader"))
            fleet.child("agent-site").command.remove("--register-webhooks")
            fleet.restart("agent-site")
            plane.kubectl("apply", "-f", ROOT / "deploy/cluster/webhooks.yaml")
            await eventually(lambda: "leading cluster" in fleet.child("agent-site").logged())
            site = "--cluster", "site", "--kubeconfig", plane.kubeconfig
            standby = fleet.stack.start("standby", "agent", *site, "--webhook-listen", address)
            await eventually(lambda: "standing by" in standby.logged())
            rows.append(await bind_both_ways(plane, fleet, "standby", "a standby"))
    return rows


async def bind_both_ways(plane, fleet, agent, label):
    watch = Stopwatch()
    async with RestClient.open(plane.kubeconfig) as client, Connection.open(plane.kubeconfig, Clock()) as connection:
        for number in range(4 * RUNS):
            pod = await client.create(
                kinds.POD, o.pod(f"{agent}-{number}", namespace="default", requests={"cpu": "1m"})
            )
            await asyncio.sleep(0.01)  # a scheduler too learns of a pod by its watch
            manager = ("other", "moorline")[number % 2]
            path = f"/api/v1/namespaces/default/pods/{pod.name}/binding"
            with watch(manager):
                await connection.send(
                    Request("POST", path, {"fieldManager": manager}, encode(binding(pod, "n1", None)))
                )
    ruled = fleet.metrics(agent)["moorline_agent_rulings_total", "allowed"]
    expect(ruled == 2 * RUNS, f"the agent ruled on {ruled} of {2 * RUNS} bindings")
    added = watch["other"] - watch["moorline"]
    return f"added to another scheduler's bind, through {label}", f"{added:+.1f} ms on {watch['moorline']:.1f} ms"


if __name__ == "__main__":
    results = []
    for measure in (attaching, ordinary_pods, binding_pods):
        quiet = contextlib.redirect_stdout(io.StringIO())  # the fixtures print their programs' logs
        with quiet, private_network(), tempfile.TemporaryDirectory() as scratch:
            results += asyncio.run(measure(Path(scratch)))
    table(["MEDIANS", "COST"], results)
