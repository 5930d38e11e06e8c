"""Asks the hub and the clusters what one page needs beyond the snapshot.

Nobody is asked who has just failed to answer for the snapshot, and a cluster's name reaches a subject only if the
scheduler lists that cluster.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from moorline_cli.client import HubClient
from moorline_cli.commands.explain.answer import Answer, answer_for
from moorline_cli.commands.ui.found import Found, Gap, found_in, gaps_in
from moorline_cli.commands.ui.snapshot import IPAM, Reading, Snapshot, cluster_source
from moorline_cli.commands.who import reservations
from moorline_cli.commands.who.history import HoldingReport, distinct
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.clock import format_time
from moorline_common.subjects import Call

Q = TypeVar("Q")
R = TypeVar("R")
Row = TypeVar("Row")


class History(NamedTuple):
    holdings: Found[HoldingReport]
    """The latest first."""
    begins: str | None
    """The time of the oldest record that the hub still has."""


class Finder:
    def __init__(self, hub: HubClient, snapshot: Snapshot) -> None:
        self._hub = hub
        self.snapshot = snapshot

    async def pods(self, request: m.FindPods) -> Found[m.PodRow]:
        return await self._list(subjects.FIND_HUB_PODS, subjects.FIND_PODS, request, request.window, request.cluster)

    async def reasons(self, window: m.Window, cluster: str | None = None) -> Found[m.Waiting]:
        at_hub = None if cluster else subjects.FIND_HUB_REASONS
        return await self._list(at_hub, subjects.FIND_REASONS, window, window, cluster)

    async def workloads(self, request: m.FindWorkloads) -> Found[m.WorkloadRow]:
        at_hub, in_cluster = subjects.FIND_HUB_WORKLOADS, subjects.FIND_WORKLOADS
        return await self._list(at_hub, in_cluster, request, request.window, request.cluster)

    async def nodes(self, request: m.FindNodes, cluster: str | None = None) -> Found[m.NodeRow]:
        return await self._list(None, subjects.FIND_NODES, request, request.window, cluster)

    async def interfaces(self, request: m.FindInterfaces, cluster: str | None = None) -> Found[m.HolderReport]:
        return await self._list(None, subjects.FIND_INTERFACES, request, request.window, cluster)

    async def explanation(self, request: m.Explain) -> Reading[Answer]:
        return await _reading(self.snapshot.clusters.trouble, lambda: answer_for(self._hub, request))

    async def books(self) -> Reading[m.Books]:
        return await self._ask_ipam(subjects.BOOKS, m.Empty())

    async def reservations(self, query: m.FindHolders) -> tuple[list[str], list[Gap]]:
        """Returns what `moorline who` says of the addresses or the VLAN id besides their holders."""
        books = await self.books()
        surveys = await self._ask_clusters(subjects.SURVEY, m.Empty()) if query.addresses else {}
        declared = books.value or m.Books({}, ())
        lines = reservations.reservation_lines(
            query,
            reservations.reserving_pools(declared, query),
            reservations.reserving_subnets(declared, query),
            reservations.set_aside_in({name: one.value for name, one in surveys.items() if one.value}, query),
        )
        return list(lines), gaps_in({IPAM: books} | {cluster_source(name): one for name, one in surveys.items()})

    async def history(self, query: m.FindHistory) -> History:
        # The clusters go first, since a holding's end moves from them to the hub.
        recent = await self._ask_clusters(subjects.RECENT_HISTORY, query)
        stored = await self._ask_ipam(subjects.HISTORY, query)
        answers = {cluster: reading.value for cluster, reading in recent.items()}
        found = distinct(stored.value or m.History({}), answers)
        found.sort(key=lambda pair: pair[0].position, reverse=True)
        shown = found[: query.limit]
        has_more = len(found) > len(shown) or any(one and one.more for one in (stored.value, *answers.values()))
        holdings = Found(
            rows=[report for _, report in shown],
            total=None,
            next=tuple(map(str, shown[-1][0].position)) if has_more and shown else None,
            gaps=gaps_in({IPAM: stored} | self.snapshot.by_source(recent)),
        )
        return History(holdings, format_time(stored.value.begins) if stored.value and stored.value.begins else None)

    async def _list(
        self,
        at_hub: Call[Q, m.Listing[Row]] | None,
        in_cluster: Call[Q, m.Listing[Row]],
        request: Q,
        window: m.Window,
        cluster: str | None,
    ) -> Found[Row]:
        """Merges the hub's list with those of all clusters, or with that of one."""
        async with asyncio.TaskGroup() as tasks:
            clusters = tasks.create_task(self._ask_clusters(in_cluster, request, cluster))
            hub = await self._ask(at_hub, request, self.snapshot.clusters.trouble) if at_hub else None
        return found_in(self.snapshot.by_source(clusters.result(), hub), window, lambda listing: listing)

    async def _ask_clusters(self, call: Call[Q, R], request: Q, only: str | None = None) -> dict[str, Reading[R]]:
        troubles = {name: last.trouble for name, last in self.snapshot.overviews.items() if only in (None, name)}
        readings = await asyncio.gather(*(self._ask(call, request, troubles[name], name) for name in troubles))
        return dict(zip(troubles, readings, strict=True))

    async def _ask_ipam(self, call: Call[Q, R], request: Q) -> Reading[R]:
        return await self._ask(call, request, self.snapshot.subnets.trouble)

    async def _ask(self, call: Call[Q, R], request: Q, known_trouble: str, *names: str) -> Reading[R]:
        return await _reading(known_trouble, lambda: self._hub.bus.call(call, request, *names))


async def _reading(known_trouble: str, ask: Callable[[], Awaitable[R]]) -> Reading[R]:
    if known_trouble:
        return Reading(trouble=known_trouble)
    try:
        return Reading(await ask())
    except (Unavailable, Rejected) as error:
        return Reading(trouble=str(error))
