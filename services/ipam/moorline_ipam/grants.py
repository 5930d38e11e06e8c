"""Answers a cluster's usage report. A pure function of the ledger, so it is the same in every ipam process.

An address is offered only if no account owns it, and leaves an account only when the cluster reports a newer record
without it. Those two rules keep grants disjoint under any delay, loss or repetition of messages.
"""

from collections.abc import Set

from msgspec.structs import replace

from moorline_ipam import declarations, shares
from moorline_ipam.ledger import Account, Ledger
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest, Grant, GrantUpdate, UsageReport
from moorline_model.network.shares import combined

_LARGEST_BATCH = 1024


def answer(
    ledger: Ledger,
    cluster: str,
    usage: UsageReport,
    live: Set[str],
    nonce: str,
    *,
    paused: bool = False,
    barred: bool = False,
) -> tuple[Ledger, GrantUpdate]:
    """Returns the ledger with the report taken in, and the grant update to send. `nonce` names a census, if one starts.

    `live` has the clusters that still report. Nothing is granted while the hub is `paused`. A `barred` cluster was
    retired: it keeps only what its pods still use.
    """
    grant = usage.grant
    if cluster in ledger.retired or barred:
        if grant.held:  # what it held may be someone else's by now
            empty_grant = _grant(ledger, grant.number + 1, Account())
            return ledger, GrantUpdate(empty_grant, unobtainable=AddressSet.everything())
        ledger = replace(ledger, retired=tuple(name for name in ledger.retired if name != cluster))
        ledger = _with_account(ledger, cluster, Account(grant.number))
    account = ledger.accounts.get(cluster, Account())
    is_recovering = paused or bool(ledger.awaited)
    is_ahead = _ledger_is_stale(grant, account, ledger)
    # A report that is behind was delayed, or its cluster has lost its record. One that is ahead of an intact store is
    # wrong. Neither is taken in, and the answer puts the cluster's record right.
    if grant.number < account.number or (is_ahead and not is_recovering):
        known = Account() if is_recovering else account
        return ledger, GrantUpdate(_grant(ledger, account.number + 1, known), census=ledger.census)
    if is_ahead:
        ledger = _new_census(_recover_from(ledger, cluster, grant), nonce)
        account = ledger.accounts[cluster]
    offers = account if grant.number == account.number else Account()
    surveyed = AddressSet((subnet.cidr.first, subnet.cidr.last) for subnet in grant.subnets if account.unsurveyed)
    account = Account(
        number=grant.number,
        held=grant.held,
        offered=offers.offered,
        used=usage.used,
        wants=() if barred else usage.wants,
        stranded=usage.stranded,
        subnets_version=grant.subnets_version,
        gateways=usage.gateways,
        unsurveyed=account.unsurveyed - surveyed,
        kept=usage.kept,
        shares=grant.shares,
        offered_shares=offers.offered_shares,
        namespace_use=usage.namespace_use,
    )
    ledger = _with_account(ledger, cluster, account)
    if usage.census == ledger.census and cluster in ledger.awaited:
        ledger = replace(ledger, awaited=tuple(name for name in ledger.awaited if name != cluster))

    live = {cluster, *(name for name in live if name in ledger.accounts)}
    give_back = AddressSet()
    if not (ledger.awaited or paused or barred):
        ledger = _offer(ledger, cluster, live)
        account = ledger.accounts[cluster]
        due = shares.shares_for(ledger, cluster, live)
        if combined(max, due, account.shares) != account.shares:
            ledger = _with_account(ledger, cluster, replace(account, offered_shares=due))
        account = replace(account, held=account.held | account.offered, shares=due)
        give_back = _reclaim(ledger, cluster, live)
    others = {name: other for name, other in ledger.accounts.items() if name != cluster}
    return ledger, GrantUpdate(
        grant=_grant(ledger, grant.number + 1, account),
        give_back=give_back,
        unobtainable=union(other.used if name in live else other.owned for name, other in others.items()),
        census=ledger.census,
        gateways=union(other.gateways for other in others.values()),
        elsewhere=union(other.owned for other in others.values()),
        unobtainable_shares=shares.unobtainable(ledger, cluster, live),
    )


def retire(ledger: Ledger, cluster: str) -> Ledger:
    """Returns the ledger without the cluster's account. The operator has said that it uses no address any more."""
    return replace(
        ledger,
        accounts={name: account for name, account in ledger.accounts.items() if name != cluster},
        awaited=tuple(name for name in ledger.awaited if name != cluster),
        retired=tuple(sorted({*ledger.retired, cluster})),
    )


def _with_account(ledger: Ledger, cluster: str, account: Account) -> Ledger:
    """Returns the very same ledger if it has that account, since a ledger keeps what it has worked out."""
    if ledger.accounts.get(cluster) == account:
        return ledger
    return replace(ledger, accounts=ledger.accounts | {cluster: account})


def _grant(ledger: Ledger, number: int, account: Account) -> Grant:
    """Returns the record that gives a cluster the account's addresses and shares."""
    return Grant(
        number,
        account.held,
        subnets=ledger.subnets,
        subnets_version=ledger.subnets_version,
        roster=tuple(sorted(ledger.accounts)),
        shares=account.shares,
        vlan_pools=ledger.vlan_pools,
    )


def _ledger_is_stale(grant: Grant, account: Account, ledger: Ledger) -> bool:
    """Returns whether the cluster remembers something that the ledger must once have known."""
    return (
        grant.number > account.number + 1
        or bool(grant.held - account.held - account.offered)
        or grant.subnets_version > ledger.subnets_version
        or not set(grant.roster) <= {*ledger.accounts, *ledger.retired}
    )


def _recover_from(ledger: Ledger, cluster: str, grant: Grant) -> Ledger:
    """Returns the ledger with the Subnets, VlanPools and clusters that the grant remembers. The newer version wins."""
    in_order = (ledger, grant) if grant.subnets_version > ledger.subnets_version else (grant, ledger)
    subnets = {subnet.name: subnet for record in in_order for subnet in record.subnets}
    pools = {pool.name: pool for record in in_order for pool in record.vlan_pools}
    ledger = replace(ledger, vlan_pools=tuple(pools[name] for name in sorted(pools)))
    ledger = declarations.enrolled(ledger, (name for name in (cluster, *grant.roster) if name not in ledger.retired))
    return declarations.with_subnets(ledger, subnets.values(), max(ledger.subnets_version, grant.subnets_version))


def _new_census(ledger: Ledger, nonce: str) -> Ledger:
    return replace(ledger, census=nonce, awaited=tuple(sorted(ledger.accounts)))


def _unmet(ledger: Ledger, live: set[str]) -> list[tuple[str, AddressRequest, int]]:
    """Returns the requests that the fleet could meet and has not, each with its cluster and the number missing."""
    if not any(ledger.accounts[name].wants for name in live):
        return []
    obtainable = union([ledger.grantable, *(ledger.accounts[name].free for name in live)])
    unmet = []
    for name in sorted(live):
        account = ledger.accounts[name]
        for request in account.wants:
            missing = request.count - (account.free & request.window).size
            if missing > 0 and (obtainable & request.window).size >= request.count:
                unmet.append((name, request, missing))
    return unmet


def _offer(ledger: Ledger, cluster: str, live: set[str]) -> Ledger:
    """Offers the cluster what it asks for, and a batch more of each Subnet in which it is running low.

    Where clusters ask for the same addresses, the first by name is served.
    """
    account = ledger.accounts[cluster]
    plan = ledger.plan
    unowned = ledger.grantable & plan.reached_by(cluster, askable=True)
    offer = _kept_without_grant(ledger, cluster)
    for name, request, missing in _unmet(ledger, live):
        if name == cluster:
            candidates = unowned & request.window
            offer |= candidates.lowest(max(missing, _batch_size(candidates, len(live))))
            unowned -= offer
        else:
            unowned -= request.window
    free = account.free | offer
    reachable = [plan.usable[name] for name, subnet in plan.subnets.items() if subnet.reaches_cluster(cluster)]
    for usable in reachable:
        batch_size = _batch_size(usable, len(live))
        if usable.count_in(free) * 2 < batch_size:
            spare = (unowned & usable) - offer
            fair_share = -(-spare.size // len(live))  # rounded up
            for block in spare.lowest(min(batch_size, fair_share)).blocks():
                offer.add(*block)
                free.add(*block)
    return _with_account(ledger, cluster, replace(account, offered=account.offered | offer))


def _kept_without_grant(ledger: Ledger, cluster: str) -> AddressSet:
    """Returns what the cluster's owners keep from before its Subnet was declared, unless another cluster has it too."""
    account = ledger.accounts[cluster]
    if not (ungranted := account.kept - account.held):
        return ungranted
    others = (other.owned | other.unsurveyed for name, other in ledger.accounts.items() if name != cluster)
    return (ungranted & ledger.plan.reached_by(cluster, askable=True)) - union(others)


def _batch_size(addresses: AddressSet, clusters: int) -> int:
    return max(1, min(_LARGEST_BATCH, addresses.size // (2 * clusters + 2)))


def _reclaim(ledger: Ledger, cluster: str, live: set[str]) -> AddressSet:
    """Returns the free addresses that the cluster should give back.

    They are out of its reach, or another cluster has them too, or another cluster needs them.
    """
    account = ledger.accounts[cluster]
    give_back = account.free - ledger.plan.reached_by(cluster, askable=True)
    # Grants can overlap only after a lost store, and then one side yields.
    others = ((name, other) for name, other in ledger.accounts.items() if name != cluster)
    give_back |= account.free & union(
        one.owned if name < cluster or name not in live else one.used for name, one in others
    )
    for name, request, missing in _unmet(ledger, live):
        if name == cluster:
            continue
        shortfall = missing - (ledger.grantable & request.window).size
        if shortfall > 0:
            served_first = account.wants if cluster < name else ()
            kept = union((account.free & own.window).lowest(own.count) for own in served_first)
            spare = (account.free - kept) & request.window
            give_back |= spare - spare.lowest(min(spare.size - shortfall, spare.size // 2))
    return give_back
