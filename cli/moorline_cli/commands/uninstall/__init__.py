"""`moorline uninstall`: its flags. `run` does the work."""

from pathlib import Path
from typing import Annotated

from moorline_cli.options import flag
from moorline_cli.terminal import CommandError


def uninstall(
    kubeconfig: Annotated[Path | None, flag("kubeconfig", "The cluster to take Moorline out of.")] = None,
    in_cluster: Annotated[bool, flag("in-cluster", "Take it out of the cluster that this runs in.")] = False,
    dry_run: Annotated[bool, flag("dry-run", "Only list the pods that would be evicted.")] = False,
    timeout: Annotated[float, flag("timeout-seconds", "How long pods and nodes may take in all.", min=1)] = 240,
) -> None:
    """Evict the pods that have Moorline's networks, and remove all that its services have put in a cluster."""
    from moorline_cli.commands.uninstall.run import run

    if in_cluster == (kubeconfig is not None):
        raise CommandError("give --kubeconfig, or in a pod --in-cluster", 2)
    run(kubeconfig, dry_run=dry_run, timeout=timeout)
