"""A steady mix of submits, deletes and evictions, with more pods wanting addresses than there are."""

import asyncio
import contextlib
import random
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import RemoteError, Unavailable
from moorline_model import kinds
from tests.chaos.arena import ROOM, VLANS
from tests.support import objects as o


class Traffic:
    def __init__(self, arena, checker, seed):
        self.accepted, self.finished, self.owed = 0, 0, set()
        self.deadline = float("inf")
        """After this, nobody waits any longer for a pod to run."""
        self.deletes_evicted = True
        """Or else leaves their records to expire."""
        self._arena, self._checker, self._dice = arena, checker, random.Random(seed)
        self._submitted, self._deleted = {}, {}
        """By pod or object, when the hub acknowledged that. The first also has what was sent."""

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
        await self.send(o.pod(name, f"vlan-{vlan}", namespace="default"))

    async def send(self, *objects):
        """Submits pods, with the claims and templates that they name, in one request."""
        receipts = await self._insist(subjects.SUBMIT, m.Submit, objects)
        assert all(receipt.result in ("created", "unchanged") for receipt in receipts), receipts
        definitions = [each for each in objects if each["kind"] != "Pod"]
        for pod in (each for each in objects if each["kind"] == "Pod"):
            self.accepted += pod["metadata"]["name"] not in self._submitted
            self._submitted[pod["metadata"]["name"]] = time.monotonic(), (*definitions, pod)

    def is_waiting(self, name):
        return name not in self._checker.runs and time.monotonic() < self.deadline

    async def until_bound(self, name):
        """Applies the pod again if a restore has taken its submission back, as its owner would."""
        self.owed.add(name)
        while self.is_waiting(name):
            if name in self._submitted and self.is_undone(self._submitted[name][0]):
                await self.send(*self._submitted[name][1])
            await asyncio.sleep(0.1)

    async def delete(self, *names):
        """The hub refuses for as long as it cannot tell where a pod is."""
        for name in names:
            self._submitted.pop(name, None)
        await self.delete_objects(*(m.Reference("Pod", "default", name) for name in names))

    async def apply(self, *objects):
        """Submits objects that may exist already. Returns when the hub acknowledged that."""
        receipts = await self._insist(subjects.SUBMIT, m.Submit, objects)
        assert "refused" not in [receipt.result for receipt in receipts], receipts
        return time.monotonic()

    async def delete_objects(self, *references):
        while references and time.monotonic() < self.deadline + 60:
            receipts = await self._insist(subjects.DELETE, m.Delete, references)
            self._deleted |= {each.object: time.monotonic() for each in receipts if each.result != "refused"}
            if references := tuple(each.object for each in receipts if each.result == "refused"):
                await asyncio.sleep(0.3)

    async def redo_deletes(self):
        """Deletes again, and for ever, each object whose deletion a restore has taken back."""
        while True:
            if undone := [reference for reference, at in self._deleted.items() if self.is_undone(at)]:
                await self.delete_objects(*undone)
            await asyncio.sleep(0.5)

    async def create_in(self, cluster, body):
        """Makes an object inside a cluster, past the hub."""
        while not await self.find_in(cluster, body):
            with contextlib.suppress(RemoteError):
                await self._arena.ports[cluster].create(kinds.BY_NAME[body["kind"]], body)

    async def delete_in(self, cluster, body):
        while found := await self.find_in(cluster, body):
            with contextlib.suppress(RemoteError):
                return await self._arena.ports[cluster].delete(kinds.BY_NAME[body["kind"]], found)
        return None

    async def find_in(self, cluster, body):
        """Returns the object of that name, unless it is gone or going."""
        kind, key = kinds.BY_NAME[body["kind"]], ("default", body["metadata"]["name"])
        while True:
            try:
                found = await self._arena.ports[cluster].get(kind, key)
                return None if found is None or found.metadata.deletion_timestamp else found
            except RemoteError:
                assert time.monotonic() < self.deadline + 60, f"cluster {cluster} does not come back"
                await asyncio.sleep(0.3)

    def is_undone(self, acknowledged):
        return any(snapshot <= acknowledged <= restored for snapshot, restored in self._arena.rollbacks)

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
        with contextlib.suppress(RemoteError):
            if pod := await port.get(kinds.POD, ("default", name)):
                await port.delete(kinds.POD, pod, force=force)
                return True
        return False

    async def _insist(self, call, request_type, objects):
        """Each try has a stamp of its own, as each run of the command does."""
        hub = self._arena.hub
        while True:
            try:
                return (await hub.bus.call(call, request_type(objects, await hub.stamp()))).receipts
            except Unavailable:
                assert time.monotonic() < self.deadline + 60, "the hub does not come back"
                await asyncio.sleep(0.3)
