"""`moorline release`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_common.bus.endpoint import Endpoint


def release(
    node: Annotated[str, flag("node", "A node that is dead, or runs none of its deleted pods.")],
    cluster: Annotated[str | None, flag("cluster", "Needed if several clusters have a node of that name.")] = None,
    force: Annotated[bool, flag("force", "Go on although the node has given a recent sign of life.")] = False,
    dry_run: options.DryRun = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Free the leases of deleted pods on a node that cannot confirm it."""
    from moorline_cli.commands.release.run import run

    raise typer.Exit(run(Endpoint(nats, credentials), node, cluster, force=force, dry_run=dry_run))
