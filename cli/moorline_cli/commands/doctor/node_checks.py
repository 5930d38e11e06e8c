"""Judges nodes: their NICs, as either side sees them, and what their drivers say of themselves. Pure."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from moorline_cli.commands.doctor.results import Check
from moorline_cli.wording import counted, listed
from moorline_common.messages import DriverHealth, NodeEntry

_LOGS = "`kubectl -n moorline-system logs POD`"
_MOST_CAUSES = 5
_FAULTS: tuple[tuple[str, Callable[[DriverHealth], str], str, str], ...] = (
    (
        "kubelet-plugin",
        lambda driver: driver.registration_fault,
        "registered with the kubelet",
        "See that the kubelet runs, and that the driver's --kubelet-dir and volumes are at the kubelet's --root-dir.",
    ),
    (
        "cni-chain",
        lambda driver: driver.chain_fault,
        "the chained plugin is in place",
        "Install the primary CNI under a name that sorts after 0-moorline.conflist, and see that the driver's "
        "--cni-conf-dir, --cni-bin-dir and volumes are the container runtime's folders.",
    ),
    (
        "slice-writes",
        lambda driver: driver.slice_fault,
        "the driver can publish its NICs",
        "See that the node reaches the API server, and run `moorline doctor --kubeconfig FILE` to check its rights.",
    ),
)


def nics(clusters: Mapping[str, Sequence[NodeEntry]]) -> Iterator[Check]:
    """A node may have no NIC to spare. But if no working node of a cluster offers one, something is set up wrongly."""
    remedy = (
        "A driver offers only NICs that are up and on which the host has no address, unless --parent (MOORLINE_PARENT) "
        "names them. It also needs its CNI chain, and the standard plugins, `static` among them."
    )
    barren = [
        name
        for name, nodes in clusters.items()
        if any(node.state == "ready" for node in nodes) and not any(node.nics for node in nodes)
    ]
    named = {_named(cluster, node.name): node for cluster, nodes in clusters.items() for node in nodes}
    bare = [_named(name, n.name) for name, nodes in clusters.items() if name not in barren for n in nodes if not n.nics]
    if barren:
        yield Check(
            "nics", "failed", f"no node of {listed(name or 'the cluster' for name in barren)} offers a NIC", remedy
        )
    if bare:
        yield Check("nics", "warning", f"no NIC is offered on {listed(bare)}", remedy)
    if not named:
        yield Check("nics", "skipped", "there are no nodes")
    elif not barren and not bare:
        offered = counted(sum(node.nics for node in named.values()), "NIC")
        yield Check("nics", "ok", f"{offered} on {counted(len(named), 'node')}")


def drivers(
    clusters: Mapping[str, Sequence[NodeEntry]], answers: Mapping[str, Mapping[str, DriverHealth]]
) -> Iterator[Check]:
    heard = {_named(name, node): driver for name, own in answers.items() for node, driver in sorted(own.items())}
    unheard = {
        _named(name, n.name): n for name, nodes in clusters.items() for n in nodes if n.name not in answers[name]
    }
    # Pods with claims can be sent to these, and would not start.
    needed = {name for name, n in unheard.items() if n.state == "ready" or (n.state == "no-kubelet" and n.nics)}
    if needed:
        remedy = (
            "See that the DaemonSet moorline-node-driver has a pod there, and that it reaches the site's NATS leaf: "
            f"`kubectl -n moorline-system get pods -o wide`, then {_LOGS}."
        )
        yield Check("node-drivers", "failed", f"no driver answers for {listed(sorted(needed))}", remedy)
    if down := sorted(unheard.keys() - needed):
        remedy = "Bring the node back. If it is dead, `moorline release --node NAME` frees what its deleted pods held."
        yield Check("node-drivers", "warning", f"neither a kubelet nor a driver works on {listed(down)}", remedy)
    real = {name: driver for name, driver in heard.items() if not driver.simulated}
    if heard and not unheard:
        simulated = f", {len(heard) - len(real)} simulated" * (len(real) < len(heard))
        yield Check("node-drivers", "ok", f"answering for {counted(len(heard), 'node')}{simulated}")
    for check, fault_of, healthy, remedy in _FAULTS:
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


def _named(cluster: str, node: str) -> str:
    return f"{cluster}/{node}" if cluster else node
