"""What a cluster, or the whole fleet, says about a pod that it cannot place. Every verdict is bounded in size."""

from collections import Counter
from collections.abc import Iterable
from typing import TypeAlias

from msgspec.structs import force_setattr, replace

from moorline_model.codec import Record, Report
from moorline_model.network.grants import AddressRequest
from moorline_model.reasons import codes
from moorline_model.reasons.codes import ReasonCode
from moorline_model.texts import cut

MOST_OF_A_CODE = 5
_LONGEST_SUBJECT = 200
_LONGEST_QUOTE = 1000
LONGEST_REASON = 2000


class Shortage(Report, frozen=True):
    """One reason why nodes were rejected. `free` is the most that any of those nodes had."""

    code: ReasonCode
    nodes: int = 0
    needed: int | float | None = None
    free: int | float | None = None
    what: str = ""
    """The name of what is short, such as a resource, claim, Subnet or cluster. It is compared and shown, not parsed."""


class Unschedulable(Record, frozen=True, tag="no-fit"):
    """The pod fits no node now."""

    shortages: tuple[Shortage, ...]
    more_nodes_help: bool
    wants: tuple[AddressRequest, ...] = ()
    """Set when only a grant of these addresses is missing."""
    pools: tuple[str, ...] = ()
    """If it is short of addresses: ranges that have all those which could help, as far as that is known."""


class Invalid(Record, frozen=True, tag="invalid"):
    """The pod cannot be placed as it is written."""

    reason: str

    def __post_init__(self) -> None:
        force_setattr(self, "reason", cut(self.reason, LONGEST_REASON))


Verdict: TypeAlias = Unschedulable | Invalid


class GroupVerdict(Report, frozen=True):
    """Whether a new node of a group would take a pod, and why not."""

    group: str
    cluster: str
    reason: str
    helps: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "reason", cut(self.reason, _LONGEST_QUOTE))


class ScaleUpStatus(Record, frozen=True):
    """What node groups can do for a pod that fits no node."""

    cluster: str | None = None
    """The one cluster that grows for it."""
    group: str = ""
    verdicts: tuple[GroupVerdict, ...] = ()


def blocked(code: ReasonCode, what: str = "", nodes: int = 0) -> Unschedulable:
    """Returns a verdict that does not depend on the nodes."""
    return Unschedulable((Shortage(code, nodes, what=cut(what, _LONGEST_QUOTE)),), more_nodes_help=False)


def codes_of(verdict: Verdict | None) -> frozenset[ReasonCode]:
    """Returns the codes of a verdict's shortages. An invalid pod has none."""
    return (
        frozenset(shortage.code for shortage in verdict.shortages)
        if isinstance(verdict, Unschedulable)
        else frozenset()
    )


def same_cause(one: Verdict | None, other: Verdict | None) -> bool:
    """Returns whether two verdicts differ at most in their subjects and numbers."""
    if isinstance(one, Unschedulable) and isinstance(other, Unschedulable):
        return codes_of(one) == codes_of(other)
    return one == other


def is_nominated(verdict: Verdict | None) -> bool:
    """Returns whether the pod has its node, and only waits to be bound there."""
    return not codes_of(verdict).isdisjoint(codes.NOMINATED)


def may_need_new_node(verdict: Verdict) -> bool:
    """Returns whether node groups are to be asked about a pod with this verdict."""
    return isinstance(verdict, Unschedulable) and codes_of(verdict).isdisjoint(codes.NOT_FOR_NEW_NODES)


def tally(shortages: Iterable[Shortage]) -> tuple[Shortage, ...]:
    """Adds up the nodes that are short of the same thing, and puts the commonest first. Rare ones count as OTHER."""
    merged: dict[tuple[ReasonCode, str], Shortage] = {}
    for shortage in shortages:
        key = shortage.code, shortage.what
        if seen := merged.get(key):
            roomier = max(seen, shortage, key=lambda one: one.free or 0)
            shortage = replace(roomier, nodes=seen.nodes + shortage.nodes)
        merged[key] = shortage
    others = merged.pop((ReasonCode.OTHER, ""), None)
    kept: list[Shortage] = []
    listed: Counter[ReasonCode] = Counter()
    for shortage in sorted(merged.values(), key=_prominence):
        listed[shortage.code] += 1
        if listed[shortage.code] > MOST_OF_A_CODE:
            others = Shortage(ReasonCode.OTHER, shortage.nodes + (others.nodes if others else 0))
        else:
            longest = _LONGEST_QUOTE if shortage.code in codes.QUOTING else _LONGEST_SUBJECT
            kept.append(replace(shortage, what=cut(shortage.what, longest)))
    return (*kept, others) if others else tuple(kept)


def _prominence(shortage: Shortage) -> tuple[bool, int, str, str]:
    return shortage.code not in codes.FLEET_WIDE, -shortage.nodes, shortage.code, shortage.what


def combine(verdicts: Iterable[Verdict]) -> Verdict:
    """Returns one verdict for the fleet. Clusters that were ruled out unasked count only if there is no other."""
    everywhere = []
    for verdict in verdicts:
        if isinstance(verdict, Invalid):
            return verdict
        everywhere.append(verdict)
    allowed = [verdict for verdict in everywhere if not _is_ruled_out(verdict.shortages[0])]
    counted = allowed or everywhere or [blocked(ReasonCode.NO_CLUSTERS)]
    shortages = tally(shortage for verdict in counted for shortage in verdict.shortages)
    pools = {verdict.pools for verdict in counted if codes_of(verdict) & codes.SHORT_OF_ADDRESSES}
    return Unschedulable(
        shortages,
        more_nodes_help=any(verdict.more_nodes_help for verdict in counted),
        pools=tuple(sorted(set().union(*pools))) if all(pools) else (),
    )


def _is_ruled_out(shortage: Shortage) -> bool:
    """Returns whether the pod excludes the cluster, or its claim is in another and no node was looked at."""
    is_elsewhere = shortage.code == ReasonCode.CLAIM_ELSEWHERE and not shortage.nodes
    return is_elsewhere or shortage.code == ReasonCode.CLUSTER_EXCLUDED
