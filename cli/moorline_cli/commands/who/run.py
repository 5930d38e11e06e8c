"""`moorline who` shows which pods hold an address or a VLAN id, who keeps it, and what reserves it."""

import asyncio
import contextlib
from collections.abc import Iterator

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.who import history
from moorline_cli.options import Output
from moorline_cli.queries import addresses_in
from moorline_cli.terminal import CommandError, complain, say, table
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_model.api.reports import VlanPoolReport
from moorline_model.codec import Report
from moorline_model.network.addresses import parse_address
from moorline_model.network.subnets import excluded


class HolderReport(Report, frozen=True):
    """One interface of a pod that holds what was asked for."""

    namespace: str
    pod: str
    cluster: str
    node: str
    claim: str
    """Empty for a pod that Multus has attached without Moorline."""
    interface: str
    parent: str
    vlan: int | None
    network: str
    addresses: tuple[str, ...]
    ended: bool
    owner: str = ""
    """What keeps the addresses beyond the pod."""
    trunk: str = ""
    kept: bool = False
    """The owner has no pod now. `pod` names its last, and `node` is empty."""


class SetAsideReport(Report, frozen=True):
    """An address that no pod gets, because the host with this MAC answered for it."""

    address: str
    network: str
    cluster: str
    mac: str
    since: str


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


async def _set_aside(hub: HubClient, clusters: list[str], query: m.FindHolders) -> list[SetAsideReport]:
    if not query.addresses:
        return []
    found = []
    for cluster in clusters:
        for aside in (await hub.bus.call(subjects.SURVEY, m.Empty(), cluster)).set_aside:
            if parse_address(aside.address) in query.addresses and query.network in (None, aside.network):
                found.append(SetAsideReport(aside.address, aside.network, cluster, aside.mac, aside.since))
    return found


def _holdings(cluster: str, holders: list[m.Holder], query: m.FindHolders) -> Iterator[HolderReport]:
    for holder in holders:
        namespace, claim = holder.claim
        for attachment in filter(query.matches, holder.lease.attachments):
            yield HolderReport(
                namespace=namespace,
                pod=holder.lease.pod,
                cluster=cluster,
                node=holder.lease.node,
                claim="" if holder.unleased or holder.kept else claim,
                interface=attachment.interface,
                parent=attachment.parent,
                vlan=attachment.vlan_in_use,
                network=attachment.network,
                addresses=tuple(leased.address for leased in attachment.addresses),
                ended=holder.ended,
                owner=str(attachment.owner or ""),
                trunk=attachment.trunk,
                kept=holder.kept,
            )


async def _who(nats: Endpoint, query: m.FindHolders, output: Output) -> int:
    async with HubClient.at(nats) as hub:
        answers = await hub.holders(query, await hub.cluster_names())
        answering = [name for name, holders in answers.items() if holders is not None]
        unleased = await hub.unleased_holders(query, answering)
        kept = await hub.kept_holders(query, answering)
        books = await _books(hub, needed=query.addresses is not None)
        set_aside = await _set_aside(hub, answering, query)
    found = [report for cluster, holders in answers.items() for report in _holdings(cluster, holders or [], query)]
    for cluster, holders in (*unleased.items(), *kept.items()):
        found += _holdings(cluster, holders, query)
    silent = [cluster for cluster, holders in answers.items() if holders is None]
    reserving = [
        subnet.name
        for subnet in books.subnets
        if query.addresses
        and query.network in (None, subnet.spec.network)
        and excluded(subnet.spec.reserved) & query.addresses
    ]
    pools = [VlanPoolReport.of(pool) for pool in books.vlan_pools if query.vlan in pool.ids()]
    answer = {"holders": found, "reservedBy": reserving, "setAside": set_aside, "silentClusters": silent}
    if not printers.as_data(output, answer | {"vlanPools": pools}):
        if found:
            table(["POD", "STATE", "CLUSTER", "NODE", "INTERFACE", "VLAN", "NETWORK", "ADDRESSES"], map(_row, found))
        owned = ((one.owner, one.cluster, one.namespace, one.addresses) for one in found if one.owner and one.addresses)
        for owner, cluster, namespace, addresses in dict.fromkeys(owned):
            say(f"{owner} in {cluster}/{namespace} keeps {', '.join(addresses)}.")
        for pool in pools:
            say(f"VlanPool {pool.name} reserves VLAN {query.vlan} for {', '.join(pool.namespaces)}.")
        for name in reserving:
            say(f"Subnet {name} reserves it for something outside Moorline.")
        for aside in set_aside:
            say(f"{aside.address} is set aside in {aside.cluster}: {aside.mac} answered for it at {aside.since}.")
    if silent:
        complain(f"no answer from {', '.join(silent)}, which may hold it")
    elif not (found or reserving or set_aside):
        complain("no pod holds it")
    return 0 if found or reserving or set_aside else 1


def _row(report: HolderReport) -> tuple[object, ...]:
    pod = f"{report.namespace}/{report.pod}"
    state = "kept" if report.kept else "ended" if report.ended else "live" if report.claim else "unmanaged"
    link = printers.link_cells(report.interface, report.parent, report.vlan, report.trunk)
    return pod, state, report.cluster, report.node, *link, report.network, ",".join(report.addresses)
