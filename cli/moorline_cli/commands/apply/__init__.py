"""`moorline apply`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.bus.endpoint import Endpoint


def apply(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    selector: options.Selector = "",
    wait: Annotated[float, flag("wait", "Wait this long for the pods to be placed.", metavar="SECONDS", min=0)] = 0,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Submit pods, their claims and Subnets to the fleet."""
    from moorline_cli.commands.apply.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), files, namespace, selector, wait, output))
