"""The commit pipeline for a fleet pod: fit, reserve, create the pod, fit it again as admitted, then bind."""

import asyncio
import contextlib
import logging
import time
from collections import Counter

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.bundles import pod_body, resolve_bundle
from moorline_agent.cluster import TURN_SECONDS, Cluster
from moorline_agent.metrics import Stopwatch
from moorline_agent.scheduler import binder
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.pipelines import Pipeline
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings
from moorline_model.k8s.pods import Pod
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.reasons.verdicts import Unschedulable
from moorline_scheduling.cache.state import Reservation
from moorline_scheduling.framework.runtime import Feasible, hand_over, reserve
from moorline_scheduling.resolved_pod import ResolvedPod

_PATIENCE = subjects.COMMIT.deadline - 3
log = logging.getLogger(__name__)


def _bearing(pod: Pod) -> object:
    """All that bears on where the pod fits, apart from what the commit itself sets."""
    annotations = pod.metadata.annotations | {names.WORKLOAD: ""}
    spec = replace(pod.spec, resource_claims=(), scheduler_name="", priority=0)
    return pod.metadata.labels, annotations, spec, [entry.name for entry in pod.spec.resource_claims]


class CommitApi:
    def __init__(self, cluster: Cluster, fence: CommitFence, tasks: asyncio.TaskGroup) -> None:
        self._cluster, self._fence, self._tasks = cluster, fence, tasks

    async def commit(self, request: m.Commit) -> m.Outcomes:
        """A commit that outlasts the request goes on, and is reported unknown."""
        running = [self._tasks.create_task(self._one(request.ticket, decision)) for decision in request.decisions]
        if running:
            await asyncio.wait(running, timeout=_PATIENCE)
        outcomes = tuple(task.result() if task.done() else m.Unknown("the API server is slow") for task in running)
        for kind, count in Counter(map(type, outcomes)).items():
            metrics.COMMITS.labels(kind.__name__.lower()).inc(count)
        return m.Outcomes(outcomes)

    async def _one(self, ticket: m.Ticket, decision: m.Decision) -> m.Outcome:
        cluster, watch = self._cluster, Stopwatch()
        try:
            with await cluster.pipelines.take() as pipeline:
                watch.lap("queue_time")
                async with cluster.turn(decision.attempt.pod, TURN_SECONDS):
                    watch.lap("node_lock_time")
                    await cluster.evaluator.breathe()
                    return await self._in_turn(ticket, decision, watch, pipeline)
        except Unavailable as error:
            return m.Unknown(str(error))
        except Exception as error:  # settling finds out what became of the pod
            log.exception("the commit of pod %s failed", "/".join(decision.attempt.pod))
            return m.Unknown(f"{type(error).__name__}: {error}")

    async def _in_turn(self, ticket: m.Ticket, decision: m.Decision, watch: Stopwatch, pipeline: Pipeline) -> m.Outcome:
        if not self._fence.admit(ticket, decision.attempt, time.monotonic()):
            return m.Unknown("the attempt came late, or twice")
        with watch.phase("fetch_node_info"):
            nodes = [name for name in decision.nodes if name in self._cluster.state.table.rows]
            resolved = resolve_bundle(self._cluster.state, decision.bundle, decision.attempt.workload)
        with watch.phase("binding_pipeline"):
            reservation = (
                self._reserve(resolved, nodes, anywhere=decision.anywhere)
                if isinstance(resolved, ResolvedPod)
                else None
            )
        if not isinstance(resolved, ResolvedPod) or reservation is None:
            return m.Refused()
        try:
            with reservation, watch.phase("commit_decision"):
                outcome = await self._write(decision, resolved, reservation, watch, pipeline)
        finally:
            self._cluster.notify()
        if not isinstance(outcome, Reservation):
            return outcome
        return m.Done(outcome.node, Holdings.of(outcome.claims), watch.finish(), fixed=fixed_uses_of(outcome.claims))

    def _reserve(self, resolved: ResolvedPod, nodes: list[str], *, anywhere: bool) -> Reservation | None:
        """On the first of the nodes where the pod fits."""
        state = self._cluster.state
        evaluate = self._cluster.evaluator.evaluate
        for node in nodes:
            if isinstance(outcome := evaluate(resolved, among=[node], weights={}), Feasible):
                return reserve(state, resolved, outcome.fits[0], time.time())
        if anywhere and isinstance(outcome := evaluate(resolved, weights=self._cluster.config.weights), Feasible):
            return reserve(state, resolved, outcome.fits[0], time.time())
        return None

    async def _write(
        self, decision: m.Decision, resolved: ResolvedPod, first: Reservation, watch: Stopwatch, pipeline: Pipeline
    ) -> Reservation | m.Outcome:
        cluster = self._cluster
        try:
            if decision.bundle.namespace and ("", resolved.pod.namespace) not in cluster.informer.of(kinds.NAMESPACE):
                with contextlib.suppress(ApiError):  # if it is still missing, creating the pod says so
                    await cluster.create(kinds.NAMESPACE, decision.bundle.namespace)
            with watch.phase("create_pod"):
                pod = await cluster.create(kinds.POD, pod_body(decision.bundle, resolved, decision.attempt.workload))
        except ApiError as error:
            return m.Refused(f"{cluster.state.name} refused the pod: {error}")
        except Unavailable as error:  # the pod may yet appear, but nothing will bind it, and it is deleted when it does
            return m.Refused(f"{cluster.state.name} did not take the pod: {error}")
        if pod.spec.node_name:
            with contextlib.suppress(*API_ERRORS):  # it has no claims, so it cannot start without its interfaces
                await cluster.delete(kinds.POD, pod)
            return m.Unknown("admission bound the pod to a node of its own choice")
        with watch.phase("binding_pipeline"):
            second = self._refit(decision, resolved, pod, first)
        if isinstance(second, m.Refused):
            await binder.roll_back(cluster, pod, (), in_doubt=False)
            return second
        with second:
            failure = await binder.bind(cluster, second, watch, lambda _: pipeline.give_up())
        if failure is None:
            return second
        if isinstance(failure, Unavailable):
            return m.Unknown(str(failure))
        passing = isinstance(failure, ApiError) and failure.status == CONFLICT
        return m.Refused("" if passing else f"{cluster.state.name} refused the pod's claims or binding: {failure}")

    def _refit(
        self, decision: m.Decision, resolved: ResolvedPod, pod: Pod, first: Reservation
    ) -> Reservation | m.Refused:
        """Admission may have changed the pod. Nothing runs between giving up the first reservation and the second."""
        state = self._cluster.state
        if _bearing(pod) == _bearing(resolved.pod):
            return hand_over(state, first, pod)
        with state.exchanging(first):
            again = resolve_bundle(state, decision.bundle, decision.attempt.workload)
            if not isinstance(again, ResolvedPod) or {entry.name for entry in pod.spec.resource_claims} != {
                entry.name for entry in resolved.pod.spec.resource_claims
            }:
                return m.Refused(f"{state.name} changed the pod's claims at admission, which is not supported")
            # The pod names the claims that are to be made for it. A name that was taken then may be free by now.
            made = {entry.name for entry in resolved.pod.spec.resource_claims if entry.resource_claim_template_name}
            kept = {each.entry: each for each in resolved.claims if each.entry in made}
            admitted = again._replace(pod=pod, claims=tuple(kept.get(each.entry, each) for each in again.claims))
            outcome = self._cluster.evaluator.evaluate(admitted, among=[first.node], weights={})
            if not isinstance(outcome, Feasible):
                outcome = self._cluster.evaluator.evaluate(admitted, weights=self._cluster.config.weights)
            if isinstance(outcome, Feasible):
                return reserve(state, admitted, outcome.fits[0], time.time())
        why = outcome.summary if isinstance(outcome, Unschedulable) else outcome.reason
        return m.Refused(f"as {state.name} admitted the pod, it does not fit: {why}")
