"""`moorline cordon`, `uncordon` and `drain`: their flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_common.bus.endpoint import Endpoint

_Cluster = Annotated[str, typer.Argument(help="A cluster of the fleet.")]


def cordon(cluster: _Cluster, nats: options.Nats = DEFAULT_NATS, credentials: options.Credentials = None) -> None:
    """Give a cluster no new workloads, replicas or pods. What it runs stays."""
    from moorline_cli.commands.cordon.run import run_cordon

    run_cordon(Endpoint(nats, credentials), cluster, "cordoned")


def uncordon(cluster: _Cluster, nats: options.Nats = DEFAULT_NATS, credentials: options.Credentials = None) -> None:
    """End a cordon or a drain. Nothing moves back by itself."""
    from moorline_cli.commands.cordon.run import run_cordon

    run_cordon(Endpoint(nats, credentials), cluster, "uncordoned")


def drain(
    cluster: _Cluster,
    wait: Annotated[float, flag("wait", "Wait this long for the workloads to leave.", metavar="SECONDS", min=0)] = 300,
    dry_run: Annotated[bool, flag("dry-run", "Only show what the cluster runs.")] = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Cordon a cluster, and move its workloads to others. StatefulSets move too, and their volumes stay behind."""
    from moorline_cli.commands.cordon.run import run_drain

    raise typer.Exit(run_drain(Endpoint(nats, credentials), cluster, wait, dry_run=dry_run))
