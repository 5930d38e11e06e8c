"""Pods bound a second on a full cluster, where each has to preempt three others: by Moorline and by kube-scheduler.

The cluster and pods have the shape of Kubernetes' own PreemptionBasic benchmark. Victims have no grace period.
"""

import statistics
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from bench.cluster import CONTENDERS, bound_a_second
from bench.planes import preload
from bench.results import Figure, progress
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json
from tests.support import objects as o
from tests.support.control_plane import ControlPlane

_LONGEST_SECONDS = 180
_SETTINGS = {"namespace": "default", "schedulerName": names.SCHEDULER, "terminationGracePeriodSeconds": 0}


def _full_cluster(nodes: int) -> Iterator[Json]:
    for node in (f"node-{number}" for number in range(nodes)):
        yield o.node(node, 4)
        for number in range(4):
            pod = o.pod(f"low-{node}-{number}", requests={"cpu": "900m"}, nodeName=node, priority=0, **_SETTINGS)
            yield pod | {"status": {"phase": "Running", "qosClass": "Burstable"}}


async def _check(port: RestClient, contender: str, nodes: int) -> int:
    """Returns how many pods were preempted needlessly. No node may end with more than it has room for."""
    pods = [pod for pod in (await port.list(kinds.POD)).objects if pod.spec.node_name and pod.name != "first"]
    used: Counter[str] = Counter()
    for pod in pods:
        used[pod.spec.node_name] += 3000 if pod.spec.priority else 900
    if max(used.values()) > 4000:
        raise SystemExit(f"{contender} has overfilled a node: {used.most_common(1)}")
    urgent = sum(bool(pod.spec.priority) for pod in pods)
    return 4 * nodes - 3 * urgent - (len(pods) - urgent)


async def _run(contender: str, nodes: int) -> float:
    with tempfile.TemporaryDirectory() as folder, ControlPlane.running(Path(folder)) as plane:
        plane.apply(o.priority_class("urgent", 10))
        await preload(plane, _full_cluster(nodes))
        async with CONTENDERS[contender](plane), RestClient.open(plane.kubeconfig) as port:
            if not await bound_a_second(port, [o.pod("first", **_SETTINGS)], _LONGEST_SECONDS):
                raise SystemExit(f"{contender} binds no pod")
            pods = o.pods(nodes, requests={"cpu": "3"}, priorityClassName="urgent", **_SETTINGS)
            rate = await bound_a_second(port, pods, _LONGEST_SECONDS)
            if (needless := await _check(port, contender, nodes)) and contender == "Moorline":
                raise SystemExit(f"Moorline has preempted {needless} pods too many")
    return rate


async def measure(*, quick: bool) -> list[Figure]:
    nodes, runs = (5, 1) if quick else (500, 3)
    rates: dict[str, list[float]] = {"Moorline": [], "kube-scheduler": []}
    for turn in range(1, runs + 1):
        for contender, own in rates.items():
            own.append(await _run(contender, nodes))
            progress(f"run {turn} of {runs}: preemption, {contender}: {own[-1]:.1f} pods/s")
    ours, theirs = map(statistics.median, rates.values())
    spans = [f"{statistics.median(own):.1f} ({min(own):.1f} to {max(own):.1f})" for own in rates.values()]
    label = f"preemption, {nodes} full nodes"
    return [
        Figure(label, ours, "pods/s", note=spans[0]),
        Figure(f"{label}, against kube-scheduler", ours / max(theirs, 0.01), "times", "at least", 1, spans[1]),
    ]
