"""`moorline convert`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import Output, flag


def convert(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    output: Annotated[Output, flag("output", "yaml or json.", "-o")] = Output.YAML,
) -> None:
    """Print the files as plain objects for kubectl or Git, with Multus networks and other dialects translated."""
    from moorline_cli.commands.convert.run import run

    raise typer.Exit(run(files, namespace, output))
