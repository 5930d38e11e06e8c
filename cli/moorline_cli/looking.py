"""The two commands that only look: `ui` and `doctor`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.endpoint import Endpoint


class Part(StrEnum):
    CLUSTER = "cluster"
    BUS = "bus"


def ui(
    listen: Annotated[
        str, flag("listen", "Where to serve it. It has no login.", metavar="HOST:PORT")
    ] = "127.0.0.1:9465",
    hosts: Annotated[
        list[str] | None, flag("allow-host", "A DNS name to answer to, besides localhost. Repeatable.", metavar="NAME")
    ] = None,
    address_file: options.AddressFile = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Serve a read-only page that shows the fleet and updates itself."""
    from moorline_cli.commands import ui

    raise typer.Exit(ui.run(Endpoint(nats, credentials), listen, address_file, hosts or []))


def doctor(
    kubeconfig: Annotated[
        Path | None, flag("kubeconfig", "The cluster, if not that of $KUBECONFIG or ~/.kube/config.")
    ] = None,
    nats: Annotated[str | None, flag("nats", f"The NATS server, if not {DEFAULT_NATS}.", metavar="URL")] = None,
    credentials: options.Credentials = None,
    only: Annotated[Part | None, flag("only", "Leave the other part alone.")] = None,
    output: options.Format = Output.TABLE,
) -> None:
    """Check a live installation, and say how to mend each fault. Exits 1 if a check fails."""
    from moorline_cli.commands import doctor

    raise typer.Exit(doctor.run(kubeconfig, nats, credentials, [only] if only else list(Part), output))
