"""Decides from the clusters' answers how many replicas each gets. The hub and `plan` both use it."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from moorline_model.applications import objects
from moorline_model.applications.room import Room
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import digest
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked, codes_of
from moorline_scheduling.errors import PodRejected
from moorline_scheduling.fleet.affinity import has_preference, tier
from moorline_scheduling.fleet.spread import ClusterSpread

FIRST_ASKED = 5
"""In a larger fleet, a workload that fits this many clusters does not ask the others."""
_NO_DOMAIN = {ReasonCode.NODE_AFFINITY, ReasonCode.NO_NODES}


def rounds(
    workloads: Sequence[WorkloadSpec], clusters: Sequence[str], *, has_spread: bool
) -> Iterator[tuple[Sequence[str], bool]]:
    """Yields whom to ask until there is room, and whether they are to count on preemption and new nodes."""
    is_picky = has_spread or any(has_preference(one.pod.metadata) or one.has_volumes for one in workloads)
    if len(clusters) > FIRST_ASKED and not is_picky:
        seed = digest(workloads[0].reference)
        yield heapq.nsmallest(FIRST_ASKED, clusters, key=lambda cluster: digest(seed + cluster)), False
    yield clusters, False
    yield clusters, True


def domains_among(clusters: Iterable[str], rooms: Mapping[str, Room]) -> list[str]:
    """Returns the clusters that count in a spread. As in Kubernetes, one whose nodes the pod excludes does not."""
    codes = {cluster: codes_of(room.verdict) for cluster, room in rooms.items() if not any(room.possible)}
    return [cluster for cluster in clusters if not (codes.get(cluster) and codes[cluster] <= _NO_DOMAIN)]


def divide(
    count: int, rooms: Mapping[str, Room], targets: Mapping[str, int], spread: ClusterSpread | None
) -> Counter[str]:
    """Gives up to `count` more replicas of one workload to clusters, beside the `targets` that they have.

    Each goes to the best-liked cluster that has room, and among those to the one with the fewest. What is left goes to
    the cluster that can make room at the least cost.
    """
    added: Counter[str] = Counter()

    def order(cluster: str, *, with_help: bool) -> tuple[object, ...]:
        room = rooms[cluster]
        held = targets.get(cluster, 0) + added[cluster]
        return (room.rank, cluster) if with_help else (room.tier, held, -room.score, cluster)

    for with_help in (False, True):
        limits = {
            cluster: (room.possible if with_help else room.free)[0] - targets.get(cluster, 0)
            for cluster, room in rooms.items()
            if room.free
        }
        heap = sorted((order(cluster, with_help=with_help), cluster) for cluster in limits)
        uneven = []
        while heap and count:
            entry = heapq.heappop(heap)
            cluster = entry[1]
            if added[cluster] >= limits[cluster]:
                continue
            if spread and not spread.admits(cluster, added):
                uneven.append(entry)
                continue
            added[cluster] += 1
            count -= 1
            for again in (*uneven, (order(cluster, with_help=with_help), cluster)):
                heapq.heappush(heap, again)
            uneven = []
    return added


def growing_parts(count: int, clusters: int) -> Iterator[int]:
    """Yields how many replicas to ask each cluster about: an even part, and then twice as many, up to all."""
    part = -(-count // max(1, clusters))  # rounded up
    while 0 < part < count:
        yield part
        part *= 2
    yield count


def at_best(rooms: Mapping[str, Room], targets: Mapping[str, int], asked: int, count: int) -> dict[str, Room]:
    """Returns the answers as if each cluster with room for the `asked` further replicas had room for `count`.

    Asking for fewer is cheaper. A division of these that gives no cluster more than `asked` is the true one.
    """

    def stretched(room: Room, held: int) -> Room:
        is_enough = asked < count and room.free and room.free[0] >= held + asked
        return replace(room, free=(held + count,), possible=(held + count,)) if is_enough else room

    return {cluster: stretched(room, targets.get(cluster, 0)) for cluster, room in rooms.items()}


def tier_of(workload: WorkloadSpec, cluster: str, labels: Mapping[str, str] | None) -> int:
    """Returns how much the workload likes the cluster; lower is better, and one that it does not allow is last."""
    try:
        return tier(workload.pod.metadata, cluster, labels or {})
    except PodRejected:
        return sys.maxsize


def within_spread(rooms: Mapping[str, Room], spread: ClusterSpread, count: int) -> dict[str, Room]:
    """Returns the answers, with each cluster closed in which all of a workload's pods would break its spread."""
    objections = {cluster: spread.objection(cluster, {cluster: count - 1}) if count else None for cluster in rooms}
    return {
        cluster: Room(verdict=objections[cluster]) if objections[cluster] else room for cluster, room in rooms.items()
    }


def volumes_elsewhere(rooms: Mapping[str, Room]) -> Verdict | None:
    """Returns why a cluster with room was passed over, if another has the workloads' volume claims."""
    holding = ", ".join(sorted(cluster for cluster, room in rooms.items() if room.has_volumes))
    return blocked(ReasonCode.CLUSTER_REFUSED, f"its volume claims are in {holding}") if holding else None


def fewest_needed(workload: WorkloadSpec, *, is_together: bool) -> int:
    """Returns how many pods have to fit in a workload's one cluster. A Job's or Deployment's others can wait there."""
    return workload.count if is_together or workload.kind == objects.STATEFUL_SET else min(workload.count, 1)


def choose_home(rooms: Mapping[str, Room], counts: Sequence[int], fewest: Sequence[int]) -> str | None:
    """Returns the one cluster for workloads that have `counts` replicas, of which the `fewest` must fit.

    A cluster that has their volume claims is the only choice, since their data is there.
    """
    rooms = {cluster: room for cluster, room in rooms.items() if room.has_volumes} or rooms

    def order(cluster: str) -> tuple[object, ...]:
        room = rooms[cluster]
        cost = () if sum(room.free) == sum(room.possible) else (1, *room.rank)
        return sum(counts) - sum(room.possible), cost, room.tier, -room.score, cluster

    fitting = (
        cluster
        for cluster, room in rooms.items()
        if room.free and all(possible >= needed for possible, needed in zip(room.possible, fewest, strict=True))
    )
    return min(fitting, key=order, default=None)
