"""`get -w` lists repeatedly and prints the differences, so it carries on across a restart in the fleet."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.options import Output
from moorline_cli.queries import Identity, Notice, Query, listed
from moorline_cli.terminal import GrowingTable, complain, has_reader
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable

_PAUSE_SECONDS = 0.25
_PAUSE_PER_REPORT = 1e-4
"""A long list is asked for less often, to spare the hub."""
_Reports = dict[Identity, Any]


async def watch(nats: Endpoint, query: Query, output: Output, *, only_changes: bool) -> None:
    """Prints each change until nobody reads the output any more."""
    columns = printers.columns(query.plural, wide=output is Output.WIDE)
    header = ["EVENT", *columns.header]
    if query.plural not in ("clusters", "subnets", "vlanpools"):
        header.append("REASON")
    table = GrowingTable(header)

    def row(report: Any) -> list[object]:
        reason = [report.reason] if hasattr(report, "reason") else []
        return [*columns.row(report), *reason]

    previous: _Reports | None = None
    async with contextlib.aclosing(_listings(nats, query)) as listings:
        async for current in listings:
            if previous is None:
                previous = current if only_changes else {}
            events = list(_changes(previous, current))
            if output in (Output.JSON, Output.YAML):
                for event, _, report in events:
                    printers.as_event(output, {"type": event, "object": report})
            else:  # a change that no column shows would print the same row again
                table.add([event, *row(new)] for event, old, new in events if not old or row(old) != row(new))
            previous = current


def _changes(previous: _Reports, current: _Reports) -> Iterator[tuple[str, Any, Any]]:
    """Yields each event's type, the report that it modifies (if any), and the report to show."""
    yield from (("DELETED", None, old) for key, old in previous.items() if key not in current)
    for key, new in current.items():
        old = previous.get(key)
        if new != old:
            yield "MODIFIED" if old else "ADDED", old, new


async def _listings(nats: Endpoint, query: Query) -> AsyncGenerator[_Reports, None]:
    """Yields listings for as long as the output has a reader. Only the first raises Unavailable; later ones retry.

    A cluster that does not answer keeps its last reports, so that they do not show as deleted.
    """
    last: _Reports | None = None
    shown: list[Notice] = []
    connected = True
    while has_reader():
        try:
            async with HubClient.at(nats) as hub:
                while has_reader():
                    notices: list[Notice] = []
                    current = await listed(hub, query, notices.append)
                    for notice in notices:
                        if notice not in shown:
                            complain(notice.text)
                    shown = notices
                    connected = True
                    silent = {notice.silent_cluster for notice in notices}
                    kept = {
                        key: report
                        for key, report in (last or {}).items()
                        if (key[0] or getattr(report, "cluster", "")) in silent - {None}
                    }
                    last = kept | current
                    yield last
                    await asyncio.sleep(_PAUSE_SECONDS + len(current) * _PAUSE_PER_REPORT)
        except Unavailable as error:
            if last is None:
                raise
            if connected:
                complain(f"{error}; still watching")
            shown = []
            connected = False
            await asyncio.sleep(_PAUSE_SECONDS)
