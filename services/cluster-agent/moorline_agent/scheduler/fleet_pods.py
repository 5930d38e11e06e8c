"""Carries out the hub's commits: fit, reserve, create the pod, fit it again as it was admitted, and bind.

A pod that cannot be bound yet is nominated. The hub goes on asking about it, and tries no other cluster meanwhile.
"""

import asyncio
import contextlib
import functools
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from moorline_agent import metrics
from moorline_agent.bundles import pod_body, resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.scheduler.attempt import Attempt, PodQueue, PodSource, Writes, is_race
from moorline_agent.scheduler.binder import Binder
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.nominations import Nominations, Placement
from moorline_agent.scheduler.preemptor import Preemptor, needs_victims
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.logs import DecisionLog
from moorline_kube.client import ApiError
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings
from moorline_model.k8s.disruption import PriorityClass, by_class_name
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.reasons.text import clause
from moorline_model.reasons.verdicts import Verdict
from moorline_scheduling.cache.reservation import Reservation
from moorline_scheduling.dra.extended_resources import claim_status
from moorline_scheduling.engine import hand_over, reserve
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod

_ANSWER_SECONDS = subjects.COMMIT.deadline - 3
_log = DecisionLog(__name__)


@dataclass
class _Request:
    unanswered: int
    answered: asyncio.Event


@dataclass(eq=False)
class _Commit:
    """One decision of the hub, which stands for its pod in the queue."""

    pod: Key
    source: PodSource
    ticket: m.Ticket
    decision: m.Decision
    request: _Request
    outcome: m.Outcome | None = None


class FleetPods:
    """The PodSource for the pods that the hub commits. Each gets one attempt, and the hub decides on another."""

    def __init__(
        self,
        *,
        cluster: Cluster,
        queue: PodQueue,
        evaluator: Evaluator,
        binder: Binder,
        nominations: Nominations,
        preemptor: Preemptor,
        fence: CommitFence,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._queue = queue
        self._evaluator = evaluator
        self._binder = binder
        self._nominations = nominations
        self._preemptor = preemptor
        self._fence = fence
        self._clock = clock

    async def commit(self, message: m.Commit) -> m.Outcomes:
        """Queues the decisions and waits for their outcomes. One that takes too long is reported unknown."""
        request = _Request(unanswered=len(message.decisions), answered=asyncio.Event())
        commits = [
            _Commit(pod=decision.attempt.pod, source=self, ticket=message.ticket, decision=decision, request=request)
            for decision in message.decisions
        ]
        classes = by_class_name(self._cluster.state.objects(PriorityClass).values())
        for commit in commits:
            created = commit.decision.submitted or self._clock.time()
            self._queue.add(commit, priority=_priority(commit.decision, classes), created=created)
        if commits:
            await self._clock.wait_for(request.answered, _ANSWER_SECONDS)
        for commit in commits:
            self._queue.delete(commit)  # an attempt that has begun goes on
        outcomes = tuple(commit.outcome or m.Unknown("the API server is slow") for commit in commits)
        for name, count in Counter(map(m.outcome_name, outcomes)).items():
            metrics.COMMITS.labels(name).inc(count)
        return m.Outcomes(outcomes)

    def reserve(self, attempt: Attempt) -> Writes | None:
        commit: _Commit = attempt.entry.key
        decision = commit.decision
        if not self._fence.admit(commit.ticket, decision.attempt):
            self._end(attempt, m.Unknown("the attempt came late, or twice"))
            return None
        with attempt.stopwatch.phase("fetch_node_info"):
            resolved = resolve_bundle(self._cluster.state, decision.bundle, decision.attempt.workload)
        with attempt.stopwatch.phase("binding_pipeline"):
            if isinstance(resolved, ResolvedPod) and (placement := self._place(resolved, decision)):
                return functools.partial(self._write, attempt, resolved, placement)
        self._end(attempt, m.Refused())
        return None

    def fail(self, attempt: Attempt, error: Exception) -> None:
        """Reports the commit unknown. The hub then settles it, which finds out what became of the pod."""
        reason = str(error) if isinstance(error, Unavailable) else f"{type(error).__name__}: {error}"
        self._end(attempt, m.Unknown(reason))

    def warn(self, attempt: Attempt, error: Exception) -> None:
        """Does nothing, since the hub is told only once the rollback is over."""

    def _end(self, attempt: Attempt, outcome: m.Outcome) -> None:
        commit: _Commit = attempt.entry.key
        self._queue.done(attempt.entry)
        if isinstance(outcome, m.Refused):
            reason = outcome.objection or "its nodes were taken meanwhile"
            _log.info("commit-refused", commit.pod, cluster=self._cluster.name, reason=reason)
        elif isinstance(outcome, m.Unknown) and not outcome.waiting:
            _log.info("commit-unknown", commit.pod, cluster=self._cluster.name, reason=outcome.reason)
        commit.outcome = outcome
        commit.request.unanswered -= 1
        if not commit.request.unanswered:
            commit.request.answered.set()

    def _place(self, resolved: ResolvedPod, decision: m.Decision) -> Placement | None:
        outcome = None
        for node in decision.nodes:
            if node in self._cluster.state.table.rows:
                outcome = self._evaluator.evaluate(resolved, among=[node], weights={})
                if isinstance(outcome, Feasible):
                    break
        if decision.anywhere and not isinstance(outcome, Feasible):
            outcome = self._evaluator.evaluate(resolved, weights=self._cluster.config.weights)
        if isinstance(outcome, Feasible):
            return Placement(reserve(self._cluster.state, resolved, outcome.fits[0], self._clock.time()))
        if outcome is None or not decision.preempt:
            return None
        resolve = functools.partial(resolve_bundle, self._cluster.state, decision.bundle, decision.attempt.workload)
        found = self._preemptor.for_priority(resolved.pod, resolve, outcome)
        return self._preemptor.reserve(found) if needs_victims(found) else None

    async def _write(self, attempt: Attempt, resolved: ResolvedPod, first: Placement) -> None:
        with first.reservation, attempt.stopwatch.phase("commit_decision"):
            result = await self._create_and_bind(attempt, resolved, first)
        if isinstance(result, Reservation):
            result = m.Done(
                node=result.node,
                holdings=Holdings.of(result.claims),
                timings=attempt.stopwatch.finish(),
                fixed=fixed_uses_of(result.claims),
            )
        self._end(attempt, result)

    async def _create_and_bind(
        self, attempt: Attempt, resolved: ResolvedPod, first: Placement
    ) -> Reservation | m.Outcome:
        """Returns the reservation that was committed, or else the outcome."""
        cluster = self._cluster
        decision: m.Decision = attempt.entry.key.decision
        try:
            with attempt.stopwatch.phase("create_pod"):
                body = pod_body(cluster.state, decision.bundle, resolved, decision.attempt.workload)
                pod = await cluster.create(kinds.POD, body)
        except ApiError as error:
            return m.Refused(f"{cluster.name} refused the pod: {error}")
        except Unavailable as error:  # the pod may yet appear, but nothing will bind it, and it is deleted when it does
            return m.Refused(f"{cluster.name} did not take the pod: {error}")
        if pod.spec.node_name:
            with contextlib.suppress(RemoteError):  # it has no claims, so it cannot start without its interfaces
                await cluster.client.delete(kinds.POD, pod)
            return m.Unknown("admission bound the pod to a node of its own choice")
        second: Placement | m.Refused = m.Refused()
        with attempt.stopwatch.phase("binding_pipeline"), contextlib.suppress(Conflict):
            second = self._as_admitted(decision, resolved, pod, first)
        if isinstance(second, m.Refused):
            first.reservation.release()
            await self._binder.roll_back(pod, (), in_doubt=False)
            return second
        if second.stage:
            verdict = self._nominations.verdict(self._nominations.add(resolved, second))
            return m.Unknown(clause(verdict), waiting=verdict)
        with second.reservation:
            failure = await self._binder.bind(attempt, second.reservation)
        if failure is None:
            return second.reservation
        if isinstance(failure, Unavailable):
            return m.Unknown(str(failure))
        return m.Refused("" if is_race(failure) else f"{cluster.name} refused the pod's claims or binding: {failure}")

    def _as_admitted(
        self, decision: m.Decision, resolved: ResolvedPod, pod: Pod, first: Placement
    ) -> Placement | m.Refused:
        """Swaps the first placement for one that fits the pod as it was admitted, with the same addresses."""
        state = self._cluster.state
        rank, expected = ((one.spec.priority, one.spec.preemption_policy) for one in (pod, resolved.pod))
        if not first.has_room and rank != expected:
            return m.Refused(f"{state.name} changed the pod's priority at admission, so it does not preempt")
        has_claim_of_its_uid = claim_status(pod, first.reservation.claims)
        if _placement_inputs(pod) == _placement_inputs(resolved.pod) and not (has_claim_of_its_uid or first.displaced):
            return first._replace(reservation=hand_over(state, first.reservation, pod))
        if _claim_entries(pod) != _claim_entries(resolved.pod):
            return m.Refused(f"{state.name} changed the pod's claims at admission, which is not supported")
        # The pod names the claims that are to be made for it. A name that was taken then may be free by now.
        made = {entry.name for entry in resolved.pod.spec.resource_claims if entry.resource_claim_template_name}
        kept = {claim.entry: claim for claim in resolved.claims if claim.entry in made}

        def resolve() -> ResolvedPod | Verdict:
            again = resolve_bundle(state, decision.bundle, decision.attempt.workload)
            if not isinstance(again, ResolvedPod):
                return again
            return again._replace(pod=pod, claims=tuple(kept.get(claim.entry, claim) for claim in again.claims))

        second = self._preemptor.place_again(first, resolve, may_evict_more=decision.preempt)
        if not isinstance(second, Placement):
            return m.Refused(f"as {state.name} admitted the pod, it does not fit: {clause(second)}")
        return second


def _priority(decision: m.Decision, classes: dict[str, PriorityClass]) -> int:
    spec = decision.bundle.pod.get("spec", {})
    submitted = spec.get("priority")
    if isinstance(submitted, int) and submitted:
        return submitted
    own = classes.get(spec.get("priorityClassName", ""))
    return own.value if own else 0


def _claim_entries(pod: Pod) -> set[str]:
    return {entry.name for entry in pod.spec.resource_claims}


def _placement_inputs(pod: Pod) -> object:
    """Returns all that bears on where the pod fits, apart from what the commit itself sets."""
    annotations = pod.metadata.annotations | {names.WORKLOAD: ""}
    spec = replace(pod.spec, resource_claims=(), scheduler_name="", priority=0)
    return pod.metadata.labels, annotations, spec, [entry.name for entry in pod.spec.resource_claims]
