"""How long a look-up in the history takes: NATS and the ipam service as processes, with a million records."""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.results import Figure, progress
from moorline_cli.local.stack import Stack
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Unavailable
from moorline_model.network.addresses import AddressSet, parse_block
from moorline_model.network.history import Holding

MONTH = 30 * 86400
BATCH = 50
"""Records in one message, which is what a cluster sends in a second at 25 pods a second."""


def holdings(count: int, start: float) -> Iterator[Holding]:
    """Pods on 4,000 addresses and 100 VLANs, so that each address has had one for every 4,000 records."""
    step = MONTH / count
    for number in range(count):
        slot = number % 4000
        yield Holding(
            namespace="cnf",
            pod=f"upf-{number}",
            pod_uid=f"{number:08x}-0000-4000-8000-000000000000",
            node=f"worker-{number % 500}",
            interface="net1",
            parent="eth1",
            vlan=100 + slot % 100,
            network="",
            addresses=(f"10.1.{slot // 250}.{slot % 250 + 1}/16",),
            mac=f"02:00:{number.to_bytes(4).hex(':')}",
            owner="",
            is_leased=True,
            since=round(start + number * step, 3),
            until=round(start + (number + 3999) * step - 1, 3),
        )


async def fill(bus: Bus, count: int, start: float) -> None:
    source = holdings(count, start)
    for _ in range(count // BATCH):
        await bus.call(subjects.ADD_HISTORY, m.AddHistory(tuple(next(source) for _ in range(BATCH))), "site")


async def timed(bus: Bus, query: m.FindHistory, expected: int) -> float:
    started = time.perf_counter()
    found = await bus.call(subjects.HISTORY, query)
    seconds = time.perf_counter() - started
    if (count := len(found.holdings.get("site", ()))) != expected:
        raise SystemExit(f"expected {expected} holdings for {query}; got {count}")
    return seconds


async def until_indexed(bus: Bus) -> None:
    while True:
        try:
            await bus.call(subjects.HISTORY, m.FindHistory(vlan=1))
            return
        except Unavailable:
            await asyncio.sleep(0.1)


async def measure(*, quick: bool) -> list[Figure]:
    count, start = 8000 if quick else 1_000_000, time.time() - MONTH
    dice = random.Random(0)
    with tempfile.TemporaryDirectory() as folder, Stack.inside(Path(folder)) as stack:
        await stack.start_nats(0)
        ipam = stack.start("ipam", "ipam")
        async with Bus.connected(stack.url) as bus:
            await until_indexed(bus)
            progress(f"storing {count:,} records")
            await fill(bus, count, start)
            ipam.process.kill()
            ipam.process.wait()
            restarted = time.perf_counter()
            ipam.start()
            await until_indexed(bus)
            indexed = time.perf_counter() - restarted
            rounds = []
            for slot in dice.sample(range(1000, 3000), 1 if quick else 10):
                address = AddressSet([parse_block(f"10.1.{slot // 250}.{slot % 250 + 1}")])
                moment = start + (count // 2 + 3500) * MONTH / count
                by_address = await timed(bus, m.FindHistory(addresses=address), count // 4000)
                at_a_time = await timed(bus, m.FindHistory(addresses=address, at=moment), 1)
                by_vlan = await timed(bus, m.FindHistory(vlan=100 + slot % 100), min(count // 100, 1000))
                rounds.append((by_address, at_a_time, by_vlan))
    names = "an address's holders", "an address's holder at one time", "a VLAN's latest 1,000 holders"
    figures = [
        Figure(f"{name} among {count:,} records", max(runs), "s", "under", 1, f"median {statistics.median(runs):.2f} s")
        for name, runs in zip(names, zip(*rounds, strict=True), strict=True)
    ]
    return [*figures, Figure("a new ipam process has indexed them in", indexed, "s")]
