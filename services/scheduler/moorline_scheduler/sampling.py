"""Asks the agents about the shapes of one round: a share of the clusters first, and all before giving up."""

import asyncio
import time
from dataclasses import dataclass, field

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus, batches
from moorline_common.errors import Rejected, Unavailable
from moorline_model.bundles import Bundle
from moorline_model.codec import convert
from moorline_model.meta import ObjectMeta
from moorline_placement.fleet import has_preference
from moorline_placement.sampling import Sampler
from moorline_scheduler import deciding
from moorline_scheduler.fleet import Fleet

_SHAPES_PER_MESSAGE = 32


@dataclass
class Inquiry:
    bundle: Bundle
    limit: int
    answers: dict[str, m.Answer]
    """By cluster. It starts with the clusters that are not to be asked."""
    tickets: dict[str, m.Ticket] = field(default_factory=dict)


class Sampling:
    def __init__(self, bus: Bus, fleet: Fleet, sampler: Sampler) -> None:
        self._bus, self._fleet, self._sampler = bus, fleet, sampler

    async def answer(self, inquiries: list[Inquiry]) -> None:
        live = self._fleet.live(time.monotonic())
        share = {live[place] for place in self._sampler.take(len(live))}
        askable = [(inquiry, set(live) - inquiry.answers.keys()) for inquiry in inquiries]
        await self._ask([(each, all_of if _is_choosy(each) else all_of & share) for each, all_of in askable], False)
        await self._ask([(each, all_of) for each, all_of in askable if not deciding.fits(each.answers)], True)

    async def _ask(self, questions: list[tuple[Inquiry, set[str]]], exhaustive: bool) -> None:
        async with asyncio.TaskGroup() as tasks:
            for cluster in self._fleet.live(time.monotonic()):
                if inquiries := [inquiry for inquiry, clusters in questions if cluster in clusters]:
                    tasks.create_task(self._ask_cluster(cluster, inquiries, exhaustive))

    async def _ask_cluster(self, cluster: str, inquiries: list[Inquiry], exhaustive: bool) -> None:
        waiting = iter(inquiries)
        for shapes in batches((m.Shape(each.bundle, each.limit) for each in inquiries), _SHAPES_PER_MESSAGE):
            try:
                sampled = await self._bus.call(subjects.SAMPLE, m.Sample(shapes, exhaustive), cluster)
            except (Unavailable, Rejected):
                return self._fleet.doubt(cluster)
            for answer, inquiry in zip(sampled.answers, waiting, strict=False):
                inquiry.answers[cluster], inquiry.tickets[cluster] = answer, sampled.ticket
        return None


def _is_choosy(inquiry: Inquiry) -> bool:
    return has_preference(convert(inquiry.bundle.pod["metadata"], ObjectMeta))
