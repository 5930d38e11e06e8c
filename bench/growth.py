"""How the CPU time of `plan` grows with its job, and how long a large one takes."""

import json
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench import rig
from bench.results import Figure, progress
from moorline_model.codec import encode
from tests.support import growth
from tests.support import objects as o
from tests.support.fleet import MOORLINE

_SIZES = {
    "a Subnet for each rack": 300,
    "racks that fill up": 300,
    "a template for each rack": 300,
    "anti-affinity for each app": 1000,
    "topology spread": 1000,
    "topology spread of one app": 1000,
    "a toleration for each app": 1000,
    "many clusters": 100,
}
"""The smaller job has to cost well more than the noise in the command's start."""


def _cpu_seconds(objects: list[object], runs: int) -> float:
    """Returns the median CPU time of the whole command."""
    seconds = []
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        Path(file.name).write_bytes(encode({"apiVersion": "v1", "kind": "List", "items": o.flat(objects)}))
        for _ in range(runs):
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            printed = subprocess.run([*MOORLINE, "plan", "-o", "json", "-f", file.name], capture_output=True).stdout
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            seconds.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
            if problem := next(growth.problems(objects, json.loads(printed)["pods"]), None):
                raise SystemExit(problem)
    return statistics.median(seconds)


def _large_plan(nodes: int, pods: int) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "all.yaml")
        file.write_text(o.as_yaml(list(rig.hosts(nodes)), rig.subnets(), rig.templates(), rig.pods(pods)))
        started = time.perf_counter()
        printed = subprocess.run([*MOORLINE, "plan", "-o", "json", "-f", file], capture_output=True, check=True).stdout
        seconds = time.perf_counter() - started
    attached = [(pod["node"], each) for pod in json.loads(printed)["pods"] for each in pod["attachments"]]
    given = {thing for node, each in attached for thing in ((node, each["vlan"]), *each["addresses"])}
    if len(given) != 3 * pods:
        raise SystemExit(f"plan gave {len(given)} different VLAN ids and addresses to {pods} pods")
    name = f"plan of {pods:,} pods on {nodes:,} nodes"
    return Figure(name, seconds, "s", "under", 15, "the whole command, from YAML")


async def measure(*, quick: bool) -> list[Figure]:
    runs = 1 if quick else 3
    start = _cpu_seconds([o.node("n"), o.pod("p")], runs)
    figures = [Figure("CPU for a plan of one pod, which the rest leave out", start, "s")]
    for name, size in ({"many clusters": 2} if quick else _SIZES).items():
        progress(name)
        small, large = (_cpu_seconds(growth.JOBS[name](count), runs) - start for count in (size, 10 * size))
        note = f"{size:,}: {small:.2f} s; {10 * size:,}: {large:.2f} s"
        figures.append(Figure(f"{name}, ten times the job", large / max(small, 0.01), "times", "under", 15, note))
    return [*figures, _large_plan(*((20, 40) if quick else (5000, 10_000)))]
