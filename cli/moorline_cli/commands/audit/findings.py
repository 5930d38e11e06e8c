"""Compares the hub's grants, each cluster's grants and leases, and what nodes hold. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from moorline_common.messages import Books, DoubleAllocation, Holder, NodeHoldings, SetAside
from moorline_model.codec import Report
from moorline_model.network.addresses import AddressSet, describe, parse_address
from moorline_model.network.leases import NetworkLease
from moorline_model.network.segments import FixedUse
from moorline_model.network.subnets import excluded


class AuditFinding(Report, frozen=True):
    kind: Literal["duplicate", "orphan", "silent-cluster", "silent-node", "held", "set-aside", "kept"]
    message: str

    @property
    def fails(self) -> bool:
        """Whether the finding fails the audit.

        A lease that waits for its node passes, and so does an address that is set aside or kept.
        A silent cluster fails, since it cannot be checked.
        """
        return self.kind not in ("silent-node", "held", "set-aside", "kept")


class SiteHoldings(NamedTuple):
    """What one cluster and its nodes say that they hold. A node that does not answer is None."""

    grants: dict[str, AddressSet]
    holders: list[Holder]
    nodes: dict[str, NodeHoldings | None]
    set_aside: tuple[SetAside, ...] = ()
    double_allocations: tuple[DoubleAllocation, ...] = ()
    unleased: tuple[Holder, ...] = ()
    """The pods that Multus has attached without Moorline."""
    kept: tuple[Holder, ...] = ()
    """The allocations that no pod has."""


def findings(
    ipam: Books, sites: dict[str, SiteHoldings | None], copies: Mapping[str, Sequence[str]]
) -> list[AuditFinding]:
    """Returns every disagreement between the hub, the clusters and their nodes.

    A cluster that does not answer is None in `sites`. `copies` has the clusters of each pod that the hub knows to run
    more than once.
    """
    found = [
        AuditFinding("silent-cluster", f"cluster {name} does not answer") for name, site in sites.items() if not site
    ]
    answering = {name: site for name, site in sites.items() if site}
    found += _overlapping_grants(ipam, answering)
    found += (
        AuditFinding("duplicate", f"pod {pod} runs in {' and '.join(clusters)}") for pod, clusters in copies.items()
    )
    found += _duplicates(ipam, answering)
    found += _fixed_duplicates(ipam, answering)
    for name, site in answering.items():
        found += _orphans(ipam, name, site)
        found += _agents_findings(name, site)
    return found


def _agents_findings(cluster: str, site: SiteHoldings) -> Iterator[AuditFinding]:
    for double in site.double_allocations:
        holders = [f"pod {'/'.join(pod)}" for pod in double.pods]
        if len(holders) < len(double.claims):
            holders = [f"ResourceClaim {'/'.join(claim)}" for claim in double.claims]
        yield AuditFinding("duplicate", f"device {double.device} of {cluster} is held by {' and '.join(holders)}")
    for holder in site.kept:
        attachments = holder.lease.attachments
        values = [describe(*address) for address in holder.lease.addresses] or [one.mac for one in attachments]
        owner = f"{attachments[0].owner} in {cluster}/{holder.claim[0]}"
        yield AuditFinding("kept", f"{owner} keeps {', '.join(values)}, and has no pod")
    for aside in site.set_aside:
        address = describe(aside.network, parse_address(aside.address))
        yield AuditFinding("set-aside", f"{address} is set aside in {cluster}, since {aside.mac} answered for it")


def _overlapping_grants(ipam: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    for network in {*ipam.grants, *(network for site in sites.values() for network in site.grants)}:
        by_cluster = {name: site.grants.get(network, AddressSet()) for name, site in sites.items()}
        held = ipam.grants.get(network, {}) | by_cluster
        for one, other in itertools.combinations(sorted(held), 2):
            if shared := held[one] & held[other]:
                yield AuditFinding("duplicate", f"{shared} is granted to both {one} and {other}")


def _duplicates(ipam: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    """Finds VLAN ids and Subnet addresses that have more than one holder.

    A lease and a node's record of the same pod are one holder, and the lease says who its owner is.
    """
    holders: dict[str, dict[str, str]] = defaultdict(dict)
    leases: dict[str, dict[str, NetworkLease]] = defaultdict(dict)
    reserved = [(subnet, addresses) for subnet in ipam.subnets if (addresses := excluded(subnet.spec.reserved))]
    for cluster, site in sites.items():
        prepared = [lease for holdings in site.nodes.values() if holdings for lease in holdings.leases.values()]
        running = [holder for holder in site.unleased if not holder.ended]
        unleased = {holder.lease.pod_uid for holder in running}
        for lease in (*prepared, *(holder.lease for holder in (*site.holders, *running, *site.kept))):
            holder_id = f"{cluster}/{lease.pod_uid or _pod(cluster, lease)}"
            for parent, vlan in lease.vlans:
                holders[f"VLAN {vlan} on {parent} of {cluster}/{lease.node}"][holder_id] = _pod(cluster, lease)
            for network, address in _subnet_addresses(ipam, lease):
                label = describe(network, address)
                holders[label][holder_id] = _pod(cluster, lease)
                leases[label][holder_id] = lease
                for subnet, addresses in () if lease.pod_uid in unleased else reserved:  # it is what that is for
                    if subnet.spec.network == network and address in addresses:
                        holders[label][subnet.name] = f"Subnet {subnet.name}'s reservation"
    for label, names in holders.items():
        pairs = itertools.combinations(leases[label].values(), 2)
        is_rightly_shared = names.keys() == leases[label].keys() and all(itertools.starmap(_may_share, pairs))
        if len(names) > 1 and not is_rightly_shared:
            yield AuditFinding("duplicate", f"{label} is held by {' and '.join(sorted(names.values()))}")


def _may_share(one: NetworkLease, other: NetworkLease) -> bool:
    """Returns whether the two are one pod, the source and target of a migration, or an allocation and its own pod."""
    if one.pod_uid and one.pod_uid == other.pod_uid:
        return True
    has_one_pod = one.is_standby != other.is_standby or not (one.node and other.node)
    owners = ({attachment.owner for attachment in lease.attachments} - {None} for lease in (one, other))
    return has_one_pod and bool(set.intersection(*owners))


def _in_subnet(ipam: Books, network: str, address: int) -> bool:
    return any(subnet.spec.network == network and subnet.cidr.covers(address) for subnet in ipam.subnets)


def _subnet_addresses(ipam: Books, lease: NetworkLease) -> Iterator[tuple[str, int]]:
    """Yields the lease's addresses that lie in a Subnet. Each must be unique in the whole fleet."""
    for attachment in lease.attachments:
        for leased in attachment.addresses:
            if leased.subnet or _in_subnet(ipam, attachment.network, leased.number):
                yield attachment.network, leased.number


def _fixed_duplicates(ipam: Books, sites: dict[str, SiteHoldings]) -> Iterator[AuditFinding]:
    """Finds MACs, and addresses outside every Subnet, that two pods use.

    These must be unique on a segment: within a cluster, and among submitted pods.
    """
    users: dict[str, list[tuple[str, Holder, FixedUse]]] = defaultdict(list)
    for cluster, site in sites.items():
        for holder in (*site.holders, *site.unleased, *site.kept):
            for use in holder.fixed:
                if use.kind == "mac" or not _in_subnet(ipam, use.network, parse_address(use.value)):
                    users[use.label].append((cluster, holder, use))
    for label, uses in users.items():
        pods: set[str] = set()
        for (here, one, ours), (there, other, theirs) in itertools.combinations(uses, 2):
            together = here == there or (one.submitted and other.submitted)
            if together and not _may_share(one.lease, other.lease) and ours.clashes(theirs):
                pods |= {_pod(here, one.lease), _pod(there, other.lease)}
        if pods:
            yield AuditFinding("duplicate", f"{label} is held by {' and '.join(sorted(pods))}")


def _orphans(ipam: Books, cluster: str, site: SiteHoldings) -> Iterator[AuditFinding]:
    """Finds grants, leases and interfaces that nothing accounts for, and leases that still wait for their node."""
    for network, held in site.grants.items():
        if unknown := held - ipam.grants.get(network, {}).get(cluster, AddressSet()):
            yield AuditFinding("orphan", f"cluster {cluster} holds {unknown}, which the hub has not granted to it")
    for holder in site.holders:
        pod = _pod(cluster, holder.lease)
        holdings = site.nodes.get(holder.lease.node)
        for attachment in holder.lease.attachments:
            for leased in attachment.addresses:
                if leased.subnet and leased.number not in site.grants.get(attachment.network, AddressSet()):
                    yield AuditFinding("orphan", f"{pod} has {leased.address}, which is not in its cluster's grant")
        if holder.ended and holdings and holder.claim_uid not in holdings.leases:
            yield AuditFinding("orphan", f"{pod} has ended and its node has let go, but its lease is still there")
        elif holder.ended:
            yield AuditFinding("held", f"{pod} has ended; its lease waits for the node, or for `moorline release`")
    for holder in (holder for holder in site.unleased if holder.ended):
        addresses = ", ".join(describe(*address) for address in holder.lease.addresses)
        pod = "/".join(holder.claim)
        yield AuditFinding("held", f"whereabouts in {cluster} keeps {addresses} for pod {pod}, which does not run")
    known_leases = {(holder.claim_uid, holder.lease.pod_uid) for holder in site.holders}
    for node, holdings in site.nodes.items():
        if holdings is None:
            yield AuditFinding("silent-node", f"node {cluster}/{node} does not answer")
            continue
        for claim_uid, lease in holdings.leases.items():
            if (claim_uid, lease.pod_uid) not in known_leases:
                yield AuditFinding("orphan", f"{_pod(cluster, lease)} still has interfaces on its node, but no lease")


def _pod(cluster: str, lease: NetworkLease) -> str:
    if not lease.node and (owner := lease.attachments[0].owner):
        return f"{owner} in {cluster}"
    return f"pod {lease.pod} on {cluster}/{lease.node}"
