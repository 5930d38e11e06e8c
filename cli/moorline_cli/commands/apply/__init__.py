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
    wait: Annotated[
        float, flag("wait", "Wait this long for workloads to be ready, and pods placed.", metavar="SECONDS", min=0)
    ] = 0,
    dry_run: Annotated[bool, flag("dry-run", "Only show what would change, and where it would run.")] = False,
    prune: Annotated[bool, flag("prune", "Delete what has the labels of -l and is not in the files.")] = False,
    skip_unknown: Annotated[bool, flag("skip-unknown", "Leave out the kinds that the fleet does not take.")] = False,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Submit workloads, pods, the objects that they need, and Subnets to the fleet."""
    from moorline_cli.commands.apply.run import Request, run

    request = Request(files, namespace, selector, wait, dry_run=dry_run, prune=prune, skip_unknown=skip_unknown)
    raise typer.Exit(run(Endpoint(nats, credentials), request, output))
