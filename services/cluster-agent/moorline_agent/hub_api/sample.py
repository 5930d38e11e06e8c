"""Answers a sample: for each pod signature, a few good nodes, or why there are none."""

import functools
import logging
import secrets

import numpy as np

from moorline_agent import metrics
from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.scheduler.evaluator import Evaluator
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.preemptor import Preemptor, needs_victims
from moorline_common import messages as m
from moorline_common.runtime.clock import Clock
from moorline_model.reasons.verdicts import Unschedulable, Verdict
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.engine import internal_error
from moorline_scheduling.framework.interface import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.sampler import Sampler

_LONGEST_SAMPLE_SECONDS = 0.4
_OFFER_SECONDS = 1.0
log = logging.getLogger(__name__)


class SampleApi:
    def __init__(
        self,
        cluster: Cluster,
        evaluator: Evaluator,
        preemptor: Preemptor,
        fence: CommitFence,
        grants: GrantSync,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._evaluator = evaluator
        self._preemptor = preemptor
        self._fence = fence
        self._grants = grants
        self._clock = clock
        self._sampler = Sampler(cluster.config.sampling, cluster.config.node_share, secrets.randbits(64))
        self._offered_at = np.zeros(0)
        """For each node's row, when it was last offered to a pod on the fast path."""

    async def sample(self, request: m.Sample) -> m.Sampled:
        """Answers for as many of the signatures as it can well within the request's deadline."""
        answers: list[m.Answer] = []
        deadline = self._clock.monotonic() + _LONGEST_SAMPLE_SECONDS
        with metrics.SAMPLE.time():
            for question in request.shapes:
                await self._evaluator.let_others_run()
                try:
                    answers.append(self._answer(question, request))
                except Exception as error:
                    log.exception("cannot sample a pod")
                    answers.append(internal_error(error))
                if self._clock.monotonic() > deadline:
                    break
        return m.Sampled(ticket=self._fence.ticket(), answers=tuple(answers))

    def _answer(self, question: m.Shape, request: m.Sample) -> m.Answer:
        resolve = functools.partial(resolve_bundle, self._cluster.state, question.bundle, "sample")
        resolved = resolve()
        if not isinstance(resolved, ResolvedPod):
            return resolved
        outcome = self._evaluate(resolved, question, exhaustive=request.exhaustive)
        if isinstance(outcome, Unschedulable):
            found = self._preemptor.for_priority(resolved.pod, resolve, outcome) if request.preempting else None
            if request.exhaustive:
                self._grants.want(found.wants if isinstance(found, Unschedulable) else outcome.wants)
            verdict = Unschedulable(outcome.shortages, outcome.more_nodes_help, pools=outcome.pools)
            if needs_victims(found):
                return m.Preemptible(verdict, cost=(found.feasible.tier, *found.rank), fixed=found.feasible.fixed)
            return verdict
        if not isinstance(outcome, Feasible):
            return outcome
        table = self._cluster.state.table
        rows = [table.rows[fit.node] for fit in outcome.fits]
        if question.hurried:
            self._offered_at[rows] = self._clock.monotonic()
        last_added = table.last_added[rows].tolist()
        nodes = (m.Candidate(fit.node, fit.score, at) for fit, at in zip(outcome.fits, last_added, strict=True))
        return m.Candidates(nodes=tuple(nodes), tier=outcome.tier, fixed=outcome.fixed)

    def _evaluate(self, resolved: ResolvedPod, question: m.Shape, *, exhaustive: bool) -> Feasible | Verdict:
        config = self._cluster.config
        options = {
            "limit": question.limit,
            "weights": config.weights,
            "penalized": self._recently_offered() if question.hurried else None,
        }
        if config.node_share < 100 and not exhaustive:
            nodes = list(self._cluster.state.table)
            share = [nodes[index].name for index in self._sampler.take(len(nodes))]
            outcome = self._evaluator.evaluate(resolved, among=share, **options)
            if isinstance(outcome, Feasible):  # a share of the nodes is a shortcut, never a verdict
                return outcome
        return self._evaluator.evaluate(resolved, **options)

    def _recently_offered(self) -> Mask:
        """Returns the nodes to which pods are probably on their way. They are never more than half of all."""
        if missing := len(self._cluster.state.table) - len(self._offered_at):
            self._offered_at = np.pad(self._offered_at, (0, missing))
        recent = self._offered_at > self._clock.monotonic() - _OFFER_SECONDS
        if 2 * np.count_nonzero(recent) <= len(recent):
            return recent
        newer_half: Mask = self._offered_at > np.median(self._offered_at)
        return newer_half
