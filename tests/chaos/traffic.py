"""A steady mix of submits, deletes and evictions, with more pods wanting addresses than there are."""

import asyncio
import contextlib
import random
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_kube.port import FAILURES
from moorline_model import kinds
from tests.chaos.arena import ROOM, VLANS
from tests.support import objects as o


class Traffic:
    def __init__(self, arena, checker, seed):
        self.accepted, self.finished, self.owed, self.sent_again = 0, 0, set(), set()
        self.deadline = float("inf")
        """After this, nobody waits any longer for a pod to run."""
        self.deletes_evicted = True
        """Or else leaves their records to expire."""
        self._arena, self._checker, self._dice = arena, checker, random.Random(seed)

    async def run(self, more, prefix="p"):
        """Submits pods for as long as `more(how many so far)` says so, and returns when all have been deleted."""
        slots, number = asyncio.Semaphore(ROOM * 3 // 2), 0
        async with asyncio.TaskGroup() as tasks:
            while await slots.acquire() and more(number):
                rolls = self._dice.choice(VLANS), self._dice.random(), self._dice.uniform(0, 1)
                tasks.create_task(self._life(f"{prefix}{number}", *rolls)).add_done_callback(lambda _: slots.release())
                number += 1
                await asyncio.sleep(0.01)

    async def submit(self, name, vlan):
        request = m.Submit((o.pod(name, f"vlan-{vlan}", namespace="default"),))
        (receipt,) = await self._insist(subjects.SUBMIT, request, name)
        assert receipt.result in ("created", "unchanged"), receipt
        self.accepted += 1

    async def until_bound(self, name):
        self.owed.add(name)
        while name not in self._checker.runs and time.monotonic() < self.deadline:
            await asyncio.sleep(0.1)

    async def delete(self, *names):
        await self._insist(subjects.DELETE, m.Delete(tuple(m.Reference("Pod", "default", name) for name in names)))

    async def _life(self, name, vlan, fate, seconds):
        await self.submit(name, vlan)
        if fate > 0.15:  # the others are deleted wherever they have got to, some in the middle of their commit
            await self.until_bound(name)
        await asyncio.sleep(seconds if fate > 0.07 else seconds / 10)
        evicted = False
        if fate > 0.85 and name in self._checker.runs:
            evicted = await self._evict(name, force=fate > 0.92)
            await asyncio.sleep(seconds)
        if self.deletes_evicted or not evicted:
            await self.delete(name)
        self.finished += 1

    async def _evict(self, name, force):
        port = self._arena.ports[next(iter(self._checker.runs[name].values()))[0]]
        with contextlib.suppress(*FAILURES):
            if pod := await port.get(kinds.POD, ("default", name)):
                await port.delete(kinds.POD, pod, force=force)
                return True
        return False

    async def _insist(self, call, request, name=None):
        while True:
            try:
                return (await self._arena.hub.bus.call(call, request)).receipts
            except Unavailable:
                self.sent_again.add(name)
                assert time.monotonic() < self.deadline + 60, "the hub does not come back"
                await asyncio.sleep(0.3)
