"""`moorline audit` collects what the hub, the clusters and their nodes hold, and reports where they disagree."""

import asyncio
import contextlib

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.audit.findings import AuditFinding, SiteHoldings, findings
from moorline_cli.options import Output
from moorline_cli.terminal import say, table
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable

_NODES_AT_ONCE = 256
_RECHECK_SECONDS = 2.5


def run(nats: Endpoint, output: Output) -> int:
    found, sites = asyncio.run(_audit(nats))
    leases = sum(len(site.holders) for site in sites)
    nodes = sum(holdings is not None for site in sites for holdings in site.nodes.values())
    counts = {"clusters": len(sites), "nodes": nodes, "leases": leases, "kept": sum(len(site.kept) for site in sites)}
    if not printers.as_data(output, {"findings": found, **counts}):
        if found:
            table(["FINDING", "DETAIL"], ((finding.kind, finding.message) for finding in found))
            say()
        faults = sum(finding.kind in ("duplicate", "orphan") for finding in found) or "no"
        say(f"Compared {leases} leases in {len(sites)} clusters with {nodes} nodes: {faults} duplicates or orphans.")
    return int(any(finding.fails for finding in found))


async def _audit(nats: Endpoint) -> tuple[list[AuditFinding], list[SiteHoldings]]:
    """Audits the fleet.

    Its records are not read at one instant, so a fault counts only if a second pass shows it too.
    """
    async with HubClient.at(nats) as hub:
        found, sites = await _audit_once(hub)
        if any(finding.fails for finding in found):
            await asyncio.sleep(_RECHECK_SECONDS)
            earlier = set(found)
            found, sites = await _audit_once(hub)
            found = [finding for finding in found if finding in earlier or finding.kind not in ("duplicate", "orphan")]
    return found, sites


async def _audit_once(hub: HubClient) -> tuple[list[AuditFinding], list[SiteHoldings]]:
    books = await hub.call(subjects.BOOKS, m.Empty())
    grantees = {name for grants in books.grants.values() for name in grants}
    clusters = sorted(grantees.union(await hub.cluster_names()))
    semaphore = asyncio.Semaphore(_NODES_AT_ONCE)

    async def of_node(cluster: str, node: str) -> m.NodeHoldings | None:
        async with semaphore:
            with contextlib.suppress(Unavailable):
                return await hub.bus.call(subjects.NODE_HOLDINGS, m.Empty(), cluster, node)
        return None

    async def of_cluster(cluster: str, holders: list[m.Holder] | None) -> SiteHoldings | None:
        with contextlib.suppress(Unavailable):
            if holders is not None:
                survey = await hub.bus.call(subjects.SURVEY, m.Empty(), cluster)
                nodes = sorted({*survey.nodes, *(holder.lease.node for holder in holders)})
                answers = await asyncio.gather(*(of_node(cluster, node) for node in nodes))
                by_node = dict(zip(nodes, answers, strict=True))
                unleased = (await hub.unleased_holders(m.FindHolders(), [cluster]))[cluster]
                kept = (await hub.kept_holders(m.FindHolders(), [cluster]))[cluster]
                amiss = survey.set_aside, survey.double_allocations
                return SiteHoldings(survey.grants, holders, by_node, *amiss, tuple(unleased), tuple(kept))
        return None

    holders_by_cluster = await hub.holders(m.FindHolders(), clusters)
    sites = await asyncio.gather(*(of_cluster(name, holders) for name, holders in holders_by_cluster.items()))
    copies = (await hub.call(subjects.HUB_OVERVIEW, m.Empty())).duplicates
    return findings(books, dict(zip(clusters, sites, strict=True)), copies), [site for site in sites if site]
