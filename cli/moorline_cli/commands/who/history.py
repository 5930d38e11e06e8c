"""`moorline who --history` and `--at` show who has had an address or a VLAN id, and when."""

import asyncio
import contextlib
import datetime
import re
import time
from collections.abc import Mapping
from typing import Literal

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.options import Output
from moorline_cli.terminal import CommandError, complain, table
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import format_time
from moorline_model.codec import Report
from moorline_model.network.history import Holding

_AGO = re.compile(r"-?(\d{1,9})([smhd])(?: ago)?", re.ASCII)
_CLOCK_SKEW_SECONDS = 60
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class HoldingReport(Report, frozen=True):
    namespace: str
    pod: str
    owner: str
    cluster: str
    node: str
    interface: str
    parent: str
    vlan: int | None
    trunk: str
    network: str
    addresses: tuple[str, ...]
    mac: str
    leased: bool
    since: str
    until: str | None
    state: Literal["live", "ended", "unknown"]
    """It is unknown if no end is on record, and the cluster does not say that the holding goes on."""

    @property
    def end(self) -> str:
        return self.until or ("now" if self.state == "live" else "unknown")


def parse_time(text: str) -> float:
    """Reads a time in ISO 8601, which is local unless it says otherwise, or a time ago such as `90m`."""
    if ago := _AGO.fullmatch(text.strip()):
        return max(0, time.time() - int(ago[1]) * _SECONDS[ago[2]])
    try:
        moment = datetime.datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError):
        raise CommandError(f"{text!r} is not a time: write 2027-01-31T14:05:00Z, or 90m, 2h or 3d ago", 2) from None
    if moment > time.time() + _CLOCK_SKEW_SECONDS:
        raise CommandError(f"{text!r} is in the future: it is now {format_time(time.time())}", 2)
    return max(0, moment)


async def show(nats: Endpoint, query: m.FindHistory, output: Output) -> int:
    async with HubClient.at(nats) as hub:
        # The clusters go first, since a holding's end moves from them to the hub.
        names = await hub.cluster_names()
        recent = dict(zip(names, await asyncio.gather(*(_recent(hub, query, name) for name in names)), strict=True))
        stored = await hub.call(subjects.HISTORY, query)
    reports = merged(stored, recent)
    more = stored.more or len(reports) > query.limit or any(answer and answer.more for answer in recent.values())
    reports = reports[-query.limit :]
    silent = [name for name, answer in recent.items() if answer is None]
    if not printers.as_data(output, {"holdings": reports, "more": more, "silentClusters": silent}) and reports:
        header = ["SINCE", "UNTIL", "POD", "CLUSTER", "NODE", "INTERFACE", "VLAN", "ADDRESSES", "MAC", "OWNER"]
        table(header, map(_row, reports))
    if more:
        complain(f"these are the latest {len(reports)}: for earlier ones, give --at or a larger --limit")
    if silent:
        complain(f"no answer from {', '.join(silent)}, so what happened there lately may be missing")
    elif not reports and query.at is not None and query.at < stored.begins:
        complain(f"the history reaches back only to {format_time(stored.begins)}")
    elif not reports:
        complain("the history has no pod that held it" + (" then" if query.at is not None else ""))
    return 0 if reports else 1


async def _recent(hub: HubClient, query: m.FindHistory, cluster: str) -> m.History | None:
    with contextlib.suppress(Unavailable):
        return await hub.bus.call(subjects.RECENT_HISTORY, query, cluster)
    return None


def merged(stored: m.History, recent: dict[str, m.History | None]) -> list[HoldingReport]:
    """Returns each holding once, the earliest first."""

    def order(pair: tuple[Holding, HoldingReport]) -> tuple[float, float, str, str]:
        holding, report = pair
        return holding.since, holding.until or float("inf"), report.cluster, holding.id

    return [report for _, report in sorted(distinct(stored, recent), key=order)]


def distinct(stored: m.History, recent: Mapping[str, m.History | None]) -> list[tuple[Holding, HoldingReport]]:
    """Returns each holding once, with its report. A record of its end outranks any other."""
    holdings = {(cluster, one.id): one for cluster, listed in stored.holdings.items() for one in listed}
    live = set()
    for cluster, answer in recent.items():
        for holding in answer.holdings.get(cluster, ()) if answer else ():
            key = cluster, holding.id
            holdings[key] = max(holdings.get(key, holding), holding, key=lambda one: one.until)
            live.add(key)
    return [(holding, _report(key[0], holding, is_live=key in live)) for key, holding in holdings.items()]


def _report(cluster: str, holding: Holding, *, is_live: bool) -> HoldingReport:
    return HoldingReport(
        namespace=holding.namespace,
        pod=holding.pod,
        owner=holding.owner,
        cluster=cluster,
        node=holding.node,
        interface=holding.interface,
        parent=holding.parent,
        vlan=holding.vlan or None,
        trunk=holding.trunk,
        network=holding.network,
        addresses=holding.addresses,
        mac=holding.mac,
        leased=holding.is_leased,
        since=format_time(holding.since),
        until=format_time(holding.until) if holding.until else None,
        state="ended" if holding.until else "live" if is_live else "unknown",
    )


def _row(report: HoldingReport) -> tuple[object, ...]:
    where = f"{report.namespace}/{report.pod}", report.cluster, report.node
    link = printers.link_cells(report.interface, report.parent, report.vlan, report.trunk)
    owner = report.owner if report.leased else "unmanaged"
    return report.since, report.end, *where, *link, ",".join(report.addresses), report.mac, owner
