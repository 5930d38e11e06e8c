"""`moorline plan`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import Output, flag


def plan(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    output: options.Format = Output.TABLE,
    feasible: Annotated[bool, flag("feasible", "Also list every node that fits.")] = False,
    weights: options.Weights = None,
) -> None:
    """Place the files' unbound pods on the files' nodes, with nothing running."""
    from moorline_cli.commands.plan.run import run

    raise typer.Exit(run(files, namespace, output, weights or [], feasible=feasible))
