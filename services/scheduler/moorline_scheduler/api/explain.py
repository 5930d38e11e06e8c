"""Answers `moorline explain`: a pod's record, and for one that waits, what each cluster says about it now."""

import asyncio
import contextlib
import time
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.subjects import Call
from moorline_model.codec import convert
from moorline_model.k8s.meta import Object
from moorline_model.reasons.obstacles import Obstacle, Occupant, Scarcity
from moorline_model.reasons.verdicts import blocked
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.store.lifecycle import Workload, report
from moorline_scheduling.fleet.affinity import allows

Q = TypeVar("Q")
R = TypeVar("R")
_OCCUPANTS_SHOWN = 6


class ExplainApi:
    def __init__(self, bus: Bus, desk: Desk) -> None:
        self._bus, self._desk = bus, desk

    async def explain(self, request: m.Explain) -> m.Explanation:
        """A submitted pod comes before a cluster's own of the same name, unless the request names a cluster."""
        desk = self._desk
        await desk.books.catch_up()
        workload = desk.books.workloads.get(request.pod)
        if workload is None or request.cluster not in (None, workload.cluster):
            return await self._of_a_cluster(request)
        silent = workload.cluster is not None and not desk.fleet.is_live(workload.cluster, time.monotonic())
        shown = report(workload, silent=silent)
        if workload.stage != "pending":
            return m.Explanation(shown, (m.ClusterVerdict(workload.cluster or "", "silent"),) if silent else ())
        barred, question = desk.barred(workload), m.Diagnose(request.pod, desk.books.bundle(workload))
        answers = await self._ask(subjects.DIAGNOSE, question, set(desk.fleet.known()) - barred.keys())
        verdicts = {name: m.ClusterVerdict.of(name, miss) for name, miss in barred.items()}
        verdicts |= {name: self._verdict(workload, name, answer) for name, answer in answers.items()}
        ordered = tuple(verdicts[name] for name in sorted(verdicts))
        return m.Explanation(shown, ordered, await self._scarcities(answers.values()))

    async def _of_a_cluster(self, request: m.Explain) -> m.Explanation:
        name, known = "/".join(request.pod), self._desk.fleet.known()
        if request.cluster not in (None, *known):
            raise Rejected(f"the fleet has no cluster {request.cluster}, only: {', '.join(known) or 'none'}")
        asked = [request.cluster] if request.cluster else known
        answers = await self._ask(subjects.DIAGNOSE, m.Diagnose(request.pod), asked)
        homes = {cluster: answer for cluster, answer in answers.items() if answer and answer.pod}
        if len(homes) > 1:
            raise Rejected(f"clusters {', '.join(homes)} each have a pod {name}: give --cluster")
        for answer in homes.values():
            assert answer.pod
            return m.Explanation(
                answer.pod, (answer.verdict,) if answer.verdict else (), await self._scarcities([answer])
            )
        silent = ", ".join(cluster for cluster, answer in answers.items() if answer is None)
        where = (
            f"cluster {request.cluster} has no pod {name}"
            if request.cluster
            else f"no pod {name} was submitted or is in a cluster"
        )
        where += f", as far as is known: no answer from {silent}" * bool(silent)
        others = sorted(home for home, own in self._desk.books.workloads if own == request.pod[1])
        hint = next((f"; namespace {home} has one" for home in others if home != request.pod[0]), "")
        raise Rejected(where + hint)

    def _verdict(self, workload: Workload, cluster: str, answer: m.Diagnosed | None) -> m.ClusterVerdict:
        """What was found when all waiting pods were weighed together comes before a group's answer for this alone."""
        if answer is None or answer.verdict is None:
            labels = self._desk.fleet.labels(cluster)
            if allows(convert(workload.pod, Object).metadata, cluster, labels):
                return m.ClusterVerdict(cluster, "silent")
            return m.ClusterVerdict.of(cluster, blocked("cluster-excluded", cluster))
        if taken := self._desk.held_elsewhere(cluster, answer.fixed):
            return replace(m.ClusterVerdict.of(cluster, taken), obstacles=tuple(map(Obstacle, taken.shortages)))
        weighed = {v.group: v for v in (workload.outlook.verdicts if workload.outlook else ()) if v.cluster == cluster}
        groups = (weighed.get(each.group, each) if each.helps else each for each in answer.verdict.groups)
        return replace(answer.verdict, groups=tuple(groups))

    async def _scarcities(self, answers: Iterable[m.Diagnosed | None]) -> tuple[Scarcity, ...]:
        wanted = {what: query for answer in answers if answer for what, query in answer.addresses.items()}
        return tuple(await asyncio.gather(*(self._scarcity(*each) for each in sorted(wanted.items()))))

    async def _scarcity(self, what: str, query: m.FindHolders) -> Scarcity:
        """Leases that wait for a silent node come first: they are the ones to act on."""
        pages = await self._ask(subjects.HOLDERS, query, self._desk.fleet.known())
        occupants = []
        for cluster, page in pages.items():
            for holder in page.holders if page else ():
                leased = (each for attachment in holder.lease.attachments for each in attachment.addresses)
                held = ", ".join(each.address for each in leased if each.number in (query.addresses or ()))
                occupants.append(Occupant.leasing(cluster, holder.claim[0], holder.lease, held, ended=holder.ended))
        shown = sorted(occupants, key=lambda each: not each.ended)[:_OCCUPANTS_SHOWN]
        return Scarcity(what, len(occupants), any(page.more for page in pages.values() if page), tuple(shown))

    async def _ask(self, call: Call[Q, R], request: Q, clusters: Iterable[str]) -> dict[str, R | None]:
        """None for a cluster that is silent."""

        async def of(cluster: str) -> R | None:
            with contextlib.suppress(Unavailable, Rejected):
                if self._desk.fleet.is_live(cluster, time.monotonic()):
                    return await self._bus.call(call, request, cluster)
            return None

        names = sorted(clusters)
        return dict(zip(names, await asyncio.gather(*map(of, names)), strict=True))
