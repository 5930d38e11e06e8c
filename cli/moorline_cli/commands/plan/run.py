"""Places the files' pods on the files' clusters with the engine alone, and prints where they go."""

import time
from collections.abc import Callable, Iterable, Mapping

from moorline_cli import printers
from moorline_cli.manifest_files import load
from moorline_cli.options import Output
from moorline_cli.submission import kind_of
from moorline_cli.terminal import complain, say, table, usage
from moorline_manifests.admission import admit
from moorline_manifests.contents import Manifests
from moorline_manifests.fleets import FleetContents, fleet_of
from moorline_model.api.reports import PodReport, ScaleUp
from moorline_model.applications.objects import SERVICE, Reference
from moorline_model.codec import convert
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.k8s.storage import PersistentVolumeClaim
from moorline_model.nested import dig
from moorline_model.network.allocations import allocation_from, owners_in
from moorline_model.node_groups.templates import UnusableGroup
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.addresses import AddressCache
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.plan import plan, start_daemons
from moorline_scheduling.plan_fleet import FleetRules, PlannedWorkload
from moorline_scheduling.plugins import DEFAULT_WEIGHTS, parse_weights
from moorline_scheduling.scale_up.estimator import Estimator
from moorline_scheduling.storage.claims import foreseen

_POD_SECONDS = 10.0
"""The CPU time that fitting one pod in one cluster may take."""


def states_of(fleet: FleetContents) -> list[ClusterState]:
    address_cache = AddressCache.owning(fleet.subnets)
    budget = Budget(time.thread_time, _POD_SECONDS)
    states = [ClusterState(name, contents.labels, address_cache, budget) for name, contents in fleet.clusters.items()]
    for state in states:
        for _, value in fleet.clusters[state.name].objects:
            state.put(value)
        for pool in fleet.vlan_pools:
            state.put(pool)
        _keep_addresses(state)
    return states


def _keep_addresses(state: ClusterState) -> None:
    """Gives each owner that a dump's leases name its allocation, so that no plan counts on those addresses."""
    claims = state.objects(ResourceClaim)
    for key in {key for claim in claims.values() for key in owners_in(claim)}:
        state.allocations.set(key, allocation_from(key, map(claims.__getitem__, state.allocations.attached(key))))


def planned(
    manifests: Manifests, weights: Mapping[str, float] = DEFAULT_WEIGHTS, *, feasible: bool = False
) -> list[PodReport]:
    return planned_with_growth(manifests, weights, feasible=feasible)[0]


def planned_with_growth(
    manifests: Manifests,
    weights: Mapping[str, float] = DEFAULT_WEIGHTS,
    *,
    feasible: bool = False,
    notice: Callable[[str], None] = lambda _: None,
) -> tuple[list[PodReport], list[ScaleUp]]:
    """Returns where each pod would go, and which node groups would grow. `notice` is told of groups that cannot."""
    fleet = fleet_of(manifests)
    estimators = []
    pods = list(fleet.pods)
    pending_daemons = _running_daemons(pods)
    for state in states_of(fleet):
        contents = [value for _, value in fleet.clusters[state.name].objects]
        groups = manifests.scaling.groups(state.name, contents)
        for group in groups:
            if isinstance(group, UnusableGroup):
                notice(f"{group.group} cannot grow: {group.reason}")
        for claim in manifests.volume_claims:
            if claim.key not in state.objects(PersistentVolumeClaim):
                state.put(foreseen(claim))
        daemons = [admit(daemon, manifests.policies) for daemon in manifests.scaling.daemons(state.name, state.labels)]
        estimators.append(Estimator(state, groups, daemons))
        pods += start_daemons(estimators[-1], _running_daemons(contents) | pending_daemons)
    rules = _fleet_rules(manifests, fleet, estimators) if len(estimators) > 1 else None
    pods = list(rules.with_copies(pods)) if rules else pods
    reports = plan(estimators, pods, feasible=feasible, weights=weights, fleet=rules)
    return reports, [scale_up for estimator in estimators for scale_up in estimator.scale_ups()]


def _fleet_rules(manifests: Manifests, fleet: FleetContents, estimators: list[Estimator]) -> FleetRules:
    pods: dict[Reference, list[Key]] = {}
    for key, reference in fleet.workload_of.items():
        pods.setdefault(reference, []).append(key)
    workloads = [
        PlannedWorkload(spec, admit(spec.pod, manifests.policies), running, pods[spec.reference])
        for spec, _, running in manifests.workloads
        if spec.reference in pods
    ]
    services = []
    for document in manifests.others:
        if kind_of(document) == SERVICE:
            metadata = {"namespace": manifests.namespace} | document.data["metadata"]
            selector = dig(document.data, "spec", "selector")
            services.append((convert({"metadata": metadata}, Object), selector if isinstance(selector, dict) else {}))
    rules = FleetRules(estimators, workloads, services)
    for name, contents in fleet.clusters.items():
        for _, value in contents.objects:
            if isinstance(value, Pod) and not (value.controller or value.finished):
                rules.note_placed(value, name)
    return rules


def _running_daemons(objects: Iterable[Object]) -> set[tuple[Key, str]]:
    """Returns the DaemonSet and the node of each of its pods that is in the files. A pending one is placed later."""
    running = set()
    for pod in objects:
        if isinstance(pod, Pod) and (owner := pod.controller) and owner.kind == "DaemonSet" and not pod.finished:
            required = pod.spec.affinity.node_affinity.required
            running.add(((pod.namespace, owner.name), pod.spec.node_name or (required and required.only_node) or ""))
    return running


def run(files: list[str], namespace: str | None, output: Output, weights: list[str], *, feasible: bool) -> int:
    with usage():
        scoring = parse_weights(weights)
    manifests = load(files, namespace)
    reports, scale_ups = planned_with_growth(manifests, scoring, feasible=feasible, notice=complain)
    if not printers.as_data(output, {"pods": reports, "scaleUps": scale_ups}):
        printers.pods(reports, wide=output is Output.WIDE)
        if scale_ups:
            say()
            rows = ((scale_up.group, scale_up.cluster, scale_up.before, scale_up.after) for scale_up in scale_ups)
            table(["GROUP", "CLUSTER", "FROM", "TO"], rows)
    return 0 if all(report.state == "placed" for report in reports) else 1
