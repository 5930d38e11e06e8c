"""A seeded schedule of faults, and carrying it out."""

import asyncio
import random
import signal
from typing import NamedTuple


class Fault(NamedTuple):
    kind: str
    target: str
    pause: float
    """Seconds after the fault before it began."""
    seconds: float


def schedule(seed, count, processes, links):
    """Every process is hit before any is hit again. A few faults outlast a lease or a request's deadline."""
    dice, victims, faults = random.Random(seed), [], []
    for _ in range(count):
        if dice.random() < 0.6:
            victims = victims or dice.sample(sorted(processes), len(processes))
            kind, target = dice.choice(["kill", "kill", "stop", "pause"]), victims.pop()
        else:
            kind, target = dice.choice(["cut", "freeze", "delay"]), dice.choice(sorted(links))
        seconds = dice.uniform(13, 18) if dice.random() < 0.07 else dice.uniform(0.2, 4)
        faults.append(Fault(kind, target, dice.uniform(0.5, 3.5), seconds))
    return faults


async def inflict(arena, faults, tell):
    """Faults overlap, but those on one process or link take turns. It returns once all are over."""
    turns = {}

    async def one(fault):
        async with turns.setdefault((fault.kind in ("cut", "freeze", "delay"), fault.target), asyncio.Lock()):
            tell(f"{fault.kind} {fault.target} for {fault.seconds:.1f} s")
            await (_on_link if fault.kind in ("cut", "freeze", "delay") else _on_process)(arena, fault)

    async with asyncio.TaskGroup() as tasks:
        for fault in faults:
            await asyncio.sleep(fault.pause)
            tasks.create_task(one(fault))


async def _on_process(arena, fault):
    child = arena.processes[fault.target]
    child.process.send_signal({"kill": signal.SIGKILL, "stop": signal.SIGTERM, "pause": signal.SIGSTOP}[fault.kind])
    await asyncio.sleep(fault.seconds)
    if fault.kind == "pause":
        return child.process.send_signal(signal.SIGCONT)
    await asyncio.to_thread(child.process.wait, 60)
    return child.start()


async def _on_link(arena, fault):
    link = arena.links[fault.target]
    if fault.kind == "cut":
        link.cut()
    elif fault.kind == "freeze":
        link.flowing.clear()
    else:
        link.delay = fault.seconds / 5
    await asyncio.sleep(fault.seconds)
    link.heal()
