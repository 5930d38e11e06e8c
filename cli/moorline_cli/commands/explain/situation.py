"""Tells which situation a pod is in, and puts the hub's explanation into words. Pure."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, TypeAlias

from moorline_common.messages import ClusterReport, ClusterVerdict, Explanation, SubnetReport
from moorline_model.api.reports import Shortage
from moorline_model.network.addresses import parse_block, parse_cidr
from moorline_model.reasons.obstacles import Obstacle, Occupant, Scarcity
from moorline_model.reasons.verdicts import SHORT_OF_ADDRESSES, Unschedulable, tally

Situation: TypeAlias = Literal[
    "never-fits", "full", "node-coming", "claim-wrong", "cluster-silent", "held-back", "placing", "settled"
]

_SETTLED = {"placed": "is placed on", "succeeded": "succeeded on", "failed": "failed on", "deleting": "is leaving"}
_UNDECLARED = {"claim-missing", "class-missing", "subnet-undeclared"}

_HELD_BACK = {"gated", "cluster-refused", "volume-unbound"}


class Conclusion(NamedTuple):
    situation: Situation
    sentence: str
    shortages: tuple[Shortage, ...] = ()
    """Those that the operator can do something about."""
    silent: tuple[str, ...] = ()


def conclude(told: Explanation, subnets: Sequence[SubnetReport], fleet: Sequence[ClusterReport]) -> Conclusion:
    """Of the clusters that the pod allows, the one that is nearest to taking it decides."""
    pod, silent = told.pod, tuple(each.cluster for each in told.clusters if each.verdict == "silent")
    reason, misses = (pod.reason or "").removesuffix("."), _misses(told.clusters)
    short = tally(s for each in misses for s in each.shortages)

    def finding(situation: Situation, words: str, shortages: tuple[Shortage, ...] = ()) -> Conclusion:
        why = f": {summary(shortages)}" if shortages else ""
        return Conclusion(situation, f"Pod {pod.namespace}/{pod.name} {words}{why}.", shortages, silent)

    if pod.state in _SETTLED:
        where = "/".join(filter(None, (pod.cluster, pod.node))) or "the fleet"
        return finding("settled", f"{_SETTLED[pod.state]} {where}{f': {reason}' * bool(reason)}")

    if fitting := [each for each in told.clusters if each.verdict == "fits"]:
        return finding("placing", f"fits on {fitting[0].cluster}/{fitting[0].nodes[0]}, and is about to be placed")
    for each in (each for each in told.clusters if each.verdict == "invalid"):
        return finding("claim-wrong", f"cannot be placed as it is written: {(each.reason or '').removesuffix('.')}")
    if awaited := tuple(each.what for each in short if each.code == "hub-recovering"):
        words = f"waits while the hub is recovering, for {_clusters(awaited)}"
        return finding("cluster-silent", words)._replace(silent=awaited)
    growing = [group for each in misses for group in each.groups if group.helps]
    if pod.state == "scaling" or growing:
        cluster = pod.cluster or growing[0].cluster
        return finding("node-coming", f"waits for a new node, which cluster {cluster} is adding for it")
    hopeful = [each for each in misses if not each.lasting]
    if withholding := _withholding([each.name for each in fleet if each.state == "silent"], hopeful, subnets):
        words = f"waits for addresses that depend on {_clusters(withholding)}"
        return finding("cluster-silent", words)._replace(silent=withholding)
    if coming := tuple(each for each in short if each.code == "grant-pending"):
        return finding("placing", "has a node, and waits for the ipam service", coming)
    if held := tuple(each for each in short if each.code in _HELD_BACK):
        return finding("held-back", "is held back", held)
    if hopeful:
        obstacles = [obstacle for each in hopeful for obstacle in each.obstacles]
        passing = [each for each in obstacles if each.passing] or obstacles
        lonely = all(each.shortage.code == "pod-affinity" for each in passing)
        words = "waits for the pods that it must be near" if lonely and passing else "has no room for now"
        return finding("full", words, tally(each.shortage for each in passing))
    lasting = tally(s for each in misses for s in each.lasting)
    if undeclared := tuple(each for each in lasting if each.code in _UNDECLARED):
        return finding("claim-wrong", "asks for something that is not declared", undeclared)
    if silent:
        return finding("cluster-silent", f"waits for {_clusters(silent)}{'; no other can take it' * bool(misses)}")
    if reason.startswith("being committed"):
        return finding("placing", f"is {reason}")
    excluded = tally(s for each in told.clusters for s in each.shortages) or (Shortage("no-clusters"),)
    return finding("never-fits", "can never fit the fleet as it is, even if it were empty", lasting or excluded)


def _is_excluded(verdict: ClusterVerdict) -> bool:
    return any(each.code == "cluster-excluded" for each in verdict.shortages)


def _misses(verdicts: Iterable[ClusterVerdict]) -> list[ClusterVerdict]:
    return [each for each in verdicts if each.verdict == "no-fit" and not _is_excluded(each)]


def _withholding(
    silent: Sequence[str], hopeful: list[ClusterVerdict], subnets: Sequence[SubnetReport]
) -> tuple[str, ...]:
    """The clusters whose silence keeps addresses from the pod. It may be one that the pod does not allow."""
    short = {(s.code, s.what) for each in hopeful for s in each.shortages}
    found: set[str] = set()
    for subnet in subnets:
        codes = {code for code, what in short if _concerns(what, subnet)}
        if "grant-pending" in codes:
            found |= set(subnet.waiting_for)
        if codes & SHORT_OF_ADDRESSES:
            found |= {share.cluster for share in subnet.clusters if share.granted > share.used} & set(silent)
    return tuple(sorted(found))


def _concerns(what: str, subnet: SubnetReport) -> bool:
    """Says whether a shortage names the Subnet, or a range or address that overlaps it."""
    places, _, network = what.partition(" in network ")
    if network != (repr(subnet.network) if subnet.network else ""):
        return False
    cidr = parse_cidr(subnet.cidr)
    for word in re.split(r"[ ,]+", places):
        if word == subnet.name:
            return True
        with contextlib.suppress(ValueError):
            first, last = parse_block(word)
            if first <= cidr.last and cidr.first <= last:
                return True
    return False


def _clusters(names: Sequence[str]) -> str:
    one = len(names) == 1
    return f"cluster{'s' * (not one)} {', '.join(names)}, which {'does' if one else 'do'} not answer"


def summary(shortages: tuple[Shortage, ...]) -> str:
    return Unschedulable(shortages, more_nodes_help=False).summary


def cluster_lines(verdict: ClusterVerdict, told: Explanation) -> Iterator[str]:
    if verdict.verdict == "fits":
        yield f"fits on {', '.join(verdict.nodes)}"
    elif verdict.verdict == "silent":
        yield "does not answer"
    elif verdict.verdict == "invalid":
        yield verdict.reason or "the pod is invalid"
    elif _is_excluded(verdict):
        yield "the pod does not allow this cluster"
    else:
        for obstacle in verdict.obstacles or map(Obstacle, verdict.shortages):
            yield from _obstacle_lines(obstacle)
        if verdict.lasting and verdict.lasting != verdict.shortages:
            yield f"even if it were empty: {summary(verdict.lasting)}"
        for each in verdict.groups:
            chosen = told.pod.cluster == verdict.cluster and (told.pod.reason or "").endswith(f" {each.group}.")
            yield f"group {each.group}: {'it is adding a node for the pod' if chosen else each.reason}"


def _obstacle_lines(obstacle: Obstacle) -> Iterator[str]:
    others = obstacle.shortage.nodes - len(obstacle.nodes)
    nodes = f": {', '.join(obstacle.nodes)}{f' and {others} more' * (others > 0)}" if obstacle.nodes else ""
    yield summary((obstacle.shortage,)) + nodes
    yield from (f"  {_holding(each, each.node)}" for each in obstacle.occupants)


def scarcity_lines(scarcity: Scarcity) -> Iterator[str]:
    yield from (_holding(each, f"{each.cluster}/{each.node}") for each in scarcity.occupants)
    if (others := scarcity.leases - len(scarcity.occupants)) or scarcity.more:
        yield f"and {'over ' * scarcity.more}{others} more"
    elif not scarcity.occupants:
        yield "no pod in a cluster that answers"


def _holding(occupant: Occupant, where: str) -> str:
    ended = ", though it has ended: its node has not confirmed that" * occupant.ended
    return f"pod {occupant.namespace}/{occupant.pod} on {where} has {occupant.holds}{ended}"
