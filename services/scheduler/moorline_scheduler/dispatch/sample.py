"""Asks the agents about the shapes of one round: a share of the clusters first, and all before giving up."""

import asyncio
import time
from collections.abc import Container
from dataclasses import dataclass, field

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import convert
from moorline_model.k8s.pods import Pod
from moorline_scheduler.dispatch import select
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduling.fleet.affinity import has_preference
from moorline_scheduling.framework.scores import prefers_nodes
from moorline_scheduling.sampler import Sampler

_SHAPES_PER_MESSAGE = 32
_PODS_PER_CLUSTER = 4
_MANY_SHAPES = 64
"""In a round with more, a hurried shape asks one cluster and not two."""


@dataclass
class Inquiry:
    bundle: PodBundle
    pods: int
    answers: dict[str, m.Answer]
    """By cluster. It starts with the clusters that are not to be asked."""
    tickets: dict[str, m.Ticket] = field(default_factory=dict)
    limit: int = 1
    hurried: bool = False
    """A few clusters are asked, for a few nodes each, where otherwise the fleet's very best would be found."""


class ClusterSampler:
    def __init__(self, bus: Bus, desk: Desk, sampler: Sampler) -> None:
        self._bus, self._desk, self._fleet, self._sampler = bus, desk, desk.fleet, sampler
        self._turn = 0

    async def answer(self, inquiries: list[Inquiry], *, crowded: bool, busy: Container[str] = ()) -> None:
        """In a crowd, pods that have no preference are hurried, to the clusters that are not `busy`."""
        live = self._fleet.live(time.monotonic())
        share = [live[place] for place in self._sampler.take(len(live))]
        askable = [(inquiry, set(live) - inquiry.answers.keys()) for inquiry in inquiries]
        first, company = [], min(sum(each.pods for each in inquiries), 8)
        for inquiry, all_of in askable:
            pod = convert(inquiry.bundle.pod, Pod)
            clusters = sorted(all_of) if has_preference(pod.metadata) else [name for name in share if name in all_of]
            inquiry.limit = max(inquiry.pods, company) + select.FALLBACKS
            if crowded and clusters and not has_preference(pod.metadata) and not prefers_nodes(pod):
                clusters = [name for name in clusters if name not in busy] or clusters
                count = min(
                    len(clusters), max(2 if len(inquiries) <= _MANY_SHAPES else 1, inquiry.pods // _PODS_PER_CLUSTER)
                )
                clusters = [clusters[(self._turn + step) % len(clusters)] for step in range(count)]
                inquiry.hurried, inquiry.limit = True, 1 + inquiry.pods * 5 // (4 * count)
                self._turn += count
            first.append((inquiry, set(clusters)))
        await self._ask(first, False)
        for inquiry in inquiries:  # a pod that few clusters can take needs all that those have
            found = sum(len(each.nodes) for each in inquiry.answers.values() if isinstance(each, m.Candidates))
            if inquiry.hurried and found < inquiry.pods:
                inquiry.limit, inquiry.hurried = max(inquiry.pods, company) + select.FALLBACKS, False
                inquiry.answers = {name: a for name, a in inquiry.answers.items() if name not in inquiry.tickets}
        await self._ask([(each, all_of) for each, all_of in askable if not select.fits(each.answers)], True)

    async def _ask(self, questions: list[tuple[Inquiry, set[str]]], exhaustive: bool) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cluster in self._fleet.live(time.monotonic()):
                if inquiries := [inquiry for inquiry, clusters in questions if cluster in clusters]:
                    tasks.create_task(self._ask_cluster(cluster, inquiries, exhaustive))

    async def _ask_cluster(self, cluster: str, inquiries: list[Inquiry], exhaustive: bool) -> None:
        """An agent answers for as many shapes as it has time for, and is asked again about the others."""
        while inquiries:
            wanted = (m.Shape(each.bundle, each.limit, each.hurried) for each in inquiries)
            shapes = next(batches(wanted, _SHAPES_PER_MESSAGE))
            try:
                sampled = await self._bus.call(subjects.SAMPLE, m.Sample(shapes, exhaustive), cluster)
            except (Unavailable, Rejected):
                return self._fleet.doubt(cluster)
            for answer, inquiry in zip(sampled.answers, inquiries, strict=False):
                taken = self._desk.held_elsewhere(cluster, answer.fixed) if isinstance(answer, m.Candidates) else None
                inquiry.answers[cluster], inquiry.tickets[cluster] = taken or answer, sampled.ticket
            inquiries = inquiries[max(1, len(sampled.answers)) :]
        return None
