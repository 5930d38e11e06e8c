"""`moorline delete`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import completion, options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.bus.endpoint import Endpoint


def delete(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KIND] NAME...", help="KIND is pod by default.", autocompletion=completion.deletable),
    ] = None,
    files: options.OptionalFiles = None,
    namespace: Annotated[str | None, options.namespace("Of the objects, if not `default`.")] = None,
    selector: options.Selector = "",
    everything: Annotated[bool, flag("all", "Every object of the kind in the namespace, or every Subnet.")] = False,
    all_namespaces: Annotated[bool, flag("all-namespaces", "With -l or --all, look in all namespaces.", "-A")] = False,
    ignore_missing: Annotated[bool, flag("ignore-not-found", "A name that does not exist is no failure.")] = False,
    wait: Annotated[float, flag("wait", "Wait this long for everything to come back.", metavar="SECONDS", min=0)] = 60,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Delete workloads, pods, Subnets or other applied objects, by name, label or file."""
    from moorline_cli.commands.delete.run import Choice, run

    choice = Choice(
        words=words or [],
        files=files or [],
        namespace=namespace,
        selector=selector,
        everything=everything,
        all_namespaces=all_namespaces,
    )
    raise typer.Exit(run(Endpoint(nats, credentials), choice, wait, output, ignore_missing=ignore_missing))
