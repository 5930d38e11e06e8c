"""The search page. A text is looked for in all names, and an address or a VLAN id among the holders too."""

import asyncio
from typing import Any

from moorline_cli.commands.ui import summary
from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.pages.holders import addresses_of, addresses_or_none, vlan_in
from moorline_cli.commands.ui.visit import PREVIEW, Page, Visit
from moorline_common import messages as m


async def search(visit: Visit, finder: Finder) -> Page:
    text = visit.text("q")
    if not text:
        return Page("search", "Search", {"names": None, "holders": None})
    query = m.FindHolders(addresses=addresses_or_none(text), vlan=vlan_in(text))
    names, holders = await asyncio.gather(_by_name(finder, text), _by_holding(finder, query))
    return Page("search", f"Search for {text}", {"names": names, "holders": holders})


async def _by_name(finder: Finder, text: str) -> dict[str, Any]:
    """Returns what is found of each kind, under the path of that kind's list."""
    workloads, pods, nodes = await asyncio.gather(
        finder.workloads(m.FindWorkloads(PREVIEW, text=text)),
        finder.pods(m.FindPods(PREVIEW, text=text)),
        finder.nodes(m.FindNodes(PREVIEW, text=text)),
    )
    return {
        "clusters": summary.clusters(finder.snapshot, PREVIEW, text),
        "workloads": workloads,
        "pods": pods,
        "nodes": nodes,
        "subnets": summary.subnets(finder.snapshot, PREVIEW, text),
        "groups": summary.groups(finder.snapshot, PREVIEW, text),
    }


async def _by_holding(finder: Finder, query: m.FindHolders) -> dict[str, Any] | None:
    if query.addresses is None and query.vlan is None:
        return None
    leases, (reservations, gaps), history = await asyncio.gather(
        finder.interfaces(m.FindInterfaces(query, PREVIEW)),
        finder.reservations(query),
        finder.history(m.FindHistory(addresses=query.addresses, vlan=query.vlan, limit=PREVIEW.limit)),
    )
    around = [
        name
        for name, subnet in finder.snapshot.subnet_reports.items()
        if query.addresses and query.addresses & addresses_of(subnet)
    ]
    return {
        "query": query,
        "leases": leases,
        "reservations": reservations,
        "reservation_gaps": [gap for gap in gaps if gap not in leases.gaps],
        "history": history,
        "subnets": around,
    }
