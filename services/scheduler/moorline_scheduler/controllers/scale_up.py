"""Gives each pod that fits nowhere to the one cluster that is to add a node for it.

That cluster is written to the pod's record before it is asked to grow, and stays there until it gives the pod up or has
long been silent. So no two clusters grow for one pod, whichever scheduler owns it meanwhile.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.runtime.tasks import nudged
from moorline_common.subjects import Call
from moorline_model.api.reports import ScaleUpStatus
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.network.addresses import AddressSet
from moorline_model.reasons.verdicts import Unschedulable
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduling.scale_up.forecast import MOST_PODS

_GATHER_SECONDS = 0.1
_REPEAT_SECONDS = 2.0
_SILENCE_SECONDS = 60.0
_MOST_VERDICTS = 20
_WRITES_AT_ONCE = 256

_Lot = list[Workload]
"""Pods of one shape, most urgent first."""


class ScaleUpAssigner:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        self._bus, self._desk = bus, desk
        self._earmarked: dict[str, dict[str, AddressSet]] = {}
        """For each cluster that is growing for us."""
        self._absent_since: dict[str, float] = {}

    async def run(self) -> None:
        while True:
            await nudged(self._desk.stuck_changed, _REPEAT_SECONDS)
            await asyncio.sleep(_GATHER_SECONDS)
            busy, able = time.process_time(), self._desk.fleet.growable(time.monotonic())
            if able:
                await self._assign(able)
            await self._remind(able)
            await asyncio.sleep(min(3 * (time.process_time() - busy), _REPEAT_SECONDS))  # placing pods comes first

    def _lots(self) -> dict[str | None, list[_Lot]]:
        """By the cluster that grows for them."""
        desk, lots = self._desk, dict[str | None, dict[str, _Lot]]()
        for key, (_, shape) in sorted(desk.stuck.items(), key=lambda item: item[1][0]):
            if (workload := desk.books.workloads.get(key)) and workload.stage == "pending":
                cluster = workload.outlook.cluster if workload.outlook else None
                lots.setdefault(cluster, {}).setdefault(shape, []).append(workload)
        return {cluster: list(own.values()) for cluster, own in lots.items()}

    async def _assign(self, clusters: list[str]) -> None:
        lots = [lot for lot in self._lots().get(None, []) if not _awaits_addresses(lot[0])]
        barred = [self._desk.barred(lot[0]) for lot in lots]
        open_to = {name: [lot for lot, bars in zip(lots, barred, strict=True) if name not in bars] for name in clusters}
        asked = {name: own for name, own in open_to.items() if own}
        answers = await asyncio.gather(*(self._ask(subjects.OFFER, name, own) for name, own in asked.items()))
        offers: dict[Key, dict[str, m.Prospect]] = {}
        for (name, own), answer in zip(asked.items(), answers, strict=True):
            for lot, prospect in zip(own, answer.prospects if answer else (), strict=False):
                offers.setdefault(lot[0].key, {})[name] = prospect
        for lot in lots:
            if prospects := offers.get(lot[0].key):
                await self._record(_outlooks(lot, prospects))

    async def _remind(self, able: list[str]) -> None:
        """One cluster after another, so that each knows which addresses the others count on."""
        now, waiting = time.monotonic(), map(self._desk.books.workloads.get, self._desk.stuck)
        given = {each.outlook.cluster for each in waiting if each and each.outlook and each.outlook.cluster}
        self._absent_since = {name: self._absent_since.get(name, now) for name in given - set(able)}
        for name in sorted(given | self._earmarked.keys()):
            lots = self._lots().get(name, [])
            answer = await self._ask(subjects.GROW, name, lots) if name in able else None
            if not lots or now - self._absent_since.get(name, now) > _SILENCE_SECONDS:
                self._earmarked.pop(name, None)
                await self._record((workload, None) for lot in lots for workload in lot)
            elif answer:
                self._earmarked[name] = answer.earmarked
                await self._record(
                    (each, ScaleUpStatus(name, group) if (group := prospect.groups.get(each.id)) else None)
                    for lot, prospect in zip(lots, answer.prospects, strict=False)
                    for each in lot
                    if prospect.groups.get(each.id) or (each.id not in prospect.groups and prospect.verdicts)
                )

    async def _ask(self, call: Call[m.Demands, m.Prospects], cluster: str, lots: list[_Lot]) -> m.Prospects | None:
        """About as many of the lots as fit one message."""
        demands, size, earmarked = [], 0, dict[str, AddressSet]()
        for lot in lots:
            demand = m.Demand(self._desk.books.bundle(lot[0]), {each.id: each.key[1] for each in lot[:MOST_PODS]})
            if (size := size + len(encode(demand))) > MAX_BATCH_BYTES:
                break
            demands.append(demand)
        for spaces in (spaces for other, spaces in self._earmarked.items() if other != cluster):
            earmarked |= {network: earmarked.get(network, AddressSet()) | each for network, each in spaces.items()}
        with contextlib.suppress(Unavailable, Rejected):
            return await self._bus.call(call, m.Demands(self._desk.peers.own, tuple(demands), earmarked), cluster)
        return None

    async def _record(self, outlooks: Iterable[tuple[Workload, ScaleUpStatus | None]]) -> None:
        async def write(seen: Workload, outlook: ScaleUpStatus | None) -> None:
            now = books.workloads.get(seen.key)
            if now and (now.id, now.stage, now.outlook, now.pod) == (seen.id, "pending", seen.outlook, seen.pod):
                await self._desk.write(now.key, replace(now, outlook=outlook), books.revision(now.key))

        books, changes = self._desk.books, [(each, outlook) for each, outlook in outlooks if each.outlook != outlook]
        for start in range(0, len(changes), _WRITES_AT_ONCE):
            await asyncio.gather(*(write(*change) for change in changes[start : start + _WRITES_AT_ONCE]))


def _awaits_addresses(workload: Workload) -> bool:
    """It has a node, once a grant has come."""
    verdict = workload.verdict
    return isinstance(verdict, Unschedulable) and any(each.code == "grant-pending" for each in verdict.shortages)


def _outlooks(lot: _Lot, prospects: dict[str, m.Prospect]) -> Sequence[tuple[Workload, ScaleUpStatus | None]]:
    """The best offer takes as many of the pods as it can. The others are offered again."""
    offers = sorted((each.rank, name) for name, each in prospects.items() if each.groups)
    if offers:
        name = offers[0][1]
        return [(each, ScaleUpStatus(name, group)) for each in lot if (group := prospects[name].groups.get(each.id))]
    verdicts = tuple(each for _, prospect in sorted(prospects.items()) for each in prospect.verdicts)[:_MOST_VERDICTS]
    helps = isinstance(lot[0].verdict, Unschedulable) and lot[0].verdict.more_nodes_help
    return [(each, ScaleUpStatus(verdicts=verdicts) if verdicts and helps else None) for each in lot]
