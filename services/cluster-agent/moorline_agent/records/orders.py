"""The cluster's durable record of the hub's latest order for each object.

With it the agent puts objects back while it is cut off, refuses an older order, and restores a hub that lost its store.
An order to remove an object stays as a tombstone, so that a restored hub does not make that object again.
"""

import heapq
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from moorline_agent.records.pages import PagedRecord
from moorline_common import messages as m
from moorline_kube.client import KubeClient
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Progress
from moorline_model.codec import Record, digest

MOST_TOMBSTONES = 20_000
_DROPPED_AT_ONCE = 1000


class HeldOrder(Record, frozen=True, omit_defaults=False):
    order: m.Order
    is_made: bool = False
    """The Job has been created, and never will be again."""
    result: Progress | None = None
    """The last that was seen of a Job which has ended."""
    is_removed: bool = False
    version: Literal[1] = 1


class OrderRecord:
    """A Secret's data is kept only in memory."""

    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._pages = PagedRecord(client, namespace, "moorline-objects", HeldOrder)
        self.live: dict[Reference, HeldOrder] = {}
        self.tombstones: dict[Reference, HeldOrder] = {}

    def __iter__(self) -> Iterator[HeldOrder]:
        yield from (*self.live.values(), *self.tombstones.values())

    def get(self, reference: Reference) -> HeldOrder | None:
        return self.live.get(reference) or self.tombstones.get(reference)

    async def load(self) -> None:
        for held in await self._pages.load():
            (self.tombstones if held.is_removed else self.live)[held.order.object] = held

    def take(self, order: m.Order) -> None:
        """Notes an order, unless it is older than the one held."""
        held = self.get(order.object)
        if held is None or held.is_removed:
            if held is None or order.share.serial > held.order.share.serial:
                self.put(HeldOrder(order))
            return
        share, before = order.share, held.order.share
        if share.serial < before.serial or (share.generation < before.generation and share.phase != "removing"):
            return
        if order.version is None and (share.generation == before.generation or share.phase == "removing"):
            order = replace(order, version=held.order.version)
        self.put(replace(held, order=order))

    def put(self, held: HeldOrder) -> None:
        """Sets an object's entry with the next `flush`."""
        reference = held.order.object
        self._pages.put(digest(reference), _without_secret(held))
        (self.live if held.is_removed else self.tombstones).pop(reference, None)
        (self.tombstones if held.is_removed else self.live)[reference] = held

    def bury(self, held: HeldOrder) -> list[Reference]:
        """Turns an entry into a tombstone. Returns the objects whose tombstones had to make way."""
        self.put(HeldOrder(replace(held.order, version=None, required=(), traits=None), is_removed=True))
        if len(self.tombstones) <= MOST_TOMBSTONES:
            return []
        oldest = heapq.nsmallest(_DROPPED_AT_ONCE, self.tombstones, lambda one: self.tombstones[one].order.share.serial)
        for reference in oldest:
            del self.tombstones[reference]
            self._pages.discard(digest(reference))
        return oldest

    async def flush(self) -> None:
        await self._pages.flush()


def lacks_version(order: m.Order) -> bool:
    return order.version is None or (order.object.kind == objects.SECRET and "data" not in order.version.body)


def _without_secret(held: HeldOrder) -> HeldOrder:
    version = held.order.version
    if version is None or held.order.object.kind != objects.SECRET:
        return held
    body = {key: value for key, value in version.body.items() if key != "data"}
    return replace(held, order=replace(held.order, version=replace(version, body=body)))
