"""Shell completion: the script for each shell, and the words that a command's arguments complete to."""

import contextlib
import glob
import os
from enum import StrEnum
from typing import Annotated

import typer

from moorline_cli.naming import DELETED, LISTED, Spellings, plural_of

_PATIENCE_SECONDS = 1.5


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print a shell's completion script: `source <(moorline completion bash)`."""
    from typer._completion_shared import get_completion_script

    print(get_completion_script(prog_name="moorline", complete_var="_MOORLINE_COMPLETE", shell=shell))


def files(incomplete: str) -> list[str]:
    """bash and zsh fall back to their own file names, and fish does not."""
    if "fish" not in os.environ.get("_MOORLINE_COMPLETE", ""):
        return []
    return [path + "/" * os.path.isdir(path) for path in sorted(glob.glob(glob.escape(incomplete) + "*"))]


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

    from moorline_cli.hub import Hub
    from moorline_cli.listing import Query, listed
    from moorline_cli.options import DEFAULT_NATS
    from moorline_common.endpoint import Endpoint
    from moorline_common.errors import Rejected, SettingsError, Unavailable
    from moorline_model.meta import LabelSelector

    async def ask() -> list[str]:
        given = context.params
        query = Query(plural, (), given.get("namespace"), LabelSelector())
        nats = Endpoint(given.get("nats") or DEFAULT_NATS, given.get("credentials"))
        async with asyncio.timeout(_PATIENCE_SECONDS), Hub.at(nats) as hub:
            return sorted({name for _, _, name in await listed(hub, query, lambda _: None)})

    with contextlib.suppress(TimeoutError, Rejected, SettingsError, Unavailable):
        return asyncio.run(ask())
    return []
