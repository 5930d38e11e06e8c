"""Answers a sample: for each pod shape, a few good nodes, or why there are none."""

import asyncio
import logging
import secrets
import time

import numpy as np

from moorline_agent import metrics
from moorline_agent.bundles import resolve_bundle
from moorline_agent.cluster import Cluster
from moorline_agent.controllers.grant_sync import GrantSync
from moorline_agent.scheduler.fencing import CommitFence
from moorline_common import messages as m
from moorline_model.reasons.verdicts import Invalid, Unschedulable
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.framework.runtime import Feasible
from moorline_scheduling.resolved_pod import ResolvedPod
from moorline_scheduling.sampler import Sampler

_LONGEST_TURN_SECONDS = 0.02
_LONGEST_SAMPLE_SECONDS = 0.4
_OFFER_SECONDS = 1.0
log = logging.getLogger(__name__)


class SampleApi:
    def __init__(self, cluster: Cluster, fence: CommitFence, addressing: GrantSync) -> None:
        self._cluster, self._fence, self._addressing = cluster, fence, addressing
        self._sampler = Sampler(cluster.config.sampling, cluster.config.node_share, secrets.randbits(64))
        self._offered = np.zeros(0)

    async def sample(self, request: m.Sample) -> m.Sampled:
        """Answers for as many of the shapes as it can well within the request's deadline."""
        answers: list[m.Answer] = []
        started = rested = time.monotonic()
        with metrics.SAMPLE.time():
            for shape in request.shapes:
                await self._cluster.evaluator.breathe()
                answers.append(self._answer_or_fail(shape, request))
                if time.monotonic() - started > _LONGEST_SAMPLE_SECONDS:
                    break
                if time.monotonic() - rested > _LONGEST_TURN_SECONDS:
                    await asyncio.sleep(0)
                    rested = time.monotonic()
        return m.Sampled(self._fence.ticket(time.monotonic()), tuple(answers))

    def _answer_or_fail(self, shape: m.Shape, request: m.Sample) -> m.Answer:
        try:
            return self._answer(shape, request)
        except Exception as error:
            log.exception("cannot sample a pod")
            return Invalid(f"Moorline failed on this pod: {type(error).__name__}: {error}")

    def _answer(self, shape: m.Shape, request: m.Sample) -> m.Answer:
        state, config, exhaustive = self._cluster.state, self._cluster.config, request.exhaustive
        resolved = resolve_bundle(state, shape.bundle, "sample")
        if not isinstance(resolved, ResolvedPod):
            return resolved
        evaluate = self._cluster.evaluator.evaluate
        outcome, last = None, self._just_offered() if shape.hurried else None
        if config.node_share < 100 and not exhaustive:
            nodes = list(state.table)
            among = [nodes[place].name for place in self._sampler.take(len(nodes))]
            outcome = evaluate(resolved, limit=shape.limit, among=among, weights=config.weights, last=last)
        if not isinstance(outcome, Feasible):  # a share of the nodes is a shortcut, never a verdict
            outcome = evaluate(resolved, limit=shape.limit, weights=config.weights, last=last)
        if isinstance(outcome, Feasible):
            rows = [state.table.rows[fit.node] for fit in outcome.fits]
            added = state.table.last_added[rows].tolist()
            if shape.hurried:
                self._offered[rows] = time.monotonic()
            return m.Candidates(
                tuple(m.Candidate(f.node, f.score, t) for f, t in zip(outcome.fits, added, strict=True)),
                outcome.tier,
                outcome.fixed,
            )
        if isinstance(outcome, Unschedulable):
            self._addressing.want(outcome.wants if exhaustive else ())
            return Unschedulable(outcome.shortages, outcome.more_nodes_help)
        return outcome

    def _just_offered(self) -> Mask:
        """Pods are probably on their way to these nodes. They are never more than half of all."""
        if missing := len(self._cluster.state.table) - len(self._offered):
            self._offered = np.pad(self._offered, (0, missing))
        recent = self._offered > time.monotonic() - _OFFER_SECONDS
        return recent if 2 * np.count_nonzero(recent) <= len(recent) else self._offered > np.median(self._offered)
