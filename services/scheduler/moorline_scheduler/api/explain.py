"""Answers `moorline explain`: a pod's record, and for one that waits, what each cluster says about it now."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, RemoteError
from moorline_common.subjects import Call
from moorline_model.api.reports import PodReport
from moorline_model.codec import convert, plain
from moorline_model.explain.findings import ClusterVerdict, Explanation, Occupant, Scarcity
from moorline_model.k8s.meta import Object
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import ScaleUpStatus, blocked
from moorline_scheduler.api.confinement import UNCONFINED, Scope
from moorline_scheduler.api.reports import is_cut_off, pod_report
from moorline_scheduler.api.workload_pods import WorkloadPods
from moorline_scheduler.applications.fleet_view import FleetView
from moorline_scheduler.applications.rooms import Asked, RoomAsker
from moorline_scheduler.dispatch.constraints import FleetConstraints
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.affinity import allows

Q = TypeVar("Q")
R = TypeVar("R")
_OCCUPANTS_SHOWN = 6


class ExplainApi:
    def __init__(
        self,
        bus: Bus,
        store: WorkloadStore,
        view: FleetView,
        constraints: FleetConstraints,
        workload_pods: WorkloadPods,
    ) -> None:
        self._bus = bus
        self._store = store
        self._view = view
        self._clusters = view.clusters
        self._workload_pods = workload_pods
        self._constraints = constraints

    async def explain(self, request: m.Explain, scope: Scope = UNCONFINED) -> Explanation:
        """Explains a submitted pod, or else a cluster's own. A request that names a cluster is about the pod there."""
        await self._store.catch_up()
        scope.check_name(m.Reference("Pod", *request.pod))
        workload = self._store.workloads.get(request.pod)
        replica = next(self._workload_pods.unplaced(m.ListPods(only=(request.pod,))), None)
        if workload is None and request.cluster is None and replica and replica.workload:
            return await self._explain_replica(replica.report, replica.workload)
        if workload is None or request.cluster not in (None, workload.cluster):
            return await self._explain_local_pod(request)
        if workload.stage == "pending":
            return await self._explain_pending(workload)
        if workload.is_nominated and not is_cut_off(workload, self._clusters):
            with contextlib.suppress(Rejected):  # the cluster has just given the pod back
                return await self._explain_local_pod(replace(request, cluster=workload.cluster))
        silent = (ClusterVerdict(workload.cluster or "", "silent"),) if is_cut_off(workload, self._clusters) else ()
        committing_to = workload.cluster if workload.stage == "committing" else None
        return Explanation(pod=pod_report(workload, self._clusters), clusters=silent, committing_to=committing_to)

    async def _explain_pending(self, workload: Workload) -> Explanation:
        ruled_out = self._constraints.ruled_out(workload)
        question = m.Diagnose(pod=workload.key, bundle=self._store.dependencies.bundle(workload))
        answers = await self._ask(subjects.DIAGNOSE, question, set(self._clusters.known()) - ruled_out.keys())
        verdicts = {cluster: ClusterVerdict.of(cluster, verdict) for cluster, verdict in ruled_out.items()}
        verdicts |= {cluster: self._verdict(workload, cluster, answer) for cluster, answer in answers.items()}
        return Explanation(
            pod=pod_report(workload, self._clusters),
            clusters=tuple(verdicts[cluster] for cluster in sorted(verdicts)),
            addresses=await self._scarcities(answers.values()),
            growing_group=(workload.scale_up and workload.scale_up.group) or None,
        )

    async def _explain_replica(self, report: PodReport, reference: m.Reference) -> Explanation:
        """Explains a workload's replica that has no cluster, by what each cluster says about one more such pod."""
        view = self._view
        members = list(map(view.member, view.group_of(reference).members))
        closed = view.closed(members)
        spec = view.catalog.spec(reference)
        template = spec.translated or spec.template
        metadata = plain(spec.pod.metadata) | {"name": report.name}
        pod = lifecycle.submitted({"metadata": metadata, "spec": template["spec"]}, "", 0)
        question = m.Diagnose(pod=pod.key, bundle=self._store.dependencies.bundle(pod))
        answers = await self._ask(subjects.DIAGNOSE, question, (name for name, why in closed.items() if not why))
        # One pod alone may fit where its StatefulSet or its application does not.
        whole = {name: [Asked(member.spec, member.spec.count) for member in members] for name in answers}
        rooms = await RoomAsker(self._bus, view.catalog, view.states, view.clusters).ask(whole)
        verdicts = []
        for cluster, why in closed.items():
            answer, room = answers.get(cluster), rooms.get(cluster)
            why = why or (room.verdict if room else None) or view.catalog.records[reference].verdict
            if room and room.free and answer and answer.verdict and answer.verdict.shortages:
                verdicts.append(answer.verdict)
            else:
                verdicts.append(ClusterVerdict.of(cluster, why) if why else ClusterVerdict(cluster, "fits"))
        return Explanation(pod=report, clusters=tuple(verdicts), addresses=await self._scarcities(answers.values()))

    async def _explain_local_pod(self, request: m.Explain) -> Explanation:
        known = self._clusters.known()
        if request.cluster not in (None, *known):
            raise Rejected(f"the fleet has no cluster {request.cluster}, only: {', '.join(known) or 'none'}")
        asked = [request.cluster] if request.cluster else known
        answers = await self._ask(subjects.DIAGNOSE, m.Diagnose(request.pod), asked)
        homes = {cluster: answer for cluster, answer in answers.items() if answer and answer.pod}
        if not homes:
            raise Rejected(self._not_found(request, [cluster for cluster, answer in answers.items() if answer is None]))
        if len(homes) > 1:
            raise Rejected(f"clusters {', '.join(homes)} each have a pod {'/'.join(request.pod)}: give --cluster")
        (answer,) = homes.values()
        assert answer.pod
        return Explanation(
            pod=answer.pod,
            clusters=(answer.verdict,) if answer.verdict else (),
            addresses=await self._scarcities([answer]),
            growing_group=answer.growing_group,
        )

    def _not_found(self, request: m.Explain, silent: list[str]) -> str:
        namespace, name = request.pod
        if request.cluster:
            message = f"cluster {request.cluster} has no pod {namespace}/{name}"
        else:
            message = f"no pod {namespace}/{name} was submitted or is in a cluster"
        if silent:
            message += f", as far as is known: no answer from {', '.join(silent)}"
        if elsewhere := [key[0] for key in self._store.workloads if key[1] == name and key[0] != namespace]:
            message += f"; namespace {min(elsewhere)} has one"
        return message

    def _verdict(self, workload: Workload, cluster: str, answer: m.Diagnosed | None) -> ClusterVerdict:
        if answer is None or answer.verdict is None:
            if allows(convert(workload.pod, Object).metadata, cluster, self._clusters.labels(cluster)):
                return ClusterVerdict(cluster, "silent")
            return ClusterVerdict.of(cluster, blocked(ReasonCode.CLUSTER_EXCLUDED, cluster))
        if conflict := self._constraints.fixed_conflict(cluster, answer.fixed):
            return ClusterVerdict.of(cluster, conflict)
        # A group that would help this pod alone may have been found wanting when all waiting pods were weighed.
        status = workload.scale_up or ScaleUpStatus()
        weighed = {verdict.group: verdict for verdict in status.verdicts if verdict.cluster == cluster}
        groups = (weighed.get(alone.group, alone) if alone.helps else alone for alone in answer.verdict.groups)
        return replace(answer.verdict, groups=tuple(groups))

    async def _scarcities(self, answers: Iterable[m.Diagnosed | None]) -> tuple[Scarcity, ...]:
        queries = {what: query for answer in answers if answer for what, query in answer.addresses.items()}
        return tuple(await asyncio.gather(*(self._scarcity(what, queries[what]) for what in sorted(queries))))

    async def _scarcity(self, what: str, query: m.FindHolders) -> Scarcity:
        """Finds who has the addresses. Leases that wait for their node, and kept ones, are the likeliest to act on."""
        queries = query, replace(query, unleased=True), replace(query, kept=True)
        answers = await asyncio.gather(*(self._ask(subjects.HOLDERS, one, self._clusters.known()) for one in queries))
        pages = [(cluster, page) for answer in answers for cluster, page in answer.items() if page]
        occupants = []
        for cluster, page in pages:
            for holder in page.holders:
                leased = (address for attachment in holder.lease.attachments for address in attachment.addresses)
                held = ", ".join(address.address for address in leased if address.number in (query.addresses or ()))
                occupants.append(Occupant.leasing(cluster, holder.claim[0], holder.lease, held, ended=holder.ended))
        occupants = sorted(dict.fromkeys(occupants), key=lambda occupant: (not occupant.ended, not occupant.kept_by))
        return Scarcity(
            what=what,
            leases=len(occupants),
            more=any(page.more for _, page in pages),
            occupants=tuple(occupants[:_OCCUPANTS_SHOWN]),
        )

    async def _ask(self, call: Call[Q, R], request: Q, clusters: Iterable[str]) -> dict[str, R | None]:
        """Returns each cluster's answer, or None for one that is silent."""

        async def ask(cluster: str) -> R | None:
            with contextlib.suppress(RemoteError):
                if self._clusters.is_live(cluster):
                    return await self._bus.call(call, request, cluster)
            return None

        names = sorted(clusters)
        return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))
