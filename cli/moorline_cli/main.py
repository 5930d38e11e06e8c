"""The command line. Exit status: 0 done, 1 something was not placed or failed, 2 input that cannot be read."""

import io
import os
import re
import sys
from typing import Annotated

import typer

from moorline_cli.commands import (
    agent,
    apply,
    audit,
    check,
    completion,
    convert,
    cordon,
    credentials,
    delete,
    demo,
    doctor,
    explain,
    get,
    ipam,
    node_driver,
    plan,
    release,
    retire,
    scheduler,
    ui,
    uninstall,
    up,
    who,
)
from moorline_cli.terminal import CommandError, complain
from moorline_common.errors import Rejected, SettingsError, Unavailable
from moorline_common.runtime.garbage import collect_rarely
from moorline_manifests.findings import InputError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)
_LEADING_FLAGS = ("-n", "--namespace", "--nats", "--credentials")
_ALIASES = {"--wait=false": "--wait=0", "--wait=true": "--wait=60", "--dry-run=server": "--dry-run"}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"moorline {version('moorline')}")
        raise typer.Exit


@app.callback()
def moorline(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Places pods, in one Kubernetes cluster or a fleet, only where their networks and devices can be had."""


_COMMANDS = (
    demo.demo,
    up.up,
    plan.plan,
    check.check,
    convert.convert,
    apply.apply,
    delete.delete,
    get.get,
    explain.explain,
    who.who,
    audit.audit,
    ui.ui,
    doctor.doctor,
    cordon.cordon,
    cordon.uncordon,
    cordon.drain,
    release.release,
    retire.retire,
    retire.readmit,
    credentials.credentials,
    uninstall.uninstall,
    completion.completion,
    scheduler.scheduler,
    agent.agent,
    ipam.ipam,
    node_driver.node_driver,
)
"""In the order of `--help`."""
for _command in _COMMANDS:
    app.command()(_command)


def as_kubectl_reads(arguments: list[str]) -> list[str]:
    """Rewrites the forms that kubectl also takes: `-o=json`, `--wait` alone, and `-n NAME` before the command."""
    words: list[str] = []
    for argument in arguments:
        words += argument.split("=", 1) if re.match(r"-[fnlo]=", argument) else [argument]
    for position, word in enumerate(words):
        if word == "--wait" and re.match(r"-[-a-z]|$", "".join(words[position + 1 : position + 2])):
            words[position] = "--wait=true"
    words = [_ALIASES.get(word, word) for word in words]
    command = 0
    while command < len(words) and words[command].partition("=")[0] in _LEADING_FLAGS:
        command += 1 if "=" in words[command] else 2
    return [*words[command : command + 1], *words[:command], *words[command + 1 :]]


def main() -> None:
    """Sets up the process, and runs the command line."""
    collect_rarely()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy is used for columns only, and its threads cost memory
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text may not fit the locale
    run()


def run() -> None:
    """Runs the command in `sys.argv`, and turns an expected error into one line on stderr. Ends in SystemExit."""
    try:
        app(as_kubectl_reads(sys.argv[1:]), prog_name="moorline")
    except (InputError, SettingsError, CommandError, Unavailable, Rejected) as error:
        complain(str(error))
        if isinstance(error, InputError | SettingsError):
            sys.exit(2)
        sys.exit(error.status if isinstance(error, CommandError) else 1)
