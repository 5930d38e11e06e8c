"""Divides each Subnet's `maxPerNamespace` among the clusters, so that it holds for the fleet and needs no hub.

As with addresses, a share counts as a cluster's from when it is offered until the cluster reports a smaller one.
"""

from collections.abc import Set

from moorline_ipam.ledger import Account, Ledger
from moorline_model.network.shares import OTHERS, Counts, combined, compact, count_of
from moorline_model.network.subnets import Subnet


def shares_for(ledger: Ledger, cluster: str, live: Set[str]) -> Counts:
    """Returns the shares that the cluster should have."""
    own = ledger.accounts[cluster]
    shares = {}
    for subnet in ledger.subnets:
        if subnet.spec.max_per_namespace and subnet.reaches_cluster(cluster):
            namespaces = {OTHERS}.union(*(_namespaces_in(account, subnet) for account in ledger.accounts.values()))
            shares[subnet.name] = compact({name: _share(ledger, cluster, live, subnet, name) for name in namespaces})
    return combined(max, shares, own.offered_shares)  # an offer ends only when the cluster has stored it


def unobtainable(ledger: Ledger, cluster: str, live: Set[str]) -> Counts:
    """Returns what other clusters use, and all that the silent ones hold."""
    others = ((name, account) for name, account in ledger.accounts.items() if name != cluster)
    return combined(sum, *(account.namespace_use if name in live else account.owned_shares for name, account in others))


def _namespaces_in(account: Account, subnet: Subnet) -> set[str]:
    wanting = (request.share_of for request in account.wants if request.share_of)
    counted = (account.shares, account.offered_shares, account.namespace_use)
    return {name for own, name in wanting if own == subnet.name}.union(*(one.get(subnet.name, ()) for one in counted))


def _share(ledger: Ledger, cluster: str, live: Set[str], subnet: Subnet, namespace: str) -> int:
    """A cluster has an equal part, more while it asks, and only what it uses while another needs the rest."""
    limit = subnet.spec.max_per_namespace or 0
    accounts = ledger.accounts
    used = {name: count_of(account.namespace_use, subnet.name, namespace) for name, account in accounts.items()}
    owned = {name: account.owned_share(subnet.name, namespace) for name, account in accounts.items()}
    left = limit - sum(used[name] if name in live else owned[name] for name in accounts)
    wanted = {name: count for name in sorted(live) if 0 < (count := _wanted(accounts[name], subnet, namespace)) <= left}
    room = limit - sum(count for name, count in owned.items() if name != cluster)
    first = next((name for name, count in wanted.items() if used[name] + count > owned[name]), cluster)
    if first != cluster:
        share = used[cluster] + (wanted.get(cluster, 0) if cluster < first else 0)
    elif cluster in wanted:
        needed = used[cluster] + wanted[cluster]
        share = max(needed, (needed + room) // 2, min(owned[cluster], room))
    else:
        share = max(used[cluster], limit // sum(map(subnet.reaches_cluster, accounts)))
    return max(0, min(share, room))


def _wanted(account: Account, subnet: Subnet, namespace: str) -> int:
    return max((request.count for request in account.wants if request.share_of == (subnet.name, namespace)), default=0)
