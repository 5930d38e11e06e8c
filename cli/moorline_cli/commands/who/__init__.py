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
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Show which pod holds an address or a VLAN id. Exits 1 if none does."""
    from moorline_cli.commands.who.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), address, vlan, network, output))
