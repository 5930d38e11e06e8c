"""Checks other schedulers' bindings and allocations against all that the leader has reserved.

What it allows it reserves too, so that Moorline does not give the same room away before the watch shows the write. An
allowed write may never be stored, so each such reservation ends by a look at its object.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from moorline_agent.cluster import Cluster
from moorline_agent.scheduler.nominations import Nominations
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.logs import DecisionLog
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind
from moorline_scheduling.cache.pods import SCORED_CPU, SCORED_MEMORY, PodInfo
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.dra.conflicts import unavailable
from moorline_scheduling.preemption.eligibility import preempts_below

_SETTLE_SECONDS = 15.0
"""Longer than the other admission webhooks of a write take by default."""
_log = DecisionLog(__name__)


class _Allowed(NamedTuple):
    release: Callable[[], None]
    until: float


class Arbiter:
    def __init__(self, cluster: Cluster, nominations: Nominations, clock: Clock) -> None:
        self._cluster = cluster
        self._nominations = nominations
        self._clock = clock
        self._allowed: dict[tuple[Kind[Any], Key], _Allowed] = {}
        self._controller = Controller("another scheduler's write of", self._settle, clock, workers=4)
        cluster.informer.listen(kinds.POD, self._on_pod, existing=False)
        cluster.informer.listen(kinds.CLAIM, self._on_claim)

    async def run(self) -> None:
        await self._controller.run()

    async def rule(self, request: m.Arbitrate) -> m.Ruling:
        """Raises RemoteError if it cannot tell."""
        self._cluster.check_lead()
        match request.proposal:
            case m.ProposedBinding() as binding:
                return m.Ruling(await self._objection_to_binding(binding) or "")
            case allocation:
                return m.Ruling(await self._objection_to_allocation(allocation) or "")

    async def _objection_to_binding(self, binding: m.ProposedBinding) -> str | None:
        cluster = self._cluster
        pod = cluster.pod(binding.pod)
        if pod is None or binding.uid not in ("", pod.uid):
            await cluster.refresh(kinds.POD, binding.pod)
            pod = cluster.pod(binding.pod)
        self._end(kinds.POD, binding.pod)
        if pod is None or pod.finished or cluster.is_placed(pod) or not cluster.state.table.get(binding.node):
            return None  # the API server refuses it, or it takes nothing that Moorline could give away
        if what := self._contested(pod, binding.node):
            _log.info("binding-denied", pod.key, cluster=cluster.name, node=binding.node, reason=what)
            return f"node {binding.node} lacks {what} for this pod beside the pods that Moorline has placed there"
        self._begin(kinds.POD, pod, cluster.state.reserve(pod, binding.node, (), self._clock.time()).release)
        return None

    async def _objection_to_allocation(self, proposal: m.ProposedAllocation) -> str | None:
        cluster = self._cluster
        claim = cluster.claim(proposal.claim)
        if claim is None or claim.metadata.resource_version != proposal.version:
            await cluster.refresh(kinds.CLAIM, proposal.claim)
            claim = cluster.claim(proposal.claim)
        if claim is None or claim.metadata.resource_version != proposal.version or not proposal.status.allocation:
            return None  # the API server refuses it
        self._end(kinds.CLAIM, claim.key)
        if cluster.state.is_reserved(claim.key):
            return f"Moorline is allocating ResourceClaim {claim.name}"
        if device := unavailable(cluster.state, proposal.status.allocation):
            _log.info("allocation-denied", cluster=cluster.name, claim="/".join(claim.key), device="/".join(device))
            return f"device {'/'.join(device)} has been given to another pod"
        proposed = replace(claim, status=replace(proposal.status, devices=()))
        self._begin(kinds.CLAIM, claim, cluster.state.assume(proposed))
        return None

    def _contested(self, pod: Pod, node: str) -> str | None:
        """A nomination holds against every pod that could not preempt the nominated one."""
        state = self._cluster.state
        with state.simulate():
            for placed in list(state.pods.on_node(node)):
                if placed.uid in self._nominations and placed.priority < preempts_below(pod):
                    state.take_out(placed.uid)
            ours = [other for other in state.pods.on_node(node) if self._is_ours(other)]
            return _lacking(state, PodInfo.of(pod, node), ours)

    def _is_ours(self, placed: PodInfo) -> bool:
        pod = self._cluster.pod((placed.namespace, placed.name))
        return pod is None or pod.spec.scheduler_name == names.SCHEDULER  # a fleet pod is reserved before it exists

    def _begin(self, kind: Kind[Any], subject: Pod | ResourceClaim, release: Callable[[], None]) -> None:
        until = self._clock.monotonic() + _SETTLE_SECONDS
        self._allowed[kind, subject.key] = _Allowed(release, until)
        self._controller.add_after((kind, subject.key), _SETTLE_SECONDS)

    def _end(self, kind: Kind[Any], key: Key) -> None:
        """Ends the reservation. If the write has been seen, the state goes on counting it."""
        if allowed := self._allowed.pop((kind, key), None):
            allowed.release()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and self._allowed and (new is None or new.spec.node_name):
            self._end(kinds.POD, old.key)

    def _on_claim(self, old: ResourceClaim | None, _new: ResourceClaim | None) -> None:
        if old and self._allowed:  # this is the write, or else one that makes it fail
            self._end(kinds.CLAIM, old.key)

    async def _settle(self, key: tuple[Kind[Any], Key]) -> Requeue | None:
        if (allowed := self._allowed.get(key)) is None:
            return None
        if (left := allowed.until - self._clock.monotonic()) > 0:
            return Requeue(left)
        await self._cluster.refresh(*key)
        if self._allowed.get(key) is allowed:
            self._end(*key)
        return None


def _lacking(state: ClusterState, pod: PodInfo, ours: list[PodInfo]) -> str | None:
    """Names a resource or host port that the pod's node lacks for it, and that Moorline's pods there have some of.

    Any other shortage is the other scheduler's own affair.
    """
    row = state.table.rows[pod.node]
    for resource, needed in pod.requests.items():
        is_used = resource not in (SCORED_CPU, SCORED_MEMORY) and any(other.requests.get(resource) for other in ours)
        is_counted = state.table.total(resource)[row]  # an extended resource may come from a DeviceClass instead
        if needed and is_used and is_counted and state.table.free(resource, row) < needed:
            return f"enough {resource}" if resource != "pods" else "a pod slot"
    for port in pod.ports:
        if any(port.clashes(taken) for other in ours for taken in other.ports):
            return f"host port {port.name}"
    return None
