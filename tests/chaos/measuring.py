"""How soon placement resumes after a death, and whether memory stays flat."""

import asyncio
import re
import statistics
import time
from pathlib import Path

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import names
from tests.chaos.trial import Trial
from tests.support import objects as o
from tests.support.planning import read

_MOST_GROWTH = 1.05


async def recovery(folder, real):
    """Eight pods for cluster `b`, on a subnet that is new, need a scheduler, ipam and that agent alike."""
    passed = True
    async with Trial.running(folder, 0, real) as trial:
        for number, (victim, limit) in enumerate([("scheduler-1", 10), ("ipam-1", 10), ("agent-b", 20)] * 3):
            child, cidr = trial.arena.processes[victim], f"10.9.{number}.0/24"
            child.process.kill()
            started = time.monotonic()
            child.process.wait()
            if victim == "agent-b":  # the others have a peer
                child.start()
            wanted = [o.subnet(f"new-{number}", cidr), o.template("new", o.network(o.vlan(400 + number, cidr, cidr)))]
            pods = o.pods(8, "new", prefix=f"r{number}-", namespace="default", annotations={names.CLUSTERS: "b"})
            await trial.arena.hub.apply(read(wanted))
            await trial.arena.hub.call(subjects.SUBMIT, m.Submit(tuple(pods)))
            trial.traffic.deadline = started + 60
            await asyncio.gather(*(trial.traffic.until_bound(pod["metadata"]["name"]) for pod in pods))
            seconds = time.monotonic() - started
            print(f"{victim} killed: 8 new pods are bound after {seconds:.1f} s; the limit is {limit}")
            passed &= seconds < limit
            if victim != "agent-b":
                child.start()
            await asyncio.sleep(5)
    return passed


def _megabytes(child):
    return int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.process.pid}/status").read_text())[1]) / 1000


async def churn(folder, minutes):
    """Caches fill during the first half. Flat means that the last quarter is within 5% of the third."""
    async with Trial.running(folder, 0) as trial:
        end, samples = time.monotonic() + 60 * minutes, {name: [] for name in trial.arena.stack.services}
        flowing = asyncio.create_task(trial.traffic.run(lambda _: time.monotonic() < end))
        while time.monotonic() < end:
            await asyncio.sleep(minutes * 60 / 80)
            for name, own in samples.items():
                own.append(_megabytes(trial.arena.processes[name]))
        await flowing
        print(f"{trial.traffic.accepted} pods in {minutes:g} minutes. Median MB in each quarter:")
        found = await trial.verdict()
    for name, own in samples.items():
        quarters = [statistics.median(own[len(own) * n // 4 : len(own) * (n + 1) // 4]) for n in range(4)]
        print(f"  {name:14}", *(f"{each:6.0f}" for each in quarters))
        found += [("growth", name)] * (quarters[3] > _MOST_GROWTH * quarters[2])
    for kind, text in found[:20]:
        print(f"  {kind}: {text}")
    return not found
