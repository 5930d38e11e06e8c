"""Words what is wrong with the fleet, for the notices at the top of every page. Pure."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from moorline_cli.commands.ui import summary
from moorline_cli.commands.ui.snapshot import Reading, Snapshot
from moorline_cli.wording import counted


class Notice(NamedTuple):
    headline: str
    detail: str
    path: tuple[str, ...] = ()
    """Of the page that tells more."""
    query: dict[str, str] = {}


def time_of_day(moment: float) -> str:
    """Formats a Unix time as the time of day in UTC."""
    return time.strftime("%H:%M:%S UTC", time.gmtime(moment))


def notices_of(snapshot: Snapshot) -> list[Notice]:
    """Returns the hub's notices, then the silent clusters, and then the faults inside clusters."""
    if not snapshot.connected:
        detail = f"The page keeps trying {snapshot.nats}; `moorline doctor` says why."
        return [Notice("NATS cannot be reached.", detail + _age_of(snapshot.clusters, "All that is shown"))]
    return [*_of_hub(snapshot), *_of_clusters(snapshot), *_of_faults(snapshot)]


def _of_hub(snapshot: Snapshot) -> Iterator[Notice]:
    if scheduler := _first_failed(snapshot.clusters, snapshot.pods, snapshot.hub_highlights):
        yield Notice("No answer from the scheduler:", f"{scheduler.trouble}.{_age_of(scheduler)}")
    if snapshot.subnets.trouble:
        yield Notice("No answer from the ipam service:", f"{snapshot.subnets.trouble}.{_age_of(snapshot.subnets)}")
    if awaited := sorted({name for subnet in snapshot.subnet_reports.values() for name in subnet.waiting_for}):
        yield Notice("No more addresses are granted.", f"The hub waits for a report from {', '.join(awaited)}.")


def _of_clusters(snapshot: Snapshot) -> Iterator[Notice]:
    for name, cluster in snapshot.cluster_reports.items():
        if agent := _first_failed(snapshot.overviews[name], snapshot.groups[name], snapshot.highlights[name]):
            how = "is silent" if cluster.state == "silent" else "does not answer"
            yield Notice(f"Cluster {name} {how}:", f"{agent.trouble}.{_age_of(agent)}", ("clusters", name))


def _of_faults(snapshot: Snapshot) -> Iterator[Notice]:
    if nodes := summary.faulty_nodes(snapshot).total:
        headline = f"The node driver does not work on {counted(nodes, 'node')}."
        yield Notice(headline, "No pod can get interfaces there.", ("nodes",), {"having": "faults"})
    if pods := summary.stuck_pods(snapshot).total:
        headline = f"The deletion of {counted(pods, 'pod')} is stuck."
        yield Notice(
            headline, "No other pod gets the addresses or VLAN ids until it ends.", ("pods",), {"state": "stuck"}
        )
    if objects := summary.stuck_objects(snapshot).total:
        headline = f"The deletion of {counted(objects, 'applied object')} is stuck."
        yield Notice(headline, "A cluster has yet to confirm it.", ("workloads",), {"state": "stuck"})


def _first_failed(*readings: Reading[Any]) -> Reading[Any] | None:
    return next((reading for reading in readings if reading.trouble), None)


def _age_of(reading: Reading[Any], what: str = "What is shown of it") -> str:
    return f" {what} is from {time_of_day(reading.taken)}." if reading.value else ""
