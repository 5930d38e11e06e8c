"""What the submitted claims, templates and classes name by number, which no cluster sees until a pod uses them."""

import asyncio
from collections.abc import Hashable, Sequence

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.runtime.tasks import nudged
from moorline_model.k8s.meta import Object
from moorline_model.network.mentions import Mention, Mentions, configs_in, interfaces_in, mentions_in

_ANNOUNCE_SECONDS = 1.0
_PAUSE_SECONDS = 0.05
_MOST_ADDRESSES = 1024
"""Of the fixed addresses that travel with one pod. If it is given one of the others, that address's pod waits."""


class SubmittedMentions:
    def __init__(self) -> None:
        self._all = Mentions()
        self._by_record: dict[str, list[Mention]] = {}
        self._answers: dict[Hashable, tuple[Mention, ...]] = {}
        self._redefined = asyncio.Event()

    def define(self, record: str, value: Object | None) -> None:
        self._all.count(self._by_record.pop(record, ()), -1)
        if value and (mentions := list(mentions_in(value))):
            self._by_record[record] = mentions
            self._all.count(mentions, +1)
        self._answers.clear()
        self._redefined.set()

    async def announce_routers(self, bus: Bus) -> None:
        """Publishes as many as one message holds, whenever they may have changed and again for those who missed it."""
        while True:
            routers = [mention for mention in self._all.addresses if mention.kind == "gateway"]
            await bus.publish(subjects.ROUTERS, m.Routers(next(batches(routers, len(routers))) if routers else ()))
            await asyncio.sleep(_PAUSE_SECONDS)
            await nudged(self._redefined, _ANNOUNCE_SECONDS)

    def bearing_on(self, namespace: str, definitions: Sequence[Object], *, complete: bool) -> tuple[Mention, ...]:
        """The mentions that a pod with these definitions has to heed. Unless `complete`, its cluster has more."""
        if not self._by_record:
            return ()
        key = namespace, complete, *((type(each), each.name) for each in definitions)
        if key not in self._answers:
            interfaces = [interface for each in definitions for interface in interfaces_in(configs_in(each))]
            found = list(self._all.bearing_on(namespace, interfaces if complete else None))
            addresses = [each for each in found if each.kind == "address"]
            self._answers[key] = (*(each for each in found if each.kind != "address"), *addresses[:_MOST_ADDRESSES])
        return self._answers[key]
