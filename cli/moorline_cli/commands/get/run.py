"""`moorline get` lists pods, applied objects, clusters, subnets, VLAN pools or node groups, once or as they change."""

import asyncio
import contextlib
from typing import Any

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.commands.get.watch import watch
from moorline_cli.options import Output
from moorline_cli.queries import Identity, Query, applied_objects, listed
from moorline_cli.resource_names import LISTED, WORKLOADS, Name, targets
from moorline_cli.terminal import CommandError, complain, say, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_model.k8s.meta import parse_selector

_ALL = ",".join([*WORKLOADS, "pods", "subnets", "clusters", "groups"])


def run(nats: Endpoint, words: list[str], namespace: str | None, selector: str, output: Output) -> int:
    queries = _queries(words, namespace, selector)
    listings = asyncio.run(_list_all(nats, queries, as_manifests=output in (Output.JSON, Output.YAML)))
    reports = {query.plural: list(listing.values()) for query, listing in listings}
    if words == ["all"]:
        reports = {plural: found for plural, found in reports.items() if found or plural not in WORKLOADS}
    is_by_name = any(query.names for query in queries)
    if not printers.as_data(output, _document(queries, reports)):
        for index, plural in enumerate(reports):
            if index:
                say()
            if plural in printers.TABLES:
                printers.TABLES[plural](reports[plural], wide=output is Output.WIDE)
            else:
                printers.applied(reports[plural], plural, with_kind=len(reports) > 1)
        if not any(reports.values()) and reports.keys() <= {"pods", *WORKLOADS} and not is_by_name:
            complain("`get` lists what was applied to the hub. For what was made in a cluster, use kubectl or the page")
    missing = [
        f"{LISTED.get(query.plural, [query.plural])[0]}/{wanted.name}"
        for query, listing in listings
        for wanted in query.names
        if not any(_matches(wanted, identity) for identity in listing)
    ]
    for name in missing:
        complain(f"{name} not found")
    return 1 if missing else 0


async def _list_all(
    nats: Endpoint, queries: list[Query], *, as_manifests: bool
) -> list[tuple[Query, dict[Identity, Any]]]:
    async def found(query: Query) -> dict[Identity, Any]:
        if query.plural in printers.TABLES or not as_manifests:
            return await listed(hub, query)
        entries = await applied_objects(hub, query, with_manifests=True)
        return {identity: (entry.manifest or {}) | {"status": entry.report} for identity, entry in entries.items()}

    async with HubClient.at(nats) as hub:
        return [(query, await found(query)) for query in queries]


def _document(queries: list[Query], reports: dict[str, list[Any]]) -> dict[str, Any]:
    """Applied objects are printed as kubectl prints them, so that the output can be applied again."""
    if not printers.TABLES.keys().isdisjoint(reports):
        return reports
    items = [manifest for manifests in reports.values() for manifest in manifests]
    is_one = len(items) == 1 and [len(query.names) for query in queries] == [1]
    return dict(items[0]) if is_one else {"apiVersion": "v1", "kind": "List", "items": items}


def _matches(wanted: Name, identity: Identity) -> bool:
    """Returns whether a listed object has the name. A group's namespace matches with or without its kind in front."""
    _, namespace, name = identity
    return name == wanted.name and (
        not wanted.namespace or wanted.namespace in (namespace, namespace.partition("/")[2])
    )


def run_watch(
    nats: Endpoint, words: list[str], namespace: str | None, selector: str, output: Output, *, only_changes: bool
) -> None:
    query, *others = _queries(words, namespace, selector)
    if others:
        raise CommandError("-w watches one kind at a time", 2)
    with contextlib.suppress(BrokenPipeError):
        asyncio.run(watch(nats, query, output, only_changes=only_changes))


def _queries(words: list[str], namespace: str | None, selector: str) -> list[Query]:
    with usage():
        labels = parse_selector(selector)
    words = [_ALL] if words == ["all"] else words
    return [Query(plural, names, namespace, labels) for plural, names in targets(words, LISTED).items()]
