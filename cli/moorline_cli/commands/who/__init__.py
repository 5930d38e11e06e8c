"""`moorline who`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.bus.endpoint import Endpoint


def who(
    address: Annotated[str | None, typer.Argument(help="An address, a range or a CIDR.")] = None,
    vlan: Annotated[int | None, flag("vlan", "A VLAN id.", min=1, max=4094)] = None,
    network: Annotated[str | None, flag("network", "Only in this address space.")] = None,
    history: Annotated[bool, flag("history", "List every holder that the history has.")] = False,
    at: Annotated[str | None, flag("at", "Who held it then: 2027-01-31T14:05Z, or 2h for ago.", metavar="TIME")] = None,
    limit: Annotated[int, flag("limit", "The most holders to list from the history.", min=1, max=100_000)] = 1000,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Show which pod holds an address or a VLAN id, or has held it. Exits 1 if none does."""
    from moorline_cli.commands.who.run import query_of, run, run_history

    endpoint, query = Endpoint(nats, credentials), query_of(address, vlan, network)
    if history or at is not None:
        raise typer.Exit(run_history(endpoint, query, at, limit, output))
    raise typer.Exit(run(endpoint, query, output))
