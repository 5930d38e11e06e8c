"""Adds up the overview's figures, and says of each which parts of the fleet are missing from it or old. Pure."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from moorline_cli.commands.ui.snapshot import IPAM, SCHEDULER, Reading, Snapshot, cluster_source
from moorline_cli.commands.ui.summary import backlogs
from moorline_common import messages as m

R = TypeVar("R")


class Figure(NamedTuple):
    value: int | None
    """None if no part is known."""
    missing: Sequence[str] = ()
    """The sources that are not counted."""
    old: Sequence[str] = ()
    """The sources that are counted with their last answers."""


class Figures(NamedTuple):
    ready_clusters: Figure
    nodes: Figure
    pods: Figure
    pending: Figure
    addresses: Figure
    vlans: Figure


def figures_of(snapshot: Snapshot) -> Figures:
    def ready(fleet: m.Clusters) -> int:
        return sum(cluster.state == "ready" for cluster in fleet.clusters)

    heartbeats = snapshot.by_source(
        {
            name: Reading(cluster, trouble="silent" if cluster.state == "silent" else snapshot.clusters.trouble)
            for name, cluster in snapshot.cluster_reports.items()
        }
    )
    return Figures(
        ready_clusters=_sum({SCHEDULER: snapshot.clusters}, ready),
        nodes=_sum(heartbeats, lambda cluster: cluster.nodes),
        pods=_sum(heartbeats, lambda cluster: cluster.pods),
        pending=_sum(backlogs(snapshot), lambda overview: overview.backlog.pods),
        addresses=_addresses(snapshot),
        vlans=_sum(snapshot.by_source(snapshot.overviews), lambda overview: overview.vlans),
    )


def _addresses(snapshot: Snapshot) -> Figure:
    """Adds those outside every Subnet to ipam's count, which has a cluster's use as of that cluster's last report."""
    in_subnets = _sum({IPAM: snapshot.subnets}, lambda subnets: subnets.used)
    if in_subnets.value is None:
        return in_subnets
    outside = _sum(snapshot.by_source(snapshot.overviews), lambda overview: overview.own_addresses)
    granted = {share.cluster for subnet in snapshot.subnet_reports.values() for share in subnet.clusters}
    cut_off = [cluster_source(name) for name in sorted(granted) if snapshot.is_cut_off(name)]
    old = list(dict.fromkeys((*in_subnets.old, *cut_off, *outside.old)))
    missing = [source for source in outside.missing if source not in old]
    return Figure(in_subnets.value + (outside.value or 0), missing, old)


def _sum(readings: Mapping[str, Reading[R]], count: Callable[[R], int | None]) -> Figure:
    counts = {source: count(one.value) if one.value else None for source, one in readings.items()}
    known = {source: number for source, number in counts.items() if number is not None}
    return Figure(
        value=sum(known.values()) if known or not readings else None,
        missing=[source for source in counts if source not in known],
        old=[source for source in known if readings[source].trouble],
    )
