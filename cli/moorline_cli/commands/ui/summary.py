"""Reads from a snapshot the lists that it holds in full, and the first rows of the others. Pure."""

from moorline_cli.commands.ui.found import Found, found_among, found_in, gaps_in
from moorline_cli.commands.ui.snapshot import IPAM, SCHEDULER, Reading, Snapshot
from moorline_common import messages as m
from moorline_common.listings import HIGHLIGHTS, descending, rank_of
from moorline_model.api.reports import GroupReport


def clusters(snapshot: Snapshot, window: m.Window, text: str = "") -> Found[m.ClusterReport]:
    """Lists the clusters whose names have the text, silent ones first."""
    rows = (
        ((rank, str(cluster.state == "ready"), name), cluster)
        for name, cluster in snapshot.cluster_reports.items()
        if (rank := rank_of(text, name)) is not None
    )
    return found_among(rows, window, gaps_in({SCHEDULER: snapshot.clusters}))


def subnets(snapshot: Snapshot, window: m.Window, text: str = "", cluster: str | None = None) -> Found[m.SubnetReport]:
    """Lists, by name, the Subnets whose names or CIDRs have the text, and of which the cluster has a grant."""
    rows = []
    for name, subnet in snapshot.subnet_reports.items():
        rank = "1" if text and text.lower() in subnet.cidr else rank_of(text, name)
        if rank is not None and cluster in (None, *(share.cluster for share in subnet.clusters)):
            rows.append(((rank, name), subnet))
    return found_among(rows, window, gaps_in({IPAM: snapshot.subnets}))


def fullest_subnets(snapshot: Snapshot, window: m.Window) -> Found[m.SubnetReport]:
    """Returns the fullest Subnets, sorted by name so that they do not change places as they fill."""
    reports = snapshot.subnet_reports
    rows = (((descending(10**9 * one.used // (one.total or 1)), name), one) for name, one in reports.items())
    found = found_among(rows, window, gaps_in({IPAM: snapshot.subnets}))
    return found._replace(rows=sorted(found.rows, key=lambda subnet: subnet.name))


def groups(snapshot: Snapshot, window: m.Window, text: str = "", cluster: str | None = None) -> Found[GroupReport]:
    """Lists the node groups whose names have the text, busy or troubled ones first."""
    readings = {name: reading for name, reading in snapshot.groups.items() if cluster in (None, name)}
    rows = (
        ((str(group.state == "ready"), group.cluster, group.group), group)
        for reading in readings.values()
        if reading.value
        for group in reading.value.groups
        if text.lower() in group.group.partition("/")[2].lower()
    )
    return found_among(rows, window, gaps_in(snapshot.by_source(readings)))


def backlogs(snapshot: Snapshot) -> dict[str, Reading[m.ClusterOverview | m.HubOverview]]:
    """Returns, by source, the answers that count waiting pods."""
    return snapshot.by_source(snapshot.overviews, snapshot.pods)


def highlights(snapshot: Snapshot) -> dict[str, Reading[m.Highlights]]:
    return snapshot.by_source(snapshot.highlights, snapshot.hub_highlights)


def workloads(snapshot: Snapshot) -> Found[m.WorkloadRow]:
    return found_in(highlights(snapshot), HIGHLIGHTS, lambda answer: answer.workloads)


def stuck_pods(snapshot: Snapshot) -> Found[m.PodRow]:
    return found_in(_current(highlights(snapshot)), HIGHLIGHTS, lambda answer: answer.stuck_pods)


def stuck_objects(snapshot: Snapshot) -> Found[m.WorkloadRow]:
    return found_in(_current({SCHEDULER: snapshot.hub_highlights}), HIGHLIGHTS, lambda answer: answer.stuck_objects)


def faulty_nodes(snapshot: Snapshot) -> Found[m.NodeRow]:
    return found_in(_current(snapshot.by_source(snapshot.highlights)), HIGHLIGHTS, lambda answer: answer.faulty_nodes)


def _current(readings: dict[str, Reading[m.Highlights]]) -> dict[str, Reading[m.Highlights]]:
    """Drops old answers. A fault that was seen before a cluster went silent may be over."""
    return {source: Reading(trouble=one.trouble) if one.trouble else one for source, one in readings.items()}
