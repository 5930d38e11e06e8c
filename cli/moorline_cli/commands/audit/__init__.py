"""`moorline audit`: its flags. `run` does the work."""

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output
from moorline_common.bus.endpoint import Endpoint


def audit(
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Compare grants, leases and what nodes hold. Exits 1 on a duplicate, an orphan or a silent cluster."""
    from moorline_cli.commands.audit.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), output))
