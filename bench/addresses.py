"""How fast addresses are leased: all four services as processes, on one simulated cluster."""

import contextlib
import io
import statistics
import tempfile
import time
from pathlib import Path

from bench.results import Figure, progress
from moorline_cli.commands.plan.run import planned
from moorline_model.api.reports import PodReport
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


async def measure(*, quick: bool) -> list[Figure]:
    runs, wide, many = (1, 4, 10) if quick else (3, 128, 250)
    rounds = []
    for run in range(1, runs + 1):
        progress(f"run {run} of {runs}")
        cases = (o.subnet("net", "10.1.0.0/20"), wide, 16), (SMALL, many, 1), (HUGE, many, 1)
        rounds.append([await leased_in(*case) for case in cases] + [planned_in(each, many) for each in (SMALL, HUGE)])
    crowd, small, huge, small_alone, huge_alone = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure(f"{wide} pods with 16 interfaces each, leased in", crowd, "s", "under", 5),
        Figure(
            f"{many} pods in half a /64, against a /24",
            huge / small,
            "times",
            "under",
            2,
            f"{huge:.2f} s and {small:.2f} s",
        ),
        Figure("the same in the engine alone", huge_alone / small_alone, "times", "under", 2),
    ]
