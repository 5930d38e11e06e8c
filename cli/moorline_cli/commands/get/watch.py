"""`get -w`. It lists again and again and prints the difference, so a restart in the fleet loses it nothing."""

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
    """Ends when nobody reads the output any more."""

    def row(report: Any) -> list[object]:
        reason = [report.reason] if hasattr(report, "reason") else []
        return [*columns.row(report), *reason]

    columns = printers.columns(query.plural, wide=output is Output.WIDE)
    table = GrowingTable(["EVENT", *columns.header, *["REASON"] * (query.plural in ("pods", "groups"))])
    before: _Reports | None = None
    async with contextlib.aclosing(_listings(nats, query)) as listings:
        async for now in listings:
            if before is None:
                before = now if only_changes else {}
            events = list(_changes(before, now))
            if output in (Output.JSON, Output.YAML):
                for event, _, report in events:
                    printers.as_event(output, {"type": event, "object": report})
            else:  # a change that no column shows would print the same row again
                table.add([event, *row(new)] for event, old, new in events if not old or row(old) != row(new))
            before = now


def _changes(before: _Reports, now: _Reports) -> Iterator[tuple[str, Any, Any]]:
    """Each with the report that it modifies, if any, and the one to show."""
    yield from (("DELETED", None, old) for key, old in before.items() if key not in now)
    for key, new in now.items():
        if new != (old := before.get(key)):
            yield "MODIFIED" if old else "ADDED", old, new


async def _listings(nats: Endpoint, query: Query) -> AsyncGenerator[_Reports, None]:
    """Yields listing after listing. Only the first may fail, and what a silent cluster last said stands."""
    last: _Reports | None = None
    shown: list[Notice] = []
    connected = True
    while has_reader():
        try:
            async with HubClient.at(nats) as hub:
                while has_reader():
                    notices: list[Notice] = []
                    now = await listed(hub, query, notices.append)
                    for notice in notices:
                        if notice not in shown:
                            complain(notice.text)
                    shown = notices
                    connected = True
                    silent = {notice.silent_cluster for notice in notices}
                    last = {key: report for key, report in (last or {}).items() if key[0] in silent} | now
                    yield last
                    await asyncio.sleep(_PAUSE_SECONDS + len(now) * _PAUSE_PER_REPORT)
        except Unavailable as error:
            if last is None:
                raise
            if connected:
                complain(f"{error}; still watching")
            shown = []
            connected = False
            await asyncio.sleep(_PAUSE_SECONDS)
