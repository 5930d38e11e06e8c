"""The pages that list who has some addresses, a VLAN id or a node's interfaces, and who had them."""

import math
import re

from msgspec.structs import replace

from moorline_cli.commands.ui.finder import Finder
from moorline_cli.commands.ui.found import gaps_in
from moorline_cli.commands.ui.pages.lists import cluster_asked
from moorline_cli.commands.ui.snapshot import IPAM, Snapshot
from moorline_cli.commands.ui.visit import ROWS, Page, PageError, Visit
from moorline_cli.queries import addresses_in
from moorline_cli.terminal import CommandError
from moorline_common import messages as m
from moorline_model.network.addresses import AddressSet, parse_block
from moorline_model.network.devices import ALL_VLANS

_VLAN = re.compile(r"(?:vlan[ =:-]*)?([0-9]{1,4})", re.IGNORECASE)


def vlan_in(text: str) -> int | None:
    """Reads `300` or `VLAN 300`. Returns None for anything else."""
    match = _VLAN.fullmatch(text)
    return int(match[1]) if match and int(match[1]) in ALL_VLANS else None


def addresses_or_none(text: str) -> AddressSet | None:
    """Reads an address, a range or a CIDR as `moorline who` does. Returns None for anything else."""
    try:
        return addresses_in(text.strip("[]"))
    except CommandError:
        return None


def addresses_of(subnet: m.SubnetReport) -> AddressSet:
    return AddressSet([parse_block(subnet.cidr)])


def known_subnet(snapshot: Snapshot, name: str) -> m.SubnetReport:
    """Returns the Subnet's report. Raises PageError if the ipam service does not list it."""
    if name not in snapshot.subnet_reports:
        raise PageError.missing(f"Subnet {name}", name, gaps_in({IPAM: snapshot.subnets}))
    return snapshot.subnet_reports[name]


async def leases(visit: Visit, finder: Finder) -> Page:
    request = m.FindInterfaces(_query(visit, finder.snapshot), visit.window)
    found = await finder.interfaces(request, cluster_asked(visit, finder))
    return Page("list", "Leases", {"kind": "leases", "found": found, "has_filter": False})


async def history(visit: Visit, finder: Finder) -> Page:
    query = _query(visit, finder.snapshot)
    if query.addresses is None and query.vlan is None:
        raise PageError.bad("The history is that of an address or a VLAN id. Search for one.")
    found = await finder.history(m.FindHistory(query.network, query.addresses, query.vlan, None, ROWS, _before(visit)))
    values = {"kind": "history", "found": found.holdings, "begins": found.begins, "has_filter": False}
    return Page("list", "History", values)


def _query(visit: Visit, snapshot: Snapshot) -> m.FindHolders:
    address, vlan = visit.text("address"), visit.text("vlan")
    query = m.FindHolders(addresses=addresses_or_none(address), vlan=vlan_in(vlan), node=visit.text("node") or None)
    if address and query.addresses is None:
        raise PageError.bad(f"{address} is not an address, a range or a CIDR.")
    if vlan and query.vlan is None:
        raise PageError.bad(f"{vlan} is not a VLAN id, which is a number from 1 to 4094.")
    if name := visit.text("subnet"):
        subnet = known_subnet(snapshot, name)
        return replace(query, network=subnet.network, addresses=addresses_of(subnet))
    return query


def _before(visit: Visit) -> tuple[float, str] | None:
    if not visit.window.after:
        return None
    try:
        since, holding = visit.window.after
        if math.isfinite(float(since)):
            return float(since), holding
    except ValueError:
        pass
    raise PageError.bad("This is not a page of the history.")
