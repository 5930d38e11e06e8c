"""Answers a sample: for each pod shape, a few good nodes, or why there are none."""

import asyncio
import secrets
import time

from moorline_agent import metrics
from moorline_agent.addressing import Addressing
from moorline_agent.cluster import Cluster
from moorline_agent.fencing import Fence
from moorline_agent.unpacking import ask_for
from moorline_common import messages as m
from moorline_model.shortages import NoFit
from moorline_placement.asks import Ask
from moorline_placement.engine import Fits, evaluate
from moorline_placement.sampling import Sampler


class Sampling:
    def __init__(self, cluster: Cluster, fence: Fence, addressing: Addressing) -> None:
        self._cluster, self._fence, self._addressing = cluster, fence, addressing
        self._sampler = Sampler(cluster.settings.sampling, cluster.settings.node_share, secrets.randbits(64))

    async def sample(self, request: m.Sample) -> m.Sampled:
        answers = []
        with metrics.SAMPLE.time():
            for shape in request.shapes:
                answers.append(self._answer(shape, exhaustive=request.exhaustive))
                await asyncio.sleep(0)
        return m.Sampled(self._fence.ticket(time.monotonic()), tuple(answers))

    def _answer(self, shape: m.Shape, *, exhaustive: bool) -> m.Answer:
        state, settings = self._cluster.state, self._cluster.settings
        ask = ask_for(state, shape.bundle, "sample")
        if not isinstance(ask, Ask):
            return ask
        outcome = None
        if settings.node_share < 100 and not exhaustive:
            nodes = list(state.table)
            among = [nodes[place].name for place in self._sampler.take(len(nodes))]
            outcome = evaluate(state, ask, limit=shape.limit, among=among, weights=settings.weights)
        if not isinstance(outcome, Fits):  # a share of the nodes is a shortcut, never a verdict
            outcome = evaluate(state, ask, limit=shape.limit, weights=settings.weights)
        if isinstance(outcome, Fits):
            added = [float(state.table.last_added[state.table.rows[fit.node]]) for fit in outcome.fits]
            return m.Candidates(
                tuple(m.Candidate(f.node, f.score, t) for f, t in zip(outcome.fits, added, strict=True)), outcome.tier
            )
        if isinstance(outcome, NoFit):
            self._addressing.want(outcome.wants if exhaustive else ())
            return NoFit(outcome.shortages, outcome.more_nodes_help)
        return outcome
