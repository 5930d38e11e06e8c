"""Answers a cluster's report. A pure function of the ledger, so it is the same in every ipam process.

An address is offered only if no account owns it, and leaves an account only when the cluster reports a newer record
without it. Those two rules keep grants disjoint under any delay, loss or repetition of messages.
"""

from msgspec.structs import replace

from moorline_ipam import declarations
from moorline_ipam.ledger import Account, Ledger
from moorline_model.network.addresses import AddressSet, union
from moorline_model.network.grants import AddressRequest, Grant, GrantUpdate, UsageReport

SILENT_AFTER = 10.0
_SEEN_STEP = 3.0
_LARGEST_STEP = 1024


def answer(
    ledger: Ledger,
    cluster: str,
    standing: UsageReport,
    now: float,
    nonce: str,
    *,
    paused: bool = False,
    barred: bool = False,
) -> tuple[Ledger, GrantUpdate]:
    """`nonce` names the census, if one has to start.

    Nothing is granted while the hub is `paused`. A `barred` cluster was retired: it keeps only what its pods still use.
    """
    grant = standing.grant
    if cluster in ledger.retired or barred:
        if grant.held:  # what it held may be someone else's by now
            return ledger, GrantUpdate(
                _grant(ledger, grant.number + 1, AddressSet()), unobtainable=AddressSet.everything()
            )
        ledger = replace(ledger, retired=tuple(name for name in ledger.retired if name != cluster))
        ledger = _with(ledger, cluster, Account(grant.number))
    account = ledger.accounts.get(cluster, Account())
    if grant.number < account.number:  # a delayed report, whose answer nobody reads, or a cluster that lost its record
        held = AddressSet() if ledger.awaited or paused else account.held
        return ledger, GrantUpdate(_grant(ledger, account.number + 1, held), census=ledger.census)
    if _knows_more(grant, account, ledger):
        ledger = _new_census(_learn(ledger, cluster, grant), nonce)
        account = ledger.accounts[cluster]
    offered = account.offered if grant.number == account.number else AddressSet()
    seen = now if abs(now - account.seen) >= _SEEN_STEP else account.seen
    surveyed = AddressSet((subnet.cidr.first, subnet.cidr.last) for subnet in grant.subnets)
    account = Account(
        number=grant.number,
        held=grant.held,
        offered=offered,
        used=standing.used,
        wants=() if barred else standing.wants,
        seen=seen,
        stranded=standing.stranded,
        subnets_version=grant.subnets_version,
        gateways=standing.gateways,
        unsurveyed=account.unsurveyed - surveyed,
    )
    ledger = _with(ledger, cluster, account)
    if standing.census == ledger.census:
        ledger = replace(ledger, awaited=tuple(name for name in ledger.awaited if name != cluster))

    live = {name for name, each in ledger.accounts.items() if now - each.seen < SILENT_AFTER}
    held, give_back = grant.held, AddressSet()
    if not (ledger.awaited or paused or barred):
        ledger = _offer(ledger, cluster, live)
        held, give_back = held | ledger.accounts[cluster].offered, _reclaim(ledger, cluster, live)
    others = {name: each for name, each in ledger.accounts.items() if name != cluster}
    unobtainable = union(each.used if name in live else each.owned for name, each in others.items())
    gateways = union(each.gateways for each in others.values())
    return ledger, GrantUpdate(_grant(ledger, grant.number + 1, held), give_back, unobtainable, ledger.census, gateways)


def retire(ledger: Ledger, cluster: str) -> Ledger:
    """The operator's word that the cluster uses none of its addresses any more."""
    return replace(
        ledger,
        accounts={name: account for name, account in ledger.accounts.items() if name != cluster},
        awaited=tuple(name for name in ledger.awaited if name != cluster),
        retired=tuple(sorted({*ledger.retired, cluster})),
    )


def _with(ledger: Ledger, cluster: str, account: Account) -> Ledger:
    return replace(ledger, accounts=ledger.accounts | {cluster: account})


def _grant(ledger: Ledger, number: int, held: AddressSet) -> Grant:
    return Grant(number, held, ledger.subnets, ledger.subnets_version, tuple(sorted(ledger.accounts)))


def _knows_more(grant: Grant, account: Account, ledger: Ledger) -> bool:
    """Whether the cluster remembers something that the ledger must once have known."""
    return (
        grant.number > account.number + 1
        or bool(grant.held - account.held - account.offered)
        or grant.subnets_version > ledger.subnets_version
        or not set(grant.roster) <= {*ledger.accounts, *ledger.retired}
    )


def _learn(ledger: Ledger, cluster: str, grant: Grant) -> Ledger:
    ours, theirs = ({subnet.name: subnet for subnet in side.subnets} for side in (ledger, grant))
    subnets = ours | theirs if grant.subnets_version > ledger.subnets_version else theirs | ours
    ledger = declarations.enrolled(ledger, (name for name in (cluster, *grant.roster) if name not in ledger.retired))
    return declarations.with_subnets(ledger, subnets.values(), max(ledger.subnets_version, grant.subnets_version))


def _new_census(ledger: Ledger, nonce: str) -> Ledger:
    return replace(ledger, census=nonce, awaited=tuple(sorted(ledger.accounts)))


def _unmet(ledger: Ledger, live: set[str]) -> list[tuple[str, AddressRequest, int]]:
    """The wants that the fleet could meet and has not yet, each with its cluster and the number still missing."""
    obtainable = union([ledger.grantable, *(ledger.accounts[name].free for name in live)])
    return [
        (name, want, missing)
        for name in sorted(live)
        for want in ledger.accounts[name].wants
        if (missing := want.count - (ledger.accounts[name].free & want.window).size) > 0
        and (obtainable & want.window).size >= want.count
    ]


def _offer(ledger: Ledger, cluster: str, live: set[str]) -> Ledger:
    """What the cluster wants, then a step ahead of need. Where clusters contend, the first by name is served."""
    account, plan, unmet = ledger.accounts[cluster], ledger.plan, _unmet(ledger, live)
    reachable = [plan.usable[name] for name, subnet in plan.subnets.items() if subnet.reaches_cluster(cluster)]
    unowned, more = ledger.grantable & plan.reached_by(cluster, askable=True), AddressSet()
    for name, want, missing in unmet:
        if name == cluster:
            more |= (unowned & want.window).lowest(max(missing, _step(want.window & unowned, len(live))))
        unowned -= more if name == cluster else want.window
    free = account.free
    for usable in reachable:
        if ((free & usable) | (more & usable)).size * 2 < _step(usable, len(live)):
            spare = (unowned & usable) - more
            more |= spare.lowest(min(_step(usable, len(live)), -(-spare.size // len(live))))
    return _with(ledger, cluster, replace(account, offered=account.offered | more))


def _step(addresses: AddressSet, clusters: int) -> int:
    return max(1, min(_LARGEST_STEP, addresses.size // (2 * clusters + 2)))


def _reclaim(ledger: Ledger, cluster: str, live: set[str]) -> AddressSet:
    account = ledger.accounts[cluster]
    give_back = account.free - ledger.plan.reached_by(cluster, askable=True)
    for name, other in ledger.accounts.items():  # grants can overlap only after a lost store, and then one side yields
        if name != cluster:
            give_back |= account.free & (other.owned if name < cluster or name not in live else other.used)
    for name, want, missing in _unmet(ledger, live):
        if name != cluster and (short := missing - (ledger.grantable & want.window).size) > 0:
            kept = union((account.free & own.window).lowest(own.count) for own in account.wants if cluster < name)
            spare = (account.free - kept) & want.window
            give_back |= spare - spare.lowest(min(spare.size - short, spare.size // 2))
    return give_back
