"""The scheduling loop: take the most urgent pods, sample, decide, record the targets, and commit."""

import asyncio
import math
import random
import time
from collections import Counter, deque
from typing import NamedTuple

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import MAX_BATCH_BYTES, batches
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_common.sites.registry import SiteRegistry
from moorline_model.codec import encode
from moorline_model.k8s.meta import Key
from moorline_model.reasons.verdicts import Invalid, Unschedulable
from moorline_scheduler import metrics
from moorline_scheduler.dispatch import select
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.dispatch.sample import ClusterSampler, Inquiry
from moorline_scheduler.store import lifecycle
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduling.queue import LARGEST_ROUND, SMALLEST_ROUND, QueuedPod

_CROWD = 64
"""Pods in a second."""
_DECISIONS_PER_MESSAGE = 128
_MOST_COMMITS_PER_CLUSTER = 256
_HEAD_START_SECONDS = 0.05
_RECOVERY_SECONDS = 3
"""After a restart of the store, pods are told that the hub is recovering only if that lasts longer than this."""


class _Aimed(NamedTuple):
    workload: Workload
    revision: int
    ticket: m.Ticket
    decision: m.Decision


class SchedulingCycle:
    def __init__(
        self, bus: Bus, desk: Desk, sampling: ClusterSampler, registry: SiteRegistry, tasks: asyncio.TaskGroup
    ) -> None:
        self._registry = registry
        self._bus, self._desk, self._sampling, self._tasks = bus, desk, sampling, tasks
        self._in_flight: Counter[str] = Counter()
        self._lately = 0.0, 0.0

    async def run(self) -> None:
        desk, size = self._desk, SMALLEST_ROUND
        while True:
            desk.work_waits.clear()
            if desk.fleet.hub.awaits("pods") and 0 <= time.time() - desk.fleet.hub.began < _RECOVERY_SECONDS:
                await asyncio.sleep(_HEAD_START_SECONDS)
            elif batch := desk.waiting.take(size, desk.fleet.live(time.monotonic()), self._busy()):
                handled = await self._round(batch)
                size = min(max(2 * handled, SMALLEST_ROUND), LARGEST_ROUND)
                await asyncio.sleep(0 if handled else _HEAD_START_SECONDS)
            elif desk.waiting.queued:
                await asyncio.sleep(_HEAD_START_SECONDS)
            else:
                await desk.work_waits.wait()

    def _busy(self) -> set[str]:
        return {cluster for cluster, count in self._in_flight.items() if count >= _MOST_COMMITS_PER_CLUSTER}

    async def _round(self, batch: list[QueuedPod]) -> int:
        """Returns how many of the pods were committed, parked or newly put into a backlog."""
        desk, wakings = self._desk, self._desk.waiting.wakings
        records = {waiter.key: desk.books.workloads[waiter.key] for waiter in batch}
        desk.busy.update(records)
        inquiries = self._inquiries(batch, records)
        with metrics.SAMPLE.time():
            await self._sampling.answer(
                list(inquiries.values()), crowded=self._is_crowded(len(batch)), busy=self._busy()
            )
        with metrics.DECIDE.time():
            targets, verdicts, deferred = self._decide(batch, records, inquiries)
        backlogged = sum(desk.waiting.defer(waiter, clusters) for waiter, clusters in deferred.items())
        desk.let_go([waiter.key for waiter in deferred])
        now = time.monotonic()
        for waiter in (*targets, *verdicts):
            metrics.QUEUE.observe(now - waiter.since)
        for shape, count in Counter(waiter.shape for waiter in targets).items():
            desk.waiting.wake_shape(shape, 2 * count, now)
        self._in_flight.update(target.cluster for target in targets.values())
        launching = self._tasks.create_task(self._launch(targets, records, inquiries))
        # Hurried pods are offered different nodes each time, so the next round need not see these reserved.
        independent = not deferred and all(
            inquiries[w.shape].hurried and not (records[w.key].named_claims or target.fixed)
            for w, target in targets.items()
        )
        commits = [] if independent else await launching
        await asyncio.gather(
            *(self._park(waiter, records[waiter.key], verdict) for waiter, verdict in verdicts.items())
        )
        if desk.waiting.wakings != wakings:  # something opened while the agents were being asked
            for shape in {waiter.shape for waiter in verdicts}:
                desk.waiting.wake_shape(shape, 1, now)
        if commits:  # lets the agents reserve, so that the next sample sees it; a slow one is not waited for
            await asyncio.wait(commits, timeout=_HEAD_START_SECONDS)
        return len(targets) + len(verdicts) + backlogged

    def _is_crowded(self, more: int) -> bool:
        (count, then), now = self._lately, time.monotonic()
        self._lately = count * math.exp(then - now) + more, now
        return self._lately[0] > _CROWD

    def _inquiries(self, batch: list[QueuedPod], records: dict[Key, Workload]) -> dict[str, Inquiry]:
        desk, inquiries, samples = self._desk, {}, {waiter.shape: waiter.key for waiter in reversed(batch)}
        for shape, count in Counter(waiter.shape for waiter in batch).items():
            workload = records[samples[shape]]
            answers: dict[str, m.Answer] = {**desk.barred(workload)}
            bundle = desk.books.bundle(workload)
            if len(encode(bundle)) > MAX_BATCH_BYTES:
                problem = Invalid(f"with its claims and classes, the pod has more than {MAX_BATCH_BYTES} bytes")
                answers = dict.fromkeys(desk.fleet.known(), problem)
            inquiries[shape] = Inquiry(bundle, count, answers)
        return inquiries

    def _decide(
        self, batch: list[QueuedPod], records: dict[Key, Workload], inquiries: dict[str, Inquiry]
    ) -> tuple[
        dict[QueuedPod, select.Target], dict[QueuedPod, Unschedulable | Invalid], dict[QueuedPod, frozenset[str]]
    ]:
        """Gives each pod a target, a verdict, or the clusters that it has to wait for."""
        targets: dict[QueuedPod, select.Target] = {}
        verdicts: dict[QueuedPod, Unschedulable | Invalid] = {}
        deferred: dict[QueuedPod, frozenset[str]] = {}
        choices = select.ClusterSelector(lambda name: _MOST_COMMITS_PER_CLUSTER - self._in_flight[name])
        contested: set[Key | str] = set()
        heads = deque(self._desk.waiting.backlog_heads())
        known = self._desk.fleet.known()
        misses = {
            shape: select.verdict(i.answers, known) for shape, i in inquiries.items() if not select.fits(i.answers)
        }
        fixed = {shape: select.fixed_in(inquiry.answers) for shape, inquiry in inquiries.items()}
        liked = {shape: select.best_clusters(inquiry.answers) for shape, inquiry in inquiries.items()}
        for waiter in batch:
            while heads and heads[0][0] < waiter:
                choices.close(heads.popleft()[1])
            inquiry = inquiries[waiter.shape]
            exclusive: set[Key | str] = {*records[waiter.key].named_claims, *fixed[waiter.shape]}
            if waiter.shape in misses:
                verdicts[waiter] = misses[waiter.shape]
            elif contested.isdisjoint(exclusive) and (
                target := choices.target(waiter.shape, inquiry.answers, hurried=inquiry.hurried)
            ):
                targets[waiter] = target
                contested.update(exclusive)
            else:
                deferred[waiter] = liked[waiter.shape]
                choices.close(liked[waiter.shape])
        return targets, verdicts, deferred

    async def _park(self, waiter: QueuedPod, workload: Workload, verdict: Unschedulable | Invalid) -> None:
        revision: int | None = waiter.revision
        if workload.verdict != verdict:
            revision = await self._desk.write(waiter.key, replace(workload, verdict=verdict), waiter.revision)
        if revision:
            self._desk.park(waiter._replace(revision=revision), verdict)
        else:
            self._desk.waiting.wake_shape(waiter.shape, 1, time.monotonic())
        self._desk.let_go([waiter.key])

    async def _launch(
        self, targets: dict[QueuedPod, select.Target], records: dict[Key, Workload], inquiries: dict[str, Inquiry]
    ) -> list[asyncio.Task[None]]:
        return self._send(await self._unrivalled(await self._aim(targets, records, inquiries)))

    async def _unrivalled(self, aimed: list[_Aimed]) -> list[_Aimed]:
        """Takes back each target for a pod whose claim, address or MAC another scheduler has sent elsewhere.

        Each scheduler first stores its target and then looks for the other's, so at least one of two sees its rival.
        """
        contesting = [each for each in aimed if each.workload.named_claims or each.workload.fixed]
        if not contesting:
            return aimed
        try:
            await self._desk.books.catch_up_fully()
            losers = [each for each in contesting if self._desk.has_rival(each.workload)]
        except Unavailable:
            losers = contesting
        if losers:
            self._in_flight.subtract(each.workload.cluster or "" for each in losers)
            pending = ((lifecycle.after(each.workload, m.Refused()), each.revision) for each in losers)
            await self._desk.write_all([(workload, revision) for workload, revision in pending if workload])
            await asyncio.sleep(random.uniform(0, _HEAD_START_SECONDS))  # both may have given way
            self._desk.let_go([each.workload.key for each in losers])
        lost = {each.workload.key for each in losers}
        return [each for each in aimed if each.workload.key not in lost]

    async def _aim(
        self, targets: dict[QueuedPod, select.Target], records: dict[Key, Workload], inquiries: dict[str, Inquiry]
    ) -> list[_Aimed]:
        writes = [
            (lifecycle.targeted(records[w.key], target.cluster, target.fixed), w.revision)
            for w, target in targets.items()
        ]
        revisions, aimed = await self._desk.write_all(writes), []
        if writes:
            self._registry.advance()
        for (waiter, target), (workload, _), revision in zip(targets.items(), writes, revisions, strict=True):
            if revision is None:
                self._in_flight[target.cluster] -= 1
                self._desk.let_go([waiter.key])
                continue
            inquiry = inquiries[waiter.shape]
            bundle = replace(inquiry.bundle, pod=workload.pod)
            decision = m.Decision(workload.attempt, bundle, target.nodes, anywhere=inquiry.hurried)
            aimed.append(_Aimed(workload, revision, inquiry.tickets[target.cluster], decision))
        return aimed

    def _send(self, aimed: list[_Aimed]) -> list[asyncio.Task[None]]:
        sent = []
        for cluster in {each.workload.cluster or "" for each in aimed}:
            own = {each.workload.id: each for each in aimed if each.workload.cluster == cluster}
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
        done = await self._record(cluster, list(zip(aimed, outcomes, strict=True)))
        try:
            if done:
                await self._bus.call(subjects.RECORDED, m.Attempts(tuple(each.attempt for each in done)), cluster)
        except (Unavailable, Rejected):
            for each in done:  # being asked about a pod tells the agent as much
                self._desk.follow_up(cluster, each.key)

    async def _record(self, cluster: str, outcomes: list[tuple[_Aimed, m.Outcome]]) -> list[Workload]:
        """Returns the pods whose records now say `placed`. One that still says `committing` gets settled."""
        desk, now, writes = self._desk, time.time(), []
        for kind, count in Counter(type(outcome) for _, outcome in outcomes).items():
            metrics.COMMITS.labels(kind.__name__.lower()).inc(count)
        for (workload, revision, _, _), outcome in outcomes:
            if isinstance(outcome, m.Done):
                metrics.END_TO_END.observe(max(0, now - workload.submitted))
            elif isinstance(outcome, m.Refused):
                pause = desk.objections.note(workload.id, cluster, outcome.objection, time.monotonic())
                if pause:
                    asyncio.get_running_loop().call_later(pause + 0.01, desk.enqueue, workload.key)
            if not isinstance(outcome, m.Unknown) and (after := lifecycle.after(workload, outcome)):
                writes.append((after, revision))
        revisions = await desk.write_all(writes)
        desk.let_go([each.workload.key for each, _ in outcomes])
        written = {each.key: each for (each, _), revision in zip(writes, revisions, strict=True) if revision}
        for each, outcome in outcomes:
            if isinstance(outcome, m.Done) and each.workload.key not in written:
                desk.follow_up(cluster, each.workload.key)
        return [each for each in written.values() if each.stage == "placed"]
