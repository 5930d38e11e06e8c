"""A seeded schedule of faults, and carrying it out."""

import asyncio
import contextlib
import random
import shutil
import signal
import time
from collections import defaultdict
from typing import NamedTuple

from moorline_cli.local.processes import stop


class Fault(NamedTuple):
    kind: str
    target: str
    pause: float
    """Seconds after the fault before it began."""
    seconds: float


_HUB = ("nats-1", "nats-2", "nats-3")
_LATE_SECONDS = 8


def schedule(seed, count, processes, links, restores):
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
    agents = sorted(name for name in links if name.startswith("agent-"))
    for _ in range(restores):
        restore = Fault("restore", dice.choice(agents), dice.uniform(0.5, 3.5), dice.uniform(10, 16))
        faults.insert(dice.randrange(len(faults) * 3 // 4 + 1), restore)
    return faults


async def inflict(arena, faults, tell):
    """Faults overlap, but those on one process or link take turns. It returns once all are over."""
    process_turns, link_turns = defaultdict(asyncio.Lock), defaultdict(asyncio.Lock)

    async def one(fault):
        if fault.kind == "restore":
            turns, strike = [*(process_turns[name] for name in _HUB), link_turns[fault.target]], _restore
        elif fault.kind in ("cut", "freeze", "delay"):
            turns, strike = [link_turns[fault.target]], _on_link
        else:
            turns, strike = [process_turns[fault.target]], _on_process
        async with contextlib.AsyncExitStack() as held:
            for turn in turns:
                await held.enter_async_context(turn)
            tell(f"{fault.kind} {fault.target} for {fault.seconds:.1f} s")
            await strike(arena, fault)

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


async def _restore(arena, fault):
    """Copies the hub's files, lets it run on, and puts the copy back. The target hears of that late."""
    servers, folder = [arena.processes[name] for name in _HUB], arena.stack.folder
    snapshot = time.monotonic()
    await asyncio.to_thread(stop, servers)
    for server in servers:
        await asyncio.to_thread(shutil.copytree, folder / server.name, folder / f"{server.name}.snapshot")
    for server in servers:
        server.start()
    await asyncio.sleep(fault.seconds)
    arena.links[fault.target].cut()
    await asyncio.to_thread(stop, servers)
    for server in servers:
        await asyncio.to_thread(shutil.rmtree, folder / server.name)
        (folder / f"{server.name}.snapshot").rename(folder / server.name)
    await asyncio.sleep(0.5)  # for the last acknowledgements to reach the traffic
    arena.rollbacks.append((snapshot, time.monotonic()))
    for server in servers:
        server.start()
    await asyncio.sleep(_LATE_SECONDS)
    arena.links[fault.target].heal()
