"""`moorline get`."""

import asyncio
import contextlib
from typing import Any

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.get.watch import watch
from moorline_cli.options import Output
from moorline_cli.queries import Identity, Query, listed
from moorline_cli.resource_names import LISTED, targets
from moorline_cli.terminal import CommandError, complain, say, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_model.k8s.meta import parse_selector


def run(nats: Endpoint, words: list[str], namespace: str | None, selector: str, output: Output) -> int:
    async def ask() -> list[dict[Identity, Any]]:
        async with HubClient.at(nats) as hub:
            return [await listed(hub, query) for query in queries]

    queries = _queries(words, namespace, selector)
    answers = list(zip(queries, asyncio.run(ask()), strict=True))
    if not printers.as_data(output, {query.plural: list(found.values()) for query, found in answers}):
        for turn, (query, found) in enumerate(answers):
            if turn:
                say()
            printers.TABLES[query.plural](list(found.values()), wide=output is Output.WIDE)
    missing = [
        f"{query.plural[:-1]}/{name}"
        for query, found in answers
        for home, name in query.names
        if not any(key[2] == name and (home or key[1]) in (key[1], key[1].partition("/")[2]) for key in found)
    ]
    for name in missing:
        complain(f"{name} not found")
    return 1 if missing else 0


def run_watch(
    nats: Endpoint, words: list[str], namespace: str | None, selector: str, output: Output, *, only_changes: bool
) -> None:
    query, *more = _queries(words, namespace, selector)
    if more:
        raise CommandError("-w watches one kind at a time", 2)
    with contextlib.suppress(BrokenPipeError):
        asyncio.run(watch(nats, query, output, only_changes=only_changes))


def _queries(words: list[str], namespace: str | None, selector: str) -> list[Query]:
    with usage():
        labels = parse_selector(selector)
    words = [",".join(LISTED)] if words == ["all"] else words
    return [Query(plural, names, namespace, labels) for plural, names in targets(words, LISTED).items()]
