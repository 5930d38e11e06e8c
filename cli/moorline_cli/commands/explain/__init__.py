"""`moorline explain`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.bus.endpoint import Endpoint


def explain(
    words: Annotated[list[str], typer.Argument(metavar="[NAMESPACE/]POD")],
    namespace: Annotated[str, flag("namespace", "Of the pod.", "-n")] = "default",
    cluster: Annotated[
        str | None, flag("cluster", "For a pod that was made in a cluster, if several have one.")
    ] = None,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Say where a pod is, or why it waits and what to do. Exits 1 unless it is placed."""
    from moorline_cli.commands.explain.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), words, namespace, output, cluster))
