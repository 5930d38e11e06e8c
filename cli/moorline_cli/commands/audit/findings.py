"""Compares the three books: the hub's grants, each cluster's grants and leases, and what nodes hold. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from moorline_common.messages import Books, Holder, NodeHoldings
from moorline_model.api.reports import Report
from moorline_model.network.addresses import AddressSet, describe, parse_address
from moorline_model.network.leases import NetworkLease
from moorline_model.network.segments import FixedUse
from moorline_model.network.subnets import excluded


class AuditFinding(Report, frozen=True):
    kind: Literal["duplicate", "orphan", "silent-cluster", "silent-node", "held"]
    message: str

    @property
    def fails(self) -> bool:
        """A lease that waits for its node is how things should be. A silent cluster leaves the audit blind."""
        return self.kind not in ("silent-node", "held")


class SiteHoldings(NamedTuple):
    grants: dict[str, AddressSet]
    holders: list[Holder]
    nodes: dict[str, NodeHoldings | None]


def findings(
    books: Books, sites: dict[str, SiteHoldings | None], copies: Mapping[str, Sequence[str]]
) -> list[AuditFinding]:
    """`copies` has the clusters of each pod that the hub knows to run more than once."""
    found = [
        AuditFinding("silent-cluster", f"cluster {name} does not answer") for name, site in sites.items() if not site
    ]
    answering = {name: site for name, site in sites.items() if site}
    found += _overlapping_grants(books, answering)
    found += (AuditFinding("duplicate", f"pod {pod} runs in {' and '.join(homes)}") for pod, homes in copies.items())
    found += _duplicates(books, answering)
    found += _fixed_twice(books, answering)
    for name, site in answering.items():
        found += _orphans(books, name, site)
    return found


def _overlapping_grants(books: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    for network in {*books.grants, *(network for site in sites.values() for network in site.grants)}:
        held = books.grants.get(network, {}) | {
            name: site.grants.get(network, AddressSet()) for name, site in sites.items()
        }
        for (one, ours), (other, theirs) in itertools.combinations(sorted(held.items(), key=lambda pair: pair[0]), 2):
            if shared := ours & theirs:
                yield AuditFinding("duplicate", f"{shared} is granted to both {one} and {other}")


def _duplicates(books: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    """A lease and a node's record of the same pod are one holder."""
    holders: dict[str, dict[str, str]] = defaultdict(dict)
    reserved = [(subnet, addresses) for subnet in books.subnets if (addresses := excluded(subnet.spec.reserved))]
    for cluster, site in sites.items():
        prepared = [lease for holdings in site.nodes.values() if holdings for lease in holdings.leases.values()]
        for lease in (*prepared, *(holder.lease for holder in site.holders)):
            who = f"{cluster}/{lease.pod_uid}"
            for parent, vlan in lease.vlans:
                holders[f"VLAN {vlan} on {parent} of {cluster}/{lease.node}"][who] = _pod(cluster, lease)
            for network, address in _pooled(books, lease):
                holders[describe(network, address)][who] = _pod(cluster, lease)
                for subnet in (s for s, addresses in reserved if s.spec.network == network and address in addresses):
                    holders[describe(network, address)][subnet.name] = f"Subnet {subnet.name}'s reservation"
    for thing, named in holders.items():
        if len(named) > 1:
            yield AuditFinding("duplicate", f"{thing} is held by {' and '.join(sorted(named.values()))}")


def _in_subnet(books: Books, network: str, address: int) -> bool:
    return any(each.spec.network == network and each.cidr.covers(address) for each in books.subnets)


def _pooled(books: Books, lease: NetworkLease) -> Iterator[tuple[str, int]]:
    """The addresses that lie in a Subnet. Each must be unique in the whole fleet."""
    for each in lease.attachments:
        for given in each.addresses:
            if given.subnet or _in_subnet(books, each.network, given.number):
                yield each.network, given.number


def _fixed_twice(books: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    """MACs, and addresses outside every Subnet, are unique on a segment: in a cluster, and among submitted pods."""
    users: dict[str, list[tuple[str, Holder, FixedUse]]] = defaultdict(list)
    for cluster, site in sites.items():
        for holder in site.holders:
            for use in holder.fixed:
                if use.kind == "mac" or not _in_subnet(books, use.network, parse_address(use.value)):
                    users[use.label].append((cluster, holder, use))
    for label, found in users.items():
        named: set[str] = set()
        for (here, one, ours), (there, other, theirs) in itertools.combinations(found, 2):
            together = here == there or (one.submitted and other.submitted)
            if together and one.lease.pod_uid != other.lease.pod_uid and ours.clashes(theirs):
                named |= {_pod(here, one.lease), _pod(there, other.lease)}
        if named:
            yield AuditFinding("duplicate", f"{label} is held by {' and '.join(sorted(named))}")


def _orphans(books: Books, cluster: str, site: SiteHoldings) -> Iterator[AuditFinding]:
    for network, held in site.grants.items():
        if unknown := held - books.grants.get(network, {}).get(cluster, AddressSet()):
            yield AuditFinding("orphan", f"cluster {cluster} holds {unknown}, which the hub has not granted to it")
    for holder in site.holders:
        pod, holdings = _pod(cluster, holder.lease), site.nodes.get(holder.lease.node)
        for each in holder.lease.attachments:
            for given in each.addresses:
                if given.subnet and given.number not in site.grants.get(each.network, AddressSet()):
                    yield AuditFinding("orphan", f"{pod} has {given.address}, which is not in its cluster's grant")
        if holder.ended and holdings and holder.claim_uid not in holdings.leases:
            yield AuditFinding("orphan", f"{pod} has ended and its node has let go, but its lease is still there")
        elif holder.ended:
            yield AuditFinding("held", f"{pod} has ended; its lease waits for the node, or for `moorline release`")
    leased = {(holder.claim_uid, holder.lease.pod_uid) for holder in site.holders}
    for node, holdings in site.nodes.items():
        if holdings is None:
            yield AuditFinding("silent-node", f"node {cluster}/{node} does not answer")
        for claim_uid, lease in holdings.leases.items() if holdings else ():
            if (claim_uid, lease.pod_uid) not in leased:
                yield AuditFinding("orphan", f"{_pod(cluster, lease)} still has interfaces on its node, but no lease")


def _pod(cluster: str, lease: NetworkLease) -> str:
    return f"pod {lease.pod} on {cluster}/{lease.node}"
