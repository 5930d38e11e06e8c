"""How soon placement resumes after a death, and whether memory stays flat."""

import asyncio
import contextlib
import os
import re
import statistics
import time
from pathlib import Path

from moorline_common.errors import Unavailable
from moorline_common.kv import tombstones
from moorline_common.kv.store import KvStore
from moorline_model import names
from moorline_scheduler.store.lifecycle import Stored
from moorline_scheduler.store.workloads import BUCKET
from tests.chaos.arena import ROOM
from tests.chaos.trial import Trial
from tests.support import objects as o
from tests.support.planning import read

_LIMITS = {"scheduler-1": 10, "ipam-1": 10, "agent-a": 20}
_REST_SECONDS = 8
_MOST_GROWTH = 1.01
_PURGE_SECONDS = 60
"""How long after it is due a mark may still be there."""


async def recovery(folder, real):
    """From a kill until eight pods are bound in `a` on a new subnet, which takes every service but the drivers."""
    passed = True
    async with Trial.running(folder, 0, real) as trial:
        for number, victim in enumerate([*_LIMITS] * 3 + ["nats-1", "nats-2", "nats-3"]):
            child, cidr = trial.arena.processes[victim], f"10.9.{number}.0/24"
            child.process.kill()
            started = time.monotonic()
            child.process.wait()
            if victim == "agent-a":  # the others have a peer
                child.start()
            wanted = [o.subnet(f"new-{number}", cidr), o.template("new", o.network(o.vlan(400 + number, cidr, cidr)))]
            pods = o.pods(8, "new", prefix=f"r{number}-", annotations={names.CLUSTERS: "a"})
            trial.traffic.deadline = started + 60
            await _apply(trial, read(wanted, pods))
            await asyncio.gather(*(trial.traffic.until_bound(pod["metadata"]["name"]) for pod in pods))
            seconds, limit = time.monotonic() - started, _LIMITS.get(victim, 60)
            print(f"{victim} killed: 8 new pods are bound after {seconds:.1f} s; the limit is {limit}")
            passed &= seconds < limit
            if victim != "agent-a":
                child.start()
            await asyncio.sleep(_REST_SECONDS)
    return passed


async def _apply(trial, manifests):
    """A request that the victim took with it is sent again, as a user would."""
    while time.monotonic() < trial.traffic.deadline:
        with contextlib.suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(2):
                return await trial.arena.hub.apply(manifests)
        await asyncio.sleep(0.1)
    return None


def _megabytes(child):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.process.pid}/status").read_text())[1]) / 1000


async def churn(folder, minutes):
    """Caches fill during the first half. Flat means that the last quarter is within 1% of the third."""
    os.environ |= {"MOORLINE_KEEP_SECONDS": "30", "MOORLINE_HISTORY_MIB": "1"}
    async with Trial.running(folder, 0) as trial:
        traffic, store = trial.traffic, await KvStore.open(trial.arena.hub.bus, BUCKET, Stored, 3)
        end, samples = time.monotonic() + 60 * minutes, {name: [] for name in trial.arena.processes}
        traffic.deletes_evicted, finished_long_ago = False, 0
        flowing = asyncio.create_task(traffic.run(lambda _: time.monotonic() < end))
        while time.monotonic() < end:
            if time.monotonic() < end - tombstones.KEEP_SECONDS - _PURGE_SECONDS:
                finished_long_ago = traffic.finished
            await asyncio.sleep(minutes * 60 / 160)
            for name, own in samples.items():
                own.append(_megabytes(trial.arena.processes[name]))
        await flowing
        keys, recent = len(await store.keys()), traffic.finished - finished_long_ago
        print(f"{traffic.accepted} pods in {minutes:g} minutes. The bucket has {keys} keys; {recent} pods are recent.")
        if not finished_long_ago:
            print("No mark has fallen due in so short a run, so it says nothing about purging.")
        found = await trial.verdict() + [("growth", "the bucket")] * (keys > recent + ROOM)
    print("Median MB in each quarter:")
    for name, own in samples.items():
        quarters = [statistics.median(own[len(own) * n // 4 : len(own) * (n + 1) // 4]) for n in range(4)]
        print(f"  {name:14}", *(f"{each:6.1f}" for each in quarters))
        found += [("growth", name)] * (name in trial.arena.stack.services and quarters[3] > _MOST_GROWTH * quarters[2])
    for kind, text in found[:20]:
        print(f"  {kind}: {text}")
    return not found
