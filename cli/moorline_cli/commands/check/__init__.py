"""`moorline check`: its flags. `run` does the work."""

import typer

from moorline_cli import options
from moorline_cli.options import Output


def check(
    files: options.Files, namespace: options.DefaultNamespace = None, output: options.Format = Output.TABLE
) -> None:
    """List every problem in the files, with nothing running. Exits 1 on an error, and 0 on warnings alone."""
    from moorline_cli.commands.check.run import run

    raise typer.Exit(run(files, namespace, output))
