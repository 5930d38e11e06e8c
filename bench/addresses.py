"""How fast addresses are leased: all four services as processes, on one simulated cluster.

python -m bench.addresses [RUNS]
"""

import asyncio
import contextlib
import io
import statistics
import sys
import tempfile
import time
from pathlib import Path

from moorline_cli.commands.plan import planned
from moorline_cli.terminal import say, table
from moorline_model.reports import PodReport
from tests.support import objects as o
from tests.support.fleet import Fleet
from tests.support.planning import addresses, read

HOSTS = [o.host(f"n{number}") for number in range(16)]
SMALL = o.subnet("net", "10.1.0.0/24")
HUGE = o.subnet("net", "fd00:1::/64", exclude=["fd00:1::/65"])
Objects = list[object]


def workload(subnet: dict[str, dict[str, str]], pods: int, interfaces: int) -> Objects:
    return [o.template("net", o.network(*[o.macvlan(subnet["spec"]["cidr"])] * interfaces)), o.pods(pods, "net")]


def check(reports: list[PodReport], expected: int) -> None:
    leased = [address for report in reports for address in addresses(report)]
    if not len(leased) == len(set(leased)) == expected:
        raise SystemExit(f"expected {expected} different addresses; got {len(leased)}, {len(set(leased))} different")


async def leased_in(subnet: dict[str, dict[str, str]], pods: int, interfaces: int) -> float:
    """Seconds from the first submission until the hub reports every pod as placed."""
    manifests, keys = read(workload(subnet, pods, interfaces)), [("default", f"p{n}") for n in range(pods)]
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        async with Fleet.running(Path(folder), HOSTS, subnet) as fleet:
            started = time.perf_counter()
            await fleet.hub.apply(manifests)
            entries = await fleet.hub.wait(keys, lambda entry: entry.report.node is not None, 120)
            seconds = time.perf_counter() - started
    check([entry.report for entry in entries], pods * interfaces)
    return seconds


def planned_in(subnet: dict[str, dict[str, str]], pods: int) -> float:
    manifests, started = read(HOSTS, subnet, workload(subnet, pods, 1)), time.perf_counter()
    reports = planned(manifests)
    seconds = time.perf_counter() - started
    check(reports, pods)
    return seconds


def main(runs: int) -> None:
    cases = {
        "128 pods, 16 interfaces each, leased": lambda: asyncio.run(leased_in(o.subnet("net", "10.1.0.0/20"), 128, 16)),
        "250 pods in a /24, leased": lambda: asyncio.run(leased_in(SMALL, 250, 1)),
        "250 pods in a /64 with half excluded, leased": lambda: asyncio.run(leased_in(HUGE, 250, 1)),
        "250 pods in a /24, engine alone": lambda: planned_in(SMALL, 250),
        "250 pods in a /64 with half excluded, engine alone": lambda: planned_in(HUGE, 250),
    }
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for run in range(runs):
        say(f"run {run + 1} of {runs}")
        for name, measure in cases.items():
            seconds[name].append(measure())
    rows = ((name, *(f"{pick(each):.2f}" for pick in (statistics.median, min, max))) for name, each in seconds.items())
    table(["SECONDS FOR", "MEDIAN", "MIN", "MAX"], rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 3)
