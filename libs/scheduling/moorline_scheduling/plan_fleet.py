"""Gives the pods of a `plan` their clusters, by the rules with which the hub places workloads and tied bare pods."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from moorline_model import names
from moorline_model.applications.objects import Reference
from moorline_model.applications.room import Room
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked, combine
from moorline_scheduling.fleet import division
from moorline_scheduling.fleet.affinity import allows, allows_workload
from moorline_scheduling.fleet.groups import Group, closed_to_pod, group_of
from moorline_scheduling.fleet.spread import ClusterSpread
from moorline_scheduling.fleet.ties import PodClass, Ties
from moorline_scheduling.room import Replicas, RoomFinder
from moorline_scheduling.scale_up.estimator import Estimator


class PlannedWorkload(NamedTuple):
    spec: WorkloadSpec
    pod: Pod
    """Its pod template, as a cluster would admit it."""
    running: Counter[str]
    """By cluster, its pods that the files already show."""
    pods: Sequence[Key]
    """Those that are to be placed."""


class FleetRules:
    def __init__(
        self,
        clusters: Sequence[Estimator],
        workloads: Iterable[PlannedWorkload],
        services: Iterable[tuple[Object, dict[str, str]]],
    ) -> None:
        """Each Service comes with its selector."""
        self._clusters = {cluster.state.name: cluster for cluster in sorted(clusters, key=lambda one: one.state.name)}
        self._workloads = {workload.spec.reference: workload for workload in workloads}
        self._workload_of = {key: reference for reference, one in self._workloads.items() for key in one.pods}
        self._ties = Ties()
        self._left: dict[Reference, list[str]] = {}
        """For each workload that has been decided, the clusters of its pods that are yet to be placed."""
        self._verdicts: dict[Reference, Verdict] = {}
        for workload in self._workloads.values():
            self._ties.put_workload(workload.spec, workload.running)
        for service, selector in services:
            self._ties.put_service(service.key, service.metadata.labels, selector)

    def closed_to(self, pod: Pod) -> dict[str, Verdict]:
        """Returns the clusters that the pod is not to use. It is asked once about each pod."""
        if (workload := self._workload_of.get(pod.key)) is None:
            pod_class = PodClass(pod)
            if self._ties.is_free(pod_class):
                return {}
            allowed = [name for name, one in self._clusters.items() if allows(pod.metadata, name, one.state.labels)]
            return {**closed_to_pod(self._ties, pod_class, allowed, allowed)}
        if workload not in self._ties.workloads:  # each cluster's copy names that cluster
            return {}
        if workload not in self._left:
            self._decide(group_of(self._ties, workload, self._allowed))
        left = self._left[workload]
        if not left and workload in self._verdicts:
            return dict.fromkeys(self._clusters, self._verdicts[workload])
        open_to = {left.pop()} if left else self._allowed(workload)
        return {name: blocked(ReasonCode.CLUSTER_EXCLUDED, name) for name in self._clusters if name not in open_to}

    def note_placed(self, pod: Pod, cluster: str) -> None:
        """Counts a bare pod. Those of a workload were counted when it was decided."""
        if pod.key not in self._workload_of:
            self._ties.count_pod(PodClass(pod), cluster, +1)

    def with_copies(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """Yields the pods, and those of a workload that is placed as `each` once for every cluster that it allows."""
        for pod in pods:
            workload = self._workload_of.get(pod.key)
            if workload is None or workload in self._ties.workloads or not (allowed := self._allowed(workload)):
                yield pod
                continue
            for name in sorted(allowed):
                annotations = pod.metadata.annotations | {names.CLUSTERS: name}
                yield replace(pod, metadata=replace(pod.metadata, annotations=annotations))

    def _allowed(self, workload: Reference) -> frozenset[str]:
        spec = self._workloads[workload].spec
        return frozenset(name for name, one in self._clusters.items() if allows_workload(spec, name, one.state.labels))

    def _decide(self, group: Group) -> None:
        members = [self._workloads[reference] for reference in group.members]
        allowed = sorted(frozenset.intersection(*map(self._allowed, group.members)))
        if group.is_whole or members[0].spec.held_by or not self._divide(members[0], allowed):
            self._place_whole(group, members, allowed)

    def _divide(self, member: PlannedWorkload, allowed: Sequence[str]) -> bool:
        """Returns False if its networks keep the workload in one cluster."""
        count = member.spec.count - member.running.total()
        added: Counter[str] = Counter()
        rooms: dict[str, Room] = {}
        spread = self._spread(member, rooms)
        for asked, with_help in division.rounds([member.spec], allowed, has_spread=spread is not None):
            for most in [count] if with_help else division.growing_parts(count, len(asked)):
                totals = {name: member.running[name] + most for name in asked}
                rooms = {name: self._room(name, [member], [totals[name]], with_help=with_help) for name in asked}
                if any(traits.held_by for room in rooms.values() for traits in room.traits):
                    return False
                spread = self._spread(member, rooms)
                at_best = division.at_best(rooms, member.running, most, count)
                added = division.divide(count, at_best, member.running, spread)
                if max(added.values(), default=0) <= most:
                    break
            if added.total() == count:
                break
        self._give(member, added)
        if spread and added.total() < count:
            verdicts = (room.verdict or spread.objection(name, added) for name, room in rooms.items())
            self._verdicts[member.spec.reference] = combine(filter(None, verdicts))
        return True

    def _place_whole(self, group: Group, members: Sequence[PlannedWorkload], allowed: Sequence[str]) -> None:
        home = min({*group.pod_homes, *(name for member in members for name in member.running)}, default=None)
        specs = [member.spec for member in members]
        counts = [spec.count for spec in specs]
        fewest = [division.fewest_needed(spec, is_together=group.is_together) for spec in specs]
        rooms: dict[str, Room] = {}
        for asked, with_help in division.rounds(specs, allowed, has_spread=False) if home is None else ():
            rooms = {name: self._room(name, members, counts, with_help=with_help) for name in asked}
            for member in members:
                if spread := self._spread(member, rooms):
                    rooms = division.within_spread(rooms, spread, member.spec.count)
            home = division.choose_home(rooms, counts, fewest)
            if home and rooms[home].verdict is None:
                break
        for member in members:
            self._give(member, Counter({home: member.spec.count - member.running.total()} if home else {}))
            if home is None and any(sum(room.possible) for room in rooms.values()):
                verdicts = (room.verdict or division.volumes_elsewhere(rooms) for room in rooms.values())
                self._verdicts[member.spec.reference] = combine(filter(None, verdicts))

    def _give(self, member: PlannedWorkload, added: Counter[str]) -> None:
        self._left[member.spec.reference] = sorted(added.elements(), reverse=True)
        self._ties.put_workload(member.spec, member.running + added)

    def _spread(self, member: PlannedWorkload, rooms: Mapping[str, Room]) -> ClusterSpread | None:
        reference = member.spec.reference
        spread = self._ties.spread_of(self._ties.class_of(reference))
        return spread and spread._replace(domains=division.domains_among(self._allowed(reference), rooms))

    def _room(self, name: str, members: Sequence[PlannedWorkload], counts: Sequence[int], *, with_help: bool) -> Room:
        cluster = self._clusters[name]
        asked = [
            Replicas(one.spec, one.pod, count, one.running[name]) for one, count in zip(members, counts, strict=True)
        ]
        if plenty := RoomFinder(cluster).with_plenty((), asked):
            return plenty
        with cluster.state.simulate():
            return RoomFinder(cluster.fork()).find(asked, with_help=with_help)
