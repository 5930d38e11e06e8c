"""`moorline release`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_cli.terminal import CommandError
from moorline_common.bus.endpoint import Endpoint


def release(
    node: Annotated[str | None, flag("node", "A node that is dead, or runs none of its deleted pods.")] = None,
    address: Annotated[str | None, flag("address", "An address that is set aside, or a range or CIDR of them.")] = None,
    cluster: Annotated[str | None, flag("cluster", "Needed if several clusters have a node of that name.")] = None,
    force: Annotated[bool, flag("force", "Go on although the node has given a recent sign of life.")] = False,
    dry_run: options.DryRun = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Free the leases of deleted pods on a node that cannot confirm it, or addresses that are set aside."""
    from moorline_cli.commands.release import addresses, run

    if node is not None and address is None:
        raise typer.Exit(run.run(Endpoint(nats, credentials), node, cluster, force=force, dry_run=dry_run))
    if address is not None and node is None:
        raise typer.Exit(addresses.run(Endpoint(nats, credentials), address, cluster, dry_run=dry_run))
    raise CommandError("give one of --node and --address", 2)
