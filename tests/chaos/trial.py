"""One seeded run: traffic under faults, then quiet, then the verdict."""

import asyncio
import contextlib
import itertools
import time
from typing import NamedTuple

from moorline_common.errors import RemoteError
from moorline_common.runtime.tasks import task_scope
from moorline_model.applications.objects import WORKLOAD_KINDS
from tests.chaos import faults
from tests.chaos.arena import ROOM, VLANS, Arena
from tests.chaos.checker import Checker
from tests.chaos.lanes import Lanes
from tests.chaos.traffic import Traffic
from tests.chaos.witness import Witness

PATIENCE = 120


class Trial(NamedTuple):
    arena: Arena
    checker: Checker
    witness: Witness
    traffic: Traffic

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(folder, seed, real=False, program=None):
        async with Arena.running(folder, real, program) as arena, task_scope() as tasks:
            checker = Checker()
            witness, traffic = Witness(arena, checker), Traffic(arena, checker, seed)
            tasks.create_task(witness.run())
            tasks.create_task(traffic.redo_deletes())
            tasks.create_task(arena.provision())
            yield Trial(arena, checker, witness, traffic)

    async def storm(self, seed, pods, count, tell, lanes=Lanes.NAMES, restores=1):
        """The pods are spread over the faults, so that none of those meets an idle fleet."""
        planned = faults.schedule(seed, count, self.arena.processes, self.arena.links, restores)
        async with asyncio.TaskGroup() as tasks:
            striking = tasks.create_task(faults.inflict(self.arena, planned, tell))
            flowing = tasks.create_task(self.traffic.run(lambda sent: sent < pods or not striking.done()))
            side = Lanes(self.arena, self.traffic, self.checker)
            running = [flowing, *(tasks.create_task(side.run(name, lambda: not flowing.done())) for name in lanes)]
            await striking
            finished = -1
            while not all(task.done() for task in running):
                if self.traffic.finished > finished:
                    finished, self.traffic.deadline = self.traffic.finished, time.monotonic() + PATIENCE
                await asyncio.sleep(0.1)

    async def verdict(self, patience=PATIENCE):
        """Everything must come back by itself. That the whole subnet can then be filled shows that no grant leaked."""
        left = await self._emptied(patience)
        if not left:
            self.traffic.deadline, names = time.monotonic() + patience, [f"refill{number}" for number in range(ROOM)]
            await asyncio.gather(*map(self.traffic.submit, names, itertools.cycle(VLANS[:-1])))
            while (placed := sum(name in self.checker.runs for name in names)) < ROOM:
                if time.monotonic() > self.traffic.deadline:
                    left = [f"only {placed} of {ROOM} pods fit the empty fleet"]
                    break
                await asyncio.sleep(0.1)
        found = self.checker.findings(self.traffic.owed, left)
        dead = [name for name, child in self.arena.processes.items() if child.process.poll() is not None]
        return found + [("crash", name) for name in {*dead, *self.arena.crashes()}]

    async def _emptied(self, patience):
        deadline = time.monotonic() + patience
        while True:
            known = ["the hub or a cluster does not answer"]
            with contextlib.suppress(RemoteError):
                reserved = await self.arena.still_reserved()
                reports = [entry.report for entry in await self.arena.hub.pods()]
                reports += [entry.report for entry in await self.arena.hub.objects(kinds=[*WORKLOAD_KINDS, "Secret"])]
                known = reserved + [f"record of {report.name}: {report.state}, {report.reason}" for report in reports]
            if not (left := known + self.witness.left()) or time.monotonic() > deadline:
                return left
            await asyncio.sleep(0.2)
