"""The words that a command's arguments complete to in a shell."""

import contextlib

import typer

from moorline_cli.options import DEFAULT_NATS
from moorline_cli.resource_names import DELETED, LISTED, Spellings, plural_of

_PATIENCE_SECONDS = 1.5


def listable(context: typer.Context, incomplete: str) -> list[str]:
    return _words(context, incomplete, LISTED)


def deletable(context: typer.Context, incomplete: str) -> list[str]:
    return _words(context, incomplete, DELETED)


def _words(context: typer.Context, incomplete: str, spellings: Spellings) -> list[str]:
    """A kind, and then the names that the fleet has of it."""
    prefix, slash, _ = incomplete.rpartition("/")
    first = prefix or next(iter(context.params.get("words") or context.args), "")
    if not first:
        return [plural for plural in spellings if plural.startswith(incomplete)]
    plural = plural_of(first, spellings)
    offered = (prefix + slash + name for name in (_names(context, plural) if plural and plural in LISTED else ()))
    return [word for word in offered if word.startswith(incomplete)]


def _names(context: typer.Context, plural: str) -> list[str]:
    """None if the fleet does not answer at once: a prompt must not hang or show an error."""
    import asyncio

    from moorline_cli.client import HubClient
    from moorline_cli.queries import Query, listed
    from moorline_common.bus.endpoint import Endpoint
    from moorline_common.errors import Rejected, SettingsError, Unavailable
    from moorline_model.k8s.meta import LabelSelector

    async def ask() -> list[str]:
        given = context.params
        query = Query(plural, (), given.get("namespace"), LabelSelector())
        nats = Endpoint(given.get("nats") or DEFAULT_NATS, given.get("credentials"))
        async with asyncio.timeout(_PATIENCE_SECONDS), HubClient.at(nats) as hub:
            return sorted({name for _, _, name in await listed(hub, query, lambda _: None)})

    with contextlib.suppress(TimeoutError, Rejected, SettingsError, Unavailable):
        return asyncio.run(ask())
    return []
