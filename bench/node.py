"""What the node driver costs. Needs root: it runs in a network namespace of its own, against a real API server.

python -m bench.node
"""

import asyncio
import json
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from moorline_cli.local.processes import Child, stop
from moorline_cli.terminal import table
from moorline_kube.rest import RestClient
from moorline_model.network.leases import lease_of
from moorline_node_driver.cni.config import render
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import MOORLINE
from tests.support.host import Host
from tests.support.namespaces import Namespace, addresses_of, interfaces, private_network
from tests.support.planning import read
from tests.support.waiting import eventually

RUNS = 100
CONFIG = o.macvlan("10.1.0.0/24")


def milliseconds(call: dict[str, Any]) -> float:
    started = time.perf_counter()
    subprocess.run(**call, check=True)
    return (time.perf_counter() - started) * 1000


async def measure(host: Host, driver: Child, sandbox: Namespace) -> None:
    await eventually(host.nics)
    pod, claim = await host.place(
        read(o.subnet("net", "10.1.0.0/24"), o.template("t", o.network(CONFIG)), o.pod("p", "t"))
    )
    if error := await host.call("Prepare", claim):
        raise SystemExit(error)
    (plugin,) = render(CONFIG, lease_of(claim).attachments[0], pod.uid)

    def chained(command: str) -> dict[str, Any]:
        return host.chained(command, pod.uid, "s", sandbox.path)

    def direct(command: str) -> dict[str, Any]:
        call = chained(command)
        call["env"]["CNI_IFNAME"] = "net1"
        return call | {"args": [host.paths.bin_dir / "macvlan"], "input": json.dumps(plugin).encode()}

    times: dict[object, list[float]] = {"ordinary": [], chained: [], direct: []}
    for _ in range(RUNS):
        times["ordinary"].append(milliseconds(host.chained("ADD", "stranger", "other", sandbox.path)))
        for way in (chained, direct):
            times[way].append(milliseconds(way("ADD")))
            if addresses_of(interfaces(sandbox.pid)["net1"]) != ["10.1.0.1/24"]:
                raise SystemExit("the interface was not made")
            milliseconds(way("DEL"))
    ordinary, through, alone = map(statistics.median, times.values())
    peak = next(line for line in Path(f"/proc/{driver.process.pid}/status").read_text().splitlines() if "VmHWM" in line)
    rows = [
        ("added to an ordinary pod's sandbox", f"{ordinary:.2f} ms"),
        ("macvlan attached through the driver", f"{through:.2f} ms"),
        ("macvlan plugin called directly", f"{alone:.2f} ms"),
        ("the first against the second", f"{through / alone:.2f} times"),
        ("the driver's peak memory", f"{int(peak.split()[1]) * 1024 / 1e6:.0f} MB"),
    ]
    table([f"NODE DRIVER, MEDIANS OF {RUNS}", "COST"], rows)


async def main(plane: ControlPlane, folder: Path, sandbox: Namespace) -> None:
    async with RestClient.open(plane.kubeconfig) as port:
        host = Host(folder, port)
        paths = {"kubelet-dir": folder, "state-dir": host.paths.state_dir, "kubeconfig": plane.kubeconfig}
        paths |= {"cni-bin-dir": host.paths.bin_dir, "cni-conf-dir": host.paths.conf_dir}
        flags = ["--node-name=n1", "--parent=eth0", *(f"--{name}={path}" for name, path in paths.items())]
        driver = Child("node-driver", [*MOORLINE, "node-driver", *flags], folder / "driver.log")
        try:
            async with host.connected():
                await measure(host, driver, sandbox)
        finally:
            stop([driver])


if __name__ == "__main__":
    with (
        private_network(),
        tempfile.TemporaryDirectory() as scratch,
        ControlPlane.running(Path(scratch, "plane")) as control_plane,
        Namespace() as namespace,
    ):
        control_plane.apply(o.node("n1"))
        asyncio.run(main(control_plane, Path(scratch), namespace))
