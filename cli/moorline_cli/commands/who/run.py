"""`moorline who` shows which pods hold an address or a VLAN id, who keeps it, and what reserves it."""

import asyncio
import contextlib

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.who import history
from moorline_cli.commands.who.reservations import reservation_lines, reserving_pools, reserving_subnets, set_aside_in
from moorline_cli.options import Output
from moorline_cli.queries import addresses_in
from moorline_cli.terminal import CommandError, complain, say, table
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_common.summaries import holder_reports


def query_of(address: str | None, vlan: int | None, network: str | None) -> m.FindHolders:
    if address is None and vlan is None:
        raise CommandError("say which: an address, or --vlan ID", 2)
    return m.FindHolders(network, None if address is None else addresses_in(address), vlan)


def run(nats: Endpoint, query: m.FindHolders, output: Output) -> int:
    return asyncio.run(_who(nats, query, output))


def run_history(nats: Endpoint, query: m.FindHolders, at: str | None, limit: int, output: Output) -> int:
    moment = None if at is None else history.parse_time(at)
    return asyncio.run(
        history.show(nats, m.FindHistory(query.network, query.addresses, query.vlan, moment, limit), output)
    )


async def _books(hub: HubClient, *, needed: bool) -> m.Books:
    """Returns the Subnets and VlanPools. A question about a VLAN id alone is answered without the ipam service too."""
    if needed:
        return await hub.call(subjects.BOOKS, m.Empty())
    with contextlib.suppress(Unavailable):
        return await hub.bus.call(subjects.BOOKS, m.Empty())
    return m.Books({}, ())


async def _who(nats: Endpoint, query: m.FindHolders, output: Output) -> int:
    async with HubClient.at(nats) as hub:
        answers = await hub.holders(query, await hub.cluster_names())
        answering = [name for name, holders in answers.items() if holders is not None]
        unleased = await hub.unleased_holders(query, answering)
        kept = await hub.kept_holders(query, answering)
        books = await _books(hub, needed=query.addresses is not None)
        surveyed = answering if query.addresses else []
        surveys = {cluster: await hub.bus.call(subjects.SURVEY, m.Empty(), cluster) for cluster in surveyed}
    set_aside = set_aside_in(surveys, query)
    found = [
        report
        for cluster, holders in (*answers.items(), *unleased.items(), *kept.items())
        for holder in holders or ()
        for report in holder_reports(cluster, holder, query)
    ]
    silent = [cluster for cluster, holders in answers.items() if holders is None]
    reserving = reserving_subnets(books, query)
    pools = reserving_pools(books, query)
    answer = {"holders": found, "reservedBy": reserving, "setAside": set_aside, "silentClusters": silent}
    if not printers.as_data(output, answer | {"vlanPools": pools}):
        if found:
            table(["POD", "STATE", "CLUSTER", "NODE", "INTERFACE", "VLAN", "NETWORK", "ADDRESSES"], map(_row, found))
        owned = ((one.owner, one.cluster, one.namespace, one.addresses) for one in found if one.owner and one.addresses)
        for owner, cluster, namespace, addresses in dict.fromkeys(owned):
            say(f"{owner} in {cluster}/{namespace} keeps {', '.join(addresses)}.")
        for line in reservation_lines(query, pools, reserving, set_aside):
            say(line)
    if silent:
        complain(f"no answer from {', '.join(silent)}, which may hold it")
    elif not (found or reserving or set_aside):
        complain("no pod holds it")
    return 0 if found or reserving or set_aside else 1


def _row(report: m.HolderReport) -> tuple[object, ...]:
    pod = f"{report.namespace}/{report.pod}"
    link = printers.link_cells(report.interface, report.parent, report.vlan, report.trunk)
    return pod, report.state, report.cluster, report.node, *link, report.network, ",".join(report.addresses)
