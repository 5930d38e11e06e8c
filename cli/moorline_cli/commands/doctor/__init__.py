"""`moorline doctor`: its flags. `run` does the work."""

from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, DoctorPart, Output, flag


def doctor(
    kubeconfig: Annotated[
        Path | None, flag("kubeconfig", "The cluster, if not that of $KUBECONFIG or ~/.kube/config.")
    ] = None,
    nats: Annotated[str | None, flag("nats", f"The NATS server, if not {DEFAULT_NATS}.", metavar="URL")] = None,
    credentials: options.Credentials = None,
    only: Annotated[DoctorPart | None, flag("only", "Leave the other part alone.")] = None,
    output: options.Format = Output.TABLE,
) -> None:
    """Check a live installation, and say how to mend each fault. Exits 1 if a check fails."""
    from moorline_cli.commands.doctor.run import run

    raise typer.Exit(run(kubeconfig, nats, credentials, [only] if only else list(DoctorPart), output))
