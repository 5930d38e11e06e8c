"""Checks nodes: their NICs, as the API server or the agent sees them, and their drivers' health. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from moorline_cli.commands.doctor.results import Check
from moorline_cli.wording import counted, listed
from moorline_common.messages import DriverHealth, NodeEntry

_LOGS = "`kubectl -n moorline-system logs POD`"
_MOST_CAUSES = 5


class _DriverCheck(NamedTuple):
    name: str
    fault_of: Callable[[DriverHealth], str]
    healthy: str
    remedy: str


_DRIVER_CHECKS = (
    _DriverCheck(
        name="kubelet-plugin",
        fault_of=lambda driver: driver.registration_fault,
        healthy="registered with the kubelet",
        remedy="See that the kubelet runs, and that the driver's --kubelet-dir and volumes are at the kubelet's "
        "--root-dir.",
    ),
    _DriverCheck(
        name="runtime",
        fault_of=lambda driver: driver.runtime_fault,
        healthy="the container runtime calls the driver through NRI, and has its hook",
        remedy="Run containerd 2.0 or later with NRI and CDI on, as they are by default. See that the driver's "
        "--nri-socket, --cdi-dir and volumes are the container runtime's.",
    ),
    _DriverCheck(
        name="slice-writes",
        fault_of=lambda driver: driver.slice_fault,
        healthy="the driver can publish its NICs",
        remedy="See that the node reaches the API server, and run `moorline doctor --kubeconfig FILE` to check its "
        "rights.",
    ),
)


def nics(clusters: Mapping[str, Sequence[NodeEntry]]) -> Iterator[Check]:
    """Checks that nodes offer NICs.

    A node may have no NIC to spare. But if no working node of a cluster offers one, something is set up wrongly.
    """
    remedy = (
        "A driver offers only NICs that are up and on which the host has no address, unless --parent (MOORLINE_PARENT) "
        "names them, or --share-host-nic opens them to definitions. It also needs a container runtime with NRI, and "
        "the standard plugins, `static` among them."
    )
    clusters_without_nics = [
        name
        for name, nodes in clusters.items()
        if any(node.state == "ready" for node in nodes) and not any(node.nics for node in nodes)
    ]
    all_nodes = {_node_name(cluster, node.name): node for cluster, nodes in clusters.items() for node in nodes}
    nodes_without_nics = [
        _node_name(cluster, node.name)
        for cluster, nodes in clusters.items()
        for node in nodes
        if cluster not in clusters_without_nics and not node.nics
    ]
    if clusters_without_nics:
        names = listed(name or "the cluster" for name in clusters_without_nics)
        yield Check("nics", "failed", f"no node of {names} offers a NIC", remedy)
    if nodes_without_nics:
        yield Check("nics", "warning", f"no NIC is offered on {listed(nodes_without_nics)}", remedy)
    if not all_nodes:
        yield Check("nics", "skipped", "there are no nodes")
    elif not clusters_without_nics and not nodes_without_nics:
        offered = counted(sum(node.nics for node in all_nodes.values()), "NIC")
        yield Check("nics", "ok", f"{offered} on {counted(len(all_nodes), 'node')}")


def drivers(
    clusters: Mapping[str, Sequence[NodeEntry]], answers: Mapping[str, Mapping[str, DriverHealth]]
) -> Iterator[Check]:
    """Checks that each node's driver answers, and reports the faults that the drivers name, grouped by cause."""
    answering: dict[str, DriverHealth] = {}
    for cluster, by_node in answers.items():
        answering |= {_node_name(cluster, node): driver for node, driver in sorted(by_node.items())}
    silent: dict[str, NodeEntry] = {}
    for cluster, entries in clusters.items():
        silent |= {_node_name(cluster, node.name): node for node in entries if node.name not in answers[cluster]}
    # Pods with claims can be sent to these, and would not start.
    needed = {
        name for name, node in silent.items() if node.state == "ready" or (node.state == "no-kubelet" and node.nics)
    }
    if needed:
        remedy = (
            "See that the DaemonSet moorline-node-driver has a pod there, and that it reaches the site's NATS leaf: "
            f"`kubectl -n moorline-system get pods -o wide`, then {_LOGS}."
        )
        yield Check("node-drivers", "failed", f"no driver answers for {listed(sorted(needed))}", remedy)
    if down := sorted(silent.keys() - needed):
        remedy = "Bring the node back. If it is dead, `moorline release --node NAME` frees what its deleted pods held."
        yield Check("node-drivers", "warning", f"neither a kubelet nor a driver works on {listed(down)}", remedy)
    real = {name: driver for name, driver in answering.items() if not driver.simulated}
    if answering and not silent:
        simulated = f", {len(answering) - len(real)} simulated" if len(real) < len(answering) else ""
        yield Check("node-drivers", "ok", f"answering for {counted(len(answering), 'node')}{simulated}")
    for check, fault_of, healthy, remedy in _DRIVER_CHECKS:
        causes: dict[str, list[str]] = {}
        for name, driver in real.items():
            if fault := fault_of(driver):
                causes.setdefault(fault, []).append(name)
        ranked = sorted(causes.items(), key=lambda pair: -len(pair[1]))
        for fault, nodes in ranked[:_MOST_CAUSES]:
            yield Check(check, "failed", f"{listed(nodes)}: {fault}", remedy)
        if others := [node for _, nodes in ranked[_MOST_CAUSES:] for node in nodes]:
            yield Check(check, "failed", f"{listed(others)}: other causes", f"Read those drivers' logs: {_LOGS}.")
        if not real:
            yield Check(check, "skipped", "no real node's driver answers")
        elif not causes:
            yield Check(check, "ok", f"{healthy} on {counted(len(real), 'node')}")
    yield _hooks(real)


def _hooks(drivers: Mapping[str, DriverHealth]) -> Check:
    """Lists the pods that lack the hook, such as those from before an upgrade from version 0.1.0."""
    pods = [f"{'/'.join(pod)} on {node}" for node, driver in drivers.items() for pod in driver.unguarded_pods]
    if not drivers:
        return Check("pod-hooks", "skipped", "no real node's driver answers")
    if not pods:
        return Check("pod-hooks", "ok", "every pod with interfaces has the hook")
    message = f"the hook is missing from {counted(len(pods), 'pod')}: {', '.join(pods)}"
    remedy = (
        "Restart them, as with `kubectl rollout restart`. Until then, one whose sandbox is made anew while its node's "
        "driver is down can run without its interfaces."
    )
    return Check("pod-hooks", "warning", message, remedy)


def _node_name(cluster: str, node: str) -> str:
    return f"{cluster}/{node}" if cluster else node
