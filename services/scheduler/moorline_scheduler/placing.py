"""The scheduling loop: take the most urgent pods, sample, decide, record the targets, and commit."""

import asyncio
import time
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import MAX_BATCH_BYTES, Bus, batches
from moorline_common.errors import Rejected, Unavailable
from moorline_model.codec import encode
from moorline_model.meta import Key
from moorline_model.shortages import Invalid, NoFit
from moorline_scheduler import deciding, metrics, workloads
from moorline_scheduler.desk import Desk
from moorline_scheduler.sampling import Inquiry, Sampling
from moorline_scheduler.waiting import Waiter
from moorline_scheduler.workloads import Workload

_SMALLEST_ROUND, _LARGEST_ROUND = 16, 256
_DECISIONS_PER_MESSAGE = 64
_MOST_COMMITS_PER_CLUSTER = 128
_HEAD_START_SECONDS = 0.05


class _Aimed(NamedTuple):
    workload: Workload
    revision: int
    ticket: m.Ticket
    decision: m.Decision


class Placing:
    def __init__(self, bus: Bus, desk: Desk, sampling: Sampling, tasks: asyncio.TaskGroup) -> None:
        self._bus, self._desk, self._sampling, self._tasks = bus, desk, sampling, tasks
        self._in_flight: Counter[str] = Counter()

    async def run(self) -> None:
        desk, size = self._desk, _SMALLEST_ROUND
        while True:
            desk.work_waits.clear()
            if not (batch := desk.waiting.take(size)):
                await desk.work_waits.wait()
                continue
            handled = await self._round(batch)
            size = min(max(2 * handled, _SMALLEST_ROUND), _LARGEST_ROUND)
            await asyncio.sleep(0 if handled else _HEAD_START_SECONDS)

    async def _round(self, batch: list[Waiter]) -> int:
        """Returns how many of the pods were committed or parked. The others are back in the queue."""
        desk, wakings = self._desk, self._desk.waiting.wakings
        records = {waiter.key: desk.books.workloads[waiter.key] for waiter in batch}
        desk.busy.update(records)
        inquiries = self._inquiries(batch, records)
        with metrics.SAMPLE.time():
            await self._sampling.answer(list(inquiries.values()))
        with metrics.DECIDE.time():
            targets, verdicts, deferred = self._decide(batch, records, inquiries)
        for waiter in deferred:
            desk.waiting.add(waiter)
        desk.let_go([waiter.key for waiter in deferred])
        now = time.monotonic()
        for waiter in (*targets, *verdicts):
            metrics.QUEUE.observe(now - waiter.since)
        for shape, count in Counter(waiter.shape for waiter in targets).items():
            desk.waiting.wake_shape(shape, 2 * count, now)
        aimed = await asyncio.gather(*(self._aim(w, records[w.key], t, inquiries[w.shape]) for w, t in targets.items()))
        commits = self._send([each for each in aimed if each])
        await asyncio.gather(
            *(self._park(waiter, records[waiter.key], verdict) for waiter, verdict in verdicts.items())
        )
        if desk.waiting.wakings != wakings:  # something opened while the agents were being asked
            for shape in {waiter.shape for waiter in verdicts}:
                desk.waiting.wake_shape(shape, 1, now)
        if commits:  # lets the agents reserve, so that the next sample sees it; a slow one is not waited for
            await asyncio.wait(commits, timeout=_HEAD_START_SECONDS)
        return len(targets) + len(verdicts)

    def _inquiries(self, batch: list[Waiter], records: dict[Key, Workload]) -> dict[str, Inquiry]:
        desk, inquiries = self._desk, {}
        for shape, count in Counter(waiter.shape for waiter in batch).items():
            workload = next(records[waiter.key] for waiter in batch if waiter.shape == shape)
            answers: dict[str, m.Answer] = {**desk.barred(workload)}
            bundle = desk.books.bundle(workload)
            if len(encode(bundle)) > MAX_BATCH_BYTES:
                problem = Invalid(f"with its claims and classes, the pod has more than {MAX_BATCH_BYTES} bytes")
                answers = dict.fromkeys(desk.fleet.known(), problem)
            inquiries[shape] = Inquiry(bundle, max(count, min(len(batch), 8)) + deciding.FALLBACKS, answers)
        return inquiries

    def _decide(
        self, batch: list[Waiter], records: dict[Key, Workload], inquiries: dict[str, Inquiry]
    ) -> tuple[dict[Waiter, deciding.Target], dict[Waiter, NoFit | Invalid], list[Waiter]]:
        targets: dict[Waiter, deciding.Target] = {}
        verdicts: dict[Waiter, NoFit | Invalid] = {}
        deferred: list[Waiter] = []
        choices, claims = deciding.Round(), set[Key]()
        for waiter in batch:
            answers, named = inquiries[waiter.shape].answers, records[waiter.key].named_claims
            if not deciding.fits(answers):
                verdicts[waiter] = deciding.verdict(answers, self._desk.fleet.known())
                continue
            # Once one pod has to wait for the next round, so do all behind it, or they could take its room.
            target = None if deferred or not claims.isdisjoint(named) else choices.target(waiter.shape, answers)
            if target and self._in_flight[target.cluster] < _MOST_COMMITS_PER_CLUSTER:
                targets[waiter] = target
                claims.update(named)
            else:
                deferred.append(waiter)
        return targets, verdicts, deferred

    async def _park(self, waiter: Waiter, workload: Workload, verdict: NoFit | Invalid) -> None:
        revision: int | None = waiter.revision
        if workload.verdict != verdict:
            revision = await self._desk.write(waiter.key, replace(workload, verdict=verdict), waiter.revision)
        if revision:
            self._desk.park(waiter._replace(revision=revision), verdict)
        else:
            self._desk.waiting.wake_shape(waiter.shape, 1, time.monotonic())
        self._desk.let_go([waiter.key])

    async def _aim(
        self, waiter: Waiter, workload: Workload, target: deciding.Target, inquiry: Inquiry
    ) -> _Aimed | None:
        workload = workloads.targeted(workload, target.cluster)
        revision = await self._desk.write(waiter.key, workload, waiter.revision)
        if revision is None:
            self._desk.let_go([waiter.key])
            return None
        decision = m.Decision(workload.attempt, replace(inquiry.bundle, pod=workload.pod), target.nodes)
        return _Aimed(workload, revision, inquiry.tickets[target.cluster], decision)

    def _send(self, aimed: list[_Aimed]) -> list[asyncio.Task[None]]:
        sent = []
        for cluster in {each.workload.cluster or "" for each in aimed}:
            own = {each.workload.id: each for each in aimed if each.workload.cluster == cluster}
            self._in_flight[cluster] += len(own)
            for decisions in batches((each.decision for each in own.values()), _DECISIONS_PER_MESSAGE):
                sent.append(
                    self._tasks.create_task(self._commit(cluster, [own[d.attempt.workload] for d in decisions]))
                )
        return sent

    async def _commit(self, cluster: str, aimed: list[_Aimed]) -> None:
        request = m.Commit(aimed[0].ticket, tuple(each.decision for each in aimed))
        try:
            with metrics.COMMIT.time():
                outcomes = (await self._bus.call(subjects.COMMIT, request, cluster)).outcomes
        except (Unavailable, Rejected) as error:
            outcomes = (m.Unknown(str(error)),) * len(aimed)
        self._in_flight[cluster] -= len(aimed)
        await asyncio.gather(*(self._record(cluster, *pair) for pair in zip(aimed, outcomes, strict=True)))

    async def _record(self, cluster: str, aimed: _Aimed, outcome: m.Outcome) -> None:
        """A record that still says `committing` when it is let go gets settled."""
        desk, workload = self._desk, aimed.workload
        metrics.COMMITS.labels(type(outcome).__name__.lower()).inc()
        if isinstance(outcome, m.Done):
            metrics.END_TO_END.observe(max(0, time.time() - workload.submitted))
        elif isinstance(outcome, m.Refused):
            pause = desk.objections.note(workload.id, cluster, outcome.objection, time.monotonic())
            if pause:
                asyncio.get_running_loop().call_later(pause + 0.01, desk.enqueue, workload.key)
        if not isinstance(outcome, m.Unknown):
            await desk.write(workload.key, workloads.after(workload, outcome), aimed.revision)
        desk.let_go([workload.key])
        if isinstance(outcome, m.Done):  # being asked about the pod tells the agent that its commit is recorded
            desk.follow_up(cluster, workload.key)
