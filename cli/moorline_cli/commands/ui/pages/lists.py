"""The pages that show one list in full, a window at a time."""

from typing import Any, Literal

from moorline_cli.commands.ui import summary
from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.found import Found, found_among, gaps_in
from moorline_cli.commands.ui.notices import notices_of
from moorline_cli.commands.ui.snapshot import SCHEDULER, Snapshot
from moorline_cli.commands.ui.visit import Page, PageError, Visit
from moorline_common import messages as m

_POD_STATES: tuple[Literal["pending", "stuck"], ...] = ("pending", "stuck")
_NODE_FILTERS: tuple[Literal["faults", "vlans"], ...] = ("faults", "vlans")
_POD_TITLES = {None: "Pods", "pending": "Pending pods", "stuck": "Pods whose deletion is stuck"}
_NODE_TITLES = {None: "Nodes", "faults": "Nodes whose driver does not work", "vlans": "Nodes with VLAN ids in use"}


def known_cluster(snapshot: Snapshot, name: str) -> m.ClusterReport:
    """Returns the cluster's report. Raises PageError if the scheduler does not list it."""
    if name not in snapshot.cluster_reports:
        raise PageError.missing(f"cluster {name}", name, gaps_in({SCHEDULER: snapshot.clusters}))
    return snapshot.cluster_reports[name]


def cluster_asked(visit: Visit, finder: Finder) -> str | None:
    """Returns the cluster that the URL's query names, if any. Raises PageError."""
    name = visit.text("cluster")
    return known_cluster(finder.snapshot, name).name if name else None


async def notices(visit: Visit, finder: Finder) -> Page:
    rows = (((f"{number:06}",), notice) for number, notice in enumerate(notices_of(finder.snapshot)))
    return _page("notices", "Notices", found_among(rows, visit.window), has_filter=False)


async def clusters(visit: Visit, finder: Finder) -> Page:
    return _page("clusters", "Clusters", summary.clusters(finder.snapshot, visit.window, visit.text("q")))


async def subnets(visit: Visit, finder: Finder) -> Page:
    cluster = cluster_asked(visit, finder)
    return _page("subnets", "Subnets", summary.subnets(finder.snapshot, visit.window, visit.text("q"), cluster))


async def groups(visit: Visit, finder: Finder) -> Page:
    cluster = cluster_asked(visit, finder)
    return _page("groups", "Node groups", summary.groups(finder.snapshot, visit.window, visit.text("q"), cluster))


async def nodes(visit: Visit, finder: Finder) -> Page:
    request = m.FindNodes(visit.window, text=visit.text("q"), having=visit.choice("having", _NODE_FILTERS))
    return _page("nodes", _NODE_TITLES[request.having], await finder.nodes(request, cluster_asked(visit, finder)))


async def workloads(visit: Visit, finder: Finder) -> Page:
    is_stuck = bool(visit.choice("state", ["stuck"]))
    request = m.FindWorkloads(visit.window, text=visit.text("q"), cluster=cluster_asked(visit, finder), stuck=is_stuck)
    title = "Applied objects whose deletion is stuck" if is_stuck else "Workloads"
    return _page("workloads", title, await finder.workloads(request))


async def pods(visit: Visit, finder: Finder) -> Page:
    request = m.FindPods(
        window=visit.window,
        text=visit.text("q"),
        cluster=cluster_asked(visit, finder),
        node=visit.text("node") or None,
        state=visit.choice("state", _POD_STATES),
        reason=visit.text("reason") or None,
    )
    title = "Pods that wait for one reason" if request.reason else _POD_TITLES[request.state]
    return _page("pods", title, await finder.pods(request))


async def reasons(visit: Visit, finder: Finder) -> Page:
    found = await finder.reasons(visit.window, cluster_asked(visit, finder))
    return _page("reasons", "Pending pods by reason", found, has_filter=False)


def _page(kind: str, title: str, found: Found[Any], *, has_filter: bool = True) -> Page:
    return Page("list", title, {"kind": kind, "found": found, "has_filter": has_filter})
