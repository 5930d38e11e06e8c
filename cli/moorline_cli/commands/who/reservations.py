"""Finds what keeps an address or a VLAN id from pods, although no pod holds it. Pure."""

from collections.abc import Iterable, Iterator, Mapping

from moorline_common import messages as m
from moorline_model.api.reports import VlanPoolReport
from moorline_model.codec import Report
from moorline_model.network.addresses import parse_address
from moorline_model.network.subnets import excluded


class SetAsideReport(Report, frozen=True):
    """An address that no pod gets, because the host with this MAC answered for it."""

    address: str
    network: str
    cluster: str
    mac: str
    since: str


def set_aside_in(surveys: Mapping[str, m.Survey], query: m.FindHolders) -> list[SetAsideReport]:
    """Returns those of the query's addresses that the clusters have set aside."""
    return [
        SetAsideReport(aside.address, aside.network, cluster, aside.mac, aside.since)
        for cluster, survey in surveys.items()
        for aside in survey.set_aside
        if parse_address(aside.address) in (query.addresses or ()) and query.network in (None, aside.network)
    ]


def reserving_subnets(books: m.Books, query: m.FindHolders) -> list[str]:
    """Returns the names of the Subnets that reserve one of the query's addresses."""
    return [
        subnet.name
        for subnet in books.subnets
        if query.addresses
        and query.network in (None, subnet.spec.network)
        and excluded(subnet.spec.reserved) & query.addresses
    ]


def reserving_pools(books: m.Books, query: m.FindHolders) -> list[VlanPoolReport]:
    """Returns the VlanPools that have the query's VLAN id."""
    return [VlanPoolReport.of(pool) for pool in books.vlan_pools if query.vlan in pool.ids()]


def reservation_lines(
    query: m.FindHolders, pools: Iterable[VlanPoolReport], subnets: Iterable[str], set_aside: Iterable[SetAsideReport]
) -> Iterator[str]:
    """Yields a sentence for each reservation."""
    for pool in pools:
        yield f"VlanPool {pool.name} reserves VLAN {query.vlan} for {', '.join(pool.namespaces)}."
    for name in subnets:
        yield f"Subnet {name} reserves it for something outside Moorline."
    for aside in set_aside:
        yield f"{aside.address} is set aside in {aside.cluster}: {aside.mac} answered for it at {aside.since}."
