"""Answers how many replicas of the hub's workloads the cluster has room for. It reserves nothing."""

import asyncio
import itertools
from collections.abc import Callable

from msgspec.structs import replace

from moorline_agent.applications import bodies, ownership
from moorline_agent.applications.live_objects import LiveObjects
from moorline_agent.applications.workload_pods import WorkloadPods
from moorline_agent.cluster import Cluster
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.preemptor import Preemptor
from moorline_common import messages as m
from moorline_kube.client import ApiError
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, reference_of
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import Json, convert
from moorline_model.k8s.disruption import PriorityClass, with_priority
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import ClaimReference, Pod, PodClaim
from moorline_model.k8s.quantity import Quantity
from moorline_model.k8s.storage import PersistentVolumeClaim
from moorline_model.multus.managed_pods import asks_for_networks, lacking_resources, readable_selections
from moorline_model.network.claim_references import with_references
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, blocked
from moorline_scheduling.cache.simulation import Simulation
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.room import Replicas, RoomFinder
from moorline_scheduling.scale_up.estimator import Estimator
from moorline_scheduling.storage.claims import foreseen

_ENGINE_KINDS = {kind.name: kind for kind in (*kinds.PLACEMENT_INPUTS, kinds.DEFINITION)}
_REPLACED = (objects.TEMPLATE, objects.DEFINITION, objects.NAMESPACE)
"""The submitted one would replace Moorline's own. Of any other kind, what the cluster has stays."""


class RoomApi:
    def __init__(
        self,
        *,
        cluster: Cluster,
        live: LiveObjects,
        pods: WorkloadPods,
        evaluator: Evaluator,
        preemptor: Preemptor,
        estimator: Callable[[ClusterState], Estimator],
    ) -> None:
        self._cluster = cluster
        self._live = live
        self._pods = pods
        self._evaluator = evaluator
        self._preemptor = preemptor
        self._estimator = estimator

    async def find(self, request: m.FindRoom) -> m.Room:
        submitted = {reference_of(body): body for body in request.objects}
        objections = await asyncio.gather(*(self._objection(one, submitted.get(one)) for one in request.required))
        if objection := next(filter(None, objections), None):
            return m.Room(verdict=blocked(ReasonCode.CLUSTER_REFUSED, objection))
        await self._evaluator.let_others_run()
        state = self._cluster.state
        with self._evaluator.pacing(), state.simulate() as simulation:
            self._assume(request, simulation)
            wanted = list(map(self._replicas, request.wanted))
            if missing := next(filter(None, (self._missing_class(one.pod) for one in wanted)), None):
                return m.Room(verdict=blocked(ReasonCode.CLUSTER_REFUSED, missing))
            estimator = self._estimator(state) if request.with_help else Estimator(state, groups=(), daemons=())
            finder = RoomFinder(estimator, self._preemptor.is_spared)
            promised = list(map(self._replicas, request.promised))
            room = finder.answer(promised, wanted, with_help=request.with_help)
        return (
            replace(room, verdict=replace(room.verdict, wants=())) if isinstance(room.verdict, Unschedulable) else room
        )

    async def _objection(self, reference: Reference, body: Json | None) -> str | None:
        """Says why the object could not be made here."""
        if (kind := self._live.kind(reference.kind)) is None:
            is_needed = reference.kind != objects.DEFINITION
            return f"cluster {self._cluster.name} does not allow the kind {reference.kind}" if is_needed else None
        try:
            live = self._live.cached(reference) or await self._live.read(kind, reference)
        except ApiError as error:
            return f"cluster {self._cluster.name} cannot read {reference}: {error}"
        is_free = live is None or ownership.is_ours(live)
        return None if is_free or not live else ownership.objection_to(self._cluster, reference, body, live)

    def _assume(self, request: m.FindRoom, simulation: Simulation) -> None:
        """Changes the state to what it would be once the objects and all obtainable addresses are here."""
        state = self._cluster.state
        for body in request.objects:
            if kind := _ENGINE_KINDS.get(body["kind"]):
                value = convert(body, kind.type)
                present = state.objects(kind.type).get(value.key)
                if present is None or (kind.name in _REPLACED and names.APPLIED in present.metadata.labels):
                    state.put(foreseen(value) if isinstance(value, PersistentVolumeClaim) else value)
        for network, subnets in itertools.groupby(request.subnets, lambda subnet: subnet.spec.network):
            simulation.declare(state.address_cache.space(network), subnets)
        for space in state.address_cache.spaces.values():
            (simulation.grant_unused if request.stops_first else simulation.grant_obtainable)(space)

    def _replicas(self, wanted: m.Wanted) -> Replicas:
        """Returns a workload's replicas, with its pod as the cluster would admit it."""
        state = self._cluster.state
        workload = WorkloadSpec(wanted.version.body, wanted.version.translated)
        namespace = state.objects(kinds.Namespace).get(("", workload.reference.namespace))
        keeps_annotation = bodies.serves_annotation(self._cluster, namespace)
        pod = workload.pod_from(bodies.pod_template(workload, keeps_annotation=keeps_annotation))
        pod = replace(pod, spec=with_priority(pod.spec, state.objects(PriorityClass).values()) or pod.spec)
        if keeps_annotation and asks_for_networks(pod):
            pod = self._adopted(pod)
        return Replicas(workload, pod, wanted.count, bound=self._pods.counts(workload.reference)[0])

    def _adopted(self, pod: Pod) -> Pod:
        """Returns the pod with the claim and the requests that the webhook would add for its Multus annotation."""
        state = self._cluster.state
        known = state.objects(NetworkAttachmentDefinition)
        used = [known[one.definition] for one in readable_selections(pod) if one.definition in known]
        lacking = lacking_resources(pod.spec, used, state.table.resources())
        first, *others = pod.spec.containers
        requests = first.resources.requests | {name: Quantity.of(count) for name, count in lacking.items()}
        first = replace(first, resources=replace(first.resources, requests=requests))
        claims = (*pod.spec.resource_claims, PodClaim(names.NETWORKS_ENTRY, resource_claim_name=names.NETWORKS_ENTRY))
        spec = replace(pod.spec, containers=(first, *others), resource_claims=claims)
        return replace(pod, spec=with_references(spec, [ClaimReference(names.NETWORKS_ENTRY)]))

    def _missing_class(self, pod: Pod) -> str | None:
        state, name = self._cluster.state, pod.spec.priority_class_name
        is_missing = state.runs_containers and name and ("", name) not in state.objects(PriorityClass)
        return f"cluster {state.name} has no PriorityClass {name}" if is_missing else None
