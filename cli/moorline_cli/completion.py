"""Completes a command's arguments in a shell."""

import contextlib

import typer

from moorline_cli.options import DEFAULT_NATS
from moorline_cli.resource_names import DELETED, LISTED, Spellings, plural_of

_TIMEOUT_SECONDS = 1.5


def listable(context: typer.Context, incomplete: str) -> list[str]:
    return _words(context, incomplete, LISTED)


def deletable(context: typer.Context, incomplete: str) -> list[str]:
    return _words(context, incomplete, DELETED)


def _words(context: typer.Context, incomplete: str, spellings: Spellings) -> list[str]:
    """Returns the completions: kinds for the first word, and then the fleet's names of that kind."""
    prefix, slash, _ = incomplete.rpartition("/")
    kind = prefix or next(iter(context.params.get("words") or context.args), "")
    if not kind:
        return [plural for plural in spellings if plural.startswith(incomplete)]
    plural = plural_of(kind, spellings)
    if not plural or plural not in LISTED:
        return []
    offered = (prefix + slash + name for name in _names(context, plural))
    return [word for word in offered if word.startswith(incomplete)]


def _names(context: typer.Context, plural: str) -> list[str]:
    """Returns the fleet's names of a kind, or none if it does not answer at once: a prompt must not hang or fail."""
    import asyncio

    from moorline_cli.client import HubClient
    from moorline_cli.queries import Query, listed
    from moorline_common.bus.endpoint import Endpoint
    from moorline_common.errors import Rejected, SettingsError, Unavailable
    from moorline_model.k8s.meta import LabelSelector

    async def ask() -> list[str]:
        flags = context.params
        query = Query(plural, (), flags.get("namespace"), LabelSelector())
        nats = Endpoint(flags.get("nats") or DEFAULT_NATS, flags.get("credentials"))
        async with asyncio.timeout(_TIMEOUT_SECONDS), HubClient.at(nats) as hub:
            return sorted({name for _, _, name in await listed(hub, query, lambda _: None)})

    with contextlib.suppress(TimeoutError, Rejected, SettingsError, Unavailable):
        return asyncio.run(ask())
    return []
