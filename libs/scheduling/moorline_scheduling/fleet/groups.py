"""Sorts tied workloads into groups that each go to one cluster, and says which clusters a tied bare pod may use."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from moorline_model.applications.objects import Reference
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, blocked
from moorline_scheduling.fleet.ties import PodClass, Ties


class Group(NamedTuple):
    members: list[Reference]
    is_together: bool
    """Whether it has workloads of a `together` application, all of whose pods have to fit."""
    is_whole: bool
    """Otherwise it is one workload that nothing ties, not even to itself."""
    pod_homes: set[str]
    """The clusters of the bare pods that it is tied to."""


def group_of(ties: Ties, start: Reference, allowed: Callable[[Reference], frozenset[str]]) -> Group:
    """Returns all that has to share a cluster with a workload. `allowed` gives the clusters that one may use."""
    members, unvisited = {start}, [start]
    pod_homes: set[str] = set()
    is_whole = False
    companions: set[Reference] = set()
    while unvisited:
        reference = unvisited.pop()
        tied, homes = ties.tied_to(reference)
        if reference not in companions:
            fellows = _companions(ties, reference, allowed)
            companions |= fellows
            tied |= fellows
        is_whole = is_whole or bool(tied or homes)
        pod_homes |= homes
        unvisited += tied - members
        members |= tied
    return Group(sorted(members), bool(companions), is_whole, pod_homes)


def _companions(ties: Ties, reference: Reference, allowed: Callable[[Reference], frozenset[str]]) -> set[Reference]:
    """Returns the workloads of its `together` application that go with this one.

    A Service alone does not overrule the clusters that workloads name. If those leave the application no cluster, or
    would take it from one that a StatefulSet or the like holds it in, each choice of clusters is a group of its own.
    """
    workload = ties.workloads[reference]
    members = ties.members_of(reference.namespace, workload.application)
    if reference not in members:
        return set()
    if any(ties.workloads[member].placement == "together" for member in members):
        return set(members)
    choices = {member: allowed(member) for member in members}
    common = frozenset.intersection(*choices.values())
    held = (choices[member].intersection(ties.targets[member]) for member in members if ties.workloads[member].held_by)
    if common and all(homes <= common for homes in held):
        return set(members)
    return {member for member in members if choices[member] == choices[reference]}


def closed_to_pod(
    ties: Ties, pod_class: PodClass, clusters: Iterable[str], domains: Collection[str]
) -> dict[str, Unschedulable]:
    """Returns the clusters that a bare pod's ties and spread rule out. `domains` are those that it could go to."""
    homes, any_will_do = ties.homes_for(pod_class)
    if not homes:
        homes, any_will_do = ties.home_of_application(pod_class).intersection(domains), True
    spread = ties.spread_of(pod_class)
    verdicts = {}
    for cluster in clusters:
        if (homes - {cluster}) and not (any_will_do and cluster in homes):
            verdicts[cluster] = blocked(ReasonCode.TIED_ELSEWHERE, ", ".join(sorted(homes - {cluster})))
        elif spread and (objection := spread._replace(domains=domains).objection(cluster, {})):
            verdicts[cluster] = objection
    return verdicts
