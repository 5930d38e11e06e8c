"""The shortage codes, and the sentence that tells a pending pod's owner what is short."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import force_setattr, replace

from moorline_model.api.grants import AddressRequest
from moorline_model.api.reports import PodReport, ScaleUpStatus, Shortage
from moorline_model.codec import Record
from moorline_model.texts import cut

TEXTS = {
    "subnet-exhausted": "subnet {what} is exhausted",
    "subnet-undeclared": "no Subnet declares {what}",
    "subnet-unreachable": "subnet {what} is out of reach",
    "grant-pending": "addresses of {what} are still to be granted to the cluster",
    "address-taken": "address {what} is taken",
    "address-reserved": "address {what}, and is never given",
    "mac-taken": "MAC address {what} is taken",
    "vlan-taken": "{what} is taken",
    "no-parent": "no NIC offers {what}",
    "parent-taken": "NIC {what} is in use",
    "insufficient-bandwidth": "too little bandwidth on {what}",
    "insufficient-cpu": "too little CPU",
    "insufficient-memory": "too little memory",
    "insufficient-resource": "too little {what}",
    "too-many-pods": "no pod slot is left",
    "insufficient-devices": "too few devices for {what}",
    "device-taint": "device taint {what} is not tolerated",
    "device-conflict": "no combination of devices meets {what}",
    "search-budget": "the search for {what} ran out of steps, so a fit may exist",
    "work-budget": "fitting the pod ran out of CPU time, so a fit may exist",
    "unreadable": "the node holds {what}, which cannot be read",
    "pool-incomplete": "device pool {what} is incomplete or invalid",
    "class-missing": "DeviceClass {what} does not exist",
    "claim-missing": "{what} does not exist",
    "claim-in-use": "ResourceClaim {what} is held by another pod",
    "claim-elsewhere": "ResourceClaim {what} is allocated elsewhere",
    "cordoned": "cordoned",
    "taint": "taint {what} is not tolerated",
    "node-affinity": "the node selector or affinity does not match",
    "host-port": "host port {what} is taken",
    "pod-affinity": "pod affinity is not met",
    "pod-anti-affinity": "pod anti-affinity is not met",
    "topology-spread": "the spread over {what} would be too uneven",
    "volume-unbound": "{what}",
    "volume-affinity": "volume {what} is out of reach",
    "volume-in-use": "volume claim {what} is ReadWriteOncePod and in use",
    "volume-limit": "too few volume slots of {what}",
    "too-far": "farther than {what} km from the target location",
    "battery": "the battery is too low or too small",
    "gated": "waiting for scheduling gate {what}",
    "no-nodes": "there are no nodes",
    "no-clusters": "no cluster is connected",
    "cluster-excluded": "the pod does not allow cluster {what}",
    "cluster-silent": "cluster {what} does not answer",
    "cluster-refused": "{what}",
    "hub-recovering": "the hub is recovering, and cluster {what} has yet to say whether it runs the pod",
    "other": "other reasons",
}
WAITS_FOR_PODS = {"pod-affinity", "topology-spread"}
"""Shortages that another pod's arrival can end. All others need something to be freed or changed."""
SHORT_OF_ADDRESSES = {"subnet-exhausted", "address-taken"}
_INCURABLE = {*SHORT_OF_ADDRESSES, "subnet-undeclared"}
"""Shortages that are the same in every cluster, so no node anywhere cures them."""
_MOST_OF_A_CODE = 5
_LONGEST_SUBJECT, _LONGEST_SUMMARY, _LONGEST_REASON = 200, 1000, 2000


class Unschedulable(Record, frozen=True, tag="no-fit"):
    shortages: tuple[Shortage, ...]
    more_nodes_help: bool
    wants: tuple[AddressRequest, ...] = ()
    """Set when only a grant of these addresses is missing."""

    @property
    def summary(self) -> str:
        return cut("; ".join(map(_describe, self.shortages)), _LONGEST_SUMMARY)

    @property
    def reason(self) -> str:
        return f"{self.summary}. More nodes would {'help' if self.more_nodes_help else 'not help'}."

    def reason_with(self, outlook: ScaleUpStatus | None) -> str:
        if outlook and outlook.cluster:
            return f"{self.summary}. It fits a node that is to be added to {outlook.group}."
        if not (outlook and outlook.verdicts and self.more_nodes_help):
            return self.reason
        several = len({each.cluster for each in outlook.verdicts}) > 1
        groups = "".join(f" {v.group}{f' in {v.cluster}' * several}: {v.reason}." for v in outlook.verdicts)
        reason = f"{self.summary}. More nodes would help, but no group can add a suitable one.{groups}"
        return cut(reason, _LONGEST_REASON)

    def report(self, namespace: str, name: str, outlook: ScaleUpStatus | None = None) -> PodReport:
        cluster = outlook.cluster if outlook else None
        return PodReport(
            namespace,
            name,
            "scaling" if cluster else "pending",
            cluster,
            reason=self.reason_with(outlook),
            more_nodes_help=self.more_nodes_help or bool(cluster),
            shortages=self.shortages,
        )


class Invalid(Record, frozen=True, tag="invalid"):
    """The pod cannot be placed as it is written."""

    reason: str

    def __post_init__(self) -> None:
        force_setattr(self, "reason", cut(self.reason, _LONGEST_REASON))

    def report(self, namespace: str, name: str) -> PodReport:
        return PodReport(namespace, name, "invalid", reason=self.reason, more_nodes_help=False)


def blocked(code: str, what: str = "", nodes: int = 0) -> Unschedulable:
    """A verdict that does not depend on the nodes."""
    return Unschedulable((Shortage(code, nodes, what=cut(what, _LONGEST_SUMMARY)),), more_nodes_help=False)


def tally(shortages: Iterable[Shortage]) -> tuple[Shortage, ...]:
    """Adds up the nodes that are short of the same thing, and puts the commonest first. Rare ones count as `other`."""
    merged: dict[tuple[str, str], Shortage] = {}
    for shortage in shortages:
        key = shortage.code, shortage.what
        if seen := merged.get(key):
            shortage = replace(max(seen, shortage, key=lambda s: s.free or 0), nodes=seen.nodes + shortage.nodes)
        merged[key] = shortage
    others = merged.pop(("other", ""), None)
    kept: list[Shortage] = []
    listed: Counter[str] = Counter()
    for shortage in sorted(merged.values(), key=lambda s: (s.code not in _INCURABLE, -s.nodes, s.code, s.what)):
        listed[shortage.code] += 1
        if listed[shortage.code] > _MOST_OF_A_CODE:
            others = Shortage("other", shortage.nodes + (others.nodes if others else 0))
        else:
            longest = _LONGEST_SUMMARY if TEXTS.get(shortage.code) == "{what}" else _LONGEST_SUBJECT
            kept.append(replace(shortage, what=cut(shortage.what, longest)))
    return (*kept, others) if others else tuple(kept)


def combine(verdicts: Iterable[Unschedulable | Invalid]) -> Unschedulable | Invalid:
    """One verdict for the fleet. Clusters that the pod rules out are mentioned only if there is no other."""
    misses = []
    for verdict in verdicts:
        if isinstance(verdict, Invalid):
            return verdict
        misses.append(verdict)
    misses = [v for v in misses if v.shortages[0].code != "cluster-excluded"] or misses or [blocked("no-clusters")]
    return Unschedulable(tally(s for v in misses for s in v.shortages), any(v.more_nodes_help for v in misses))


def _describe(shortage: Shortage) -> str:
    text = TEXTS.get(shortage.code, shortage.code + " {what}").format(what=shortage.what)
    details = [f"{shortage.nodes} node{'s' * (shortage.nodes != 1)}"] if shortage.nodes else []
    if shortage.needed is not None and shortage.free is not None:
        details.append(
            f"needs {readable(shortage.what, shortage.needed)}, {readable(shortage.what, shortage.free)} free"
        )
    return f"{text} ({': '.join(details)})" if details else text


def readable(resource: str, number: float) -> str:
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        for power, suffix in ((40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki")):
            if number >= 2**power:
                return f"{round(number / 2**power, 3):g}{suffix}"
    return str(number)
