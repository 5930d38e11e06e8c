"""`moorline ui`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_common.bus.endpoint import Endpoint


def ui(
    listen: Annotated[
        str, flag("listen", "Where to serve it. It has no login.", metavar="HOST:PORT")
    ] = "127.0.0.1:9465",
    hosts: Annotated[
        list[str] | None, flag("allow-host", "A DNS name to answer to, besides localhost. Repeatable.", metavar="NAME")
    ] = None,
    address_file: options.AddressFile = None,
    log_level: options.Logging = options.LogLevel.INFO,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Serve a read-only page that shows and searches the fleet, and updates itself."""
    from moorline_cli.commands.ui.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), listen, address_file, hosts or [], log_level))
