"""`moorline completion` prints a shell's completion script."""

from enum import StrEnum
from typing import Annotated

import typer


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print a shell's completion script: `source <(moorline completion bash)`."""
    from typer._completion_shared import get_completion_script

    print(get_completion_script(prog_name="moorline", complete_var="_MOORLINE_COMPLETE", shell=shell))
