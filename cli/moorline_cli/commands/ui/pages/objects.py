"""The pages of one pod, workload, Subnet, node or cluster."""

import asyncio
from collections.abc import Sequence
from typing import TypeVar

from moorline_cli.commands.ui import summary
from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.found import Found, gaps_in
from moorline_cli.commands.ui.pages.holders import addresses_of, addresses_or_none, known_subnet
from moorline_cli.commands.ui.pages.lists import cluster_asked, known_cluster
from moorline_cli.commands.ui.snapshot import IPAM, SCHEDULER, cluster_source
from moorline_cli.commands.ui.visit import PREVIEW, Page, PageError, Visit
from moorline_common import messages as m
from moorline_model import kinds

Row = TypeVar("Row", m.PodRow, m.WorkloadRow)
_NAMESAKES = m.Window(limit=500)


async def pod(visit: Visit, finder: Finder) -> Page:
    """Shows the pod that `moorline explain` would, with `--cluster` if the URL names a cluster."""
    key = visit.path["namespace"], visit.path["name"]
    cluster = cluster_asked(visit, finder)
    title = f"Pod {'/'.join(key)}"
    found = await finder.pods(m.FindPods(_NAMESAKES, pod=key))
    if cluster:
        there = [row for row in found.rows if row.report.cluster == cluster]
        rows = [row for row in there if row.home] or there
    else:
        rows = [row for row in found.rows if not row.home] or list(found.rows)
    if len(rows) > 1 and not cluster:
        return Page("namesakes", title, {"kind": "pods", "found": found})
    row = _first(rows, found, f"pod {'/'.join(key)}", key[1], cluster)
    answer = await finder.explanation(m.Explain(key, row.home or None))
    values = {
        "row": row,
        "answer": answer,
        "namesakes": _others(found, row),
        "is_address": addresses_or_none,
    }
    return Page("pod", title, values)


async def workload(visit: Visit, finder: Finder) -> Page:
    """Shows the workload that was applied to the hub, or else the one that was made in a cluster."""
    reference = m.Reference(visit.path["kind"], visit.path["namespace"], visit.path["name"])
    cluster = cluster_asked(visit, finder)
    title = f"{reference.kind} {'/'.join(reference.key)}"
    found = await finder.workloads(m.FindWorkloads(_NAMESAKES, workload=reference))
    rows = [row for row in found.rows if row.home == (cluster or "")] or ([] if cluster else list(found.rows))
    if len(rows) > 1:
        return Page("namesakes", title, {"kind": "workloads", "found": found})
    is_watched = reference.kind in (kinds.DEPLOYMENT.name, kinds.STATEFUL_SET.name)  # agents know others by their pods
    sought = title if is_watched else f"{title} that was applied to the hub or has a pod"
    row = _first(rows, found, sought, reference.name, cluster)
    request = m.FindPods(visit.window, cluster=row.home or None, workload=reference, from_hub=not row.home)
    pods = await finder.pods(request)
    involved = {cluster_source(share.cluster) for share in row.report.clusters} | (set() if row.home else {SCHEDULER})
    pods = pods._replace(gaps=[gap for gap in pods.gaps if gap.source in involved])
    return Page("workload", title, {"row": row, "pods": pods, "namesakes": _others(found, row)})


async def subnet(visit: Visit, finder: Finder) -> Page:
    report = known_subnet(finder.snapshot, visit.path["name"])
    request = m.FindInterfaces(m.FindHolders(report.network, addresses_of(report)), visit.window)
    leases, books = await asyncio.gather(finder.interfaces(request), finder.books())
    declared = next((one for one in books.value.subnets if one.name == report.name), None) if books.value else None
    values = {"subnet": report, "declared": declared, "gaps": gaps_in({IPAM: books}), "leases": leases}
    return Page("subnet", f"Subnet {report.name}", values)


async def node(visit: Visit, finder: Finder) -> Page:
    cluster, name = known_cluster(finder.snapshot, visit.path["cluster"]).name, visit.path["name"]
    found, pods, leases = await asyncio.gather(
        finder.nodes(m.FindNodes(node=name), cluster),
        finder.pods(m.FindPods(PREVIEW, cluster=cluster, node=name)),
        finder.interfaces(m.FindInterfaces(m.FindHolders(node=name), visit.window), cluster),
    )
    if not (found.rows or pods.rows or leases.total):  # a deleted node may still have pods and leases
        raise PageError.missing(f"node {name} in cluster {cluster}", name, found.gaps)
    values = {"home": cluster, "node": name, "found": found, "pods": pods, "leases": leases}
    return Page("node", f"Node {name}", values)


async def cluster(visit: Visit, finder: Finder) -> Page:
    report = known_cluster(finder.snapshot, visit.path["cluster"])
    name = report.name
    nodes, workloads, reasons = await asyncio.gather(
        finder.nodes(m.FindNodes(PREVIEW), name),
        finder.workloads(m.FindWorkloads(PREVIEW, cluster=name)),
        finder.reasons(PREVIEW, name),
    )
    values = {
        "report": report,
        "nodes": nodes,
        "workloads": workloads,
        "reasons": reasons,
        "subnets": summary.subnets(finder.snapshot, PREVIEW, cluster=name),
        "groups": summary.groups(finder.snapshot, PREVIEW, cluster=name),
    }
    return Page("cluster", f"Cluster {name}", values)


def _first(rows: Sequence[Row], found: Found[Row], what: str, name: str, cluster: str | None) -> Row:
    """Returns the first row. Raises PageError if there is none, naming only who could have had the object."""
    if rows:
        return rows[0]
    if cluster is None:
        raise PageError.missing(what, name, found.gaps)
    gaps = [gap for gap in found.gaps if gap.source in (SCHEDULER, cluster_source(cluster))]
    raise PageError.missing(f"{what} in cluster {cluster}", name, gaps)


def _others(found: Found[Row], shown: Row) -> list[Row]:
    return [row for row in found.rows if row is not shown]
