"""`moorline retire` and `moorline readmit`: their flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_common.bus.endpoint import Endpoint


def retire(
    cluster: Annotated[str, typer.Argument(help="A cluster that is gone for good.")],
    force: Annotated[bool, flag("force", "Go on although the cluster has given a recent sign of life.")] = False,
    dry_run: options.DryRun = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Give up on a cluster: its addresses go to the others, and its pods are reported failed."""
    from moorline_cli.commands.retire.run import run_retire

    run_retire(Endpoint(nats, credentials), cluster, force=force, dry_run=dry_run)


def readmit(
    cluster: Annotated[str, typer.Argument(help="A cluster that was retired.")],
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Let a retired cluster have pods and addresses again. Run `moorline audit` first."""
    from moorline_cli.commands.retire.run import run_readmit

    run_readmit(Endpoint(nats, credentials), cluster)
