"""`moorline get`: its flags. `run` does the work."""

from typing import Annotated

import typer

from moorline_cli import completion, options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.bus.endpoint import Endpoint


def get(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="KIND [NAME]...",
            help="pods, an applied kind, clusters, subnets, vlanpools, groups or all; or KIND/NAME.",
            autocompletion=completion.listable,
        ),
    ],
    namespace: Annotated[str | None, options.namespace("Only this namespace's objects, not all.")] = None,
    all_namespaces: Annotated[bool, flag("all-namespaces", "All namespaces, whatever -n says.", "-A")] = False,
    selector: options.Selector = "",
    watch: Annotated[bool, flag("watch", "Then print each change, until stopped.", "-w")] = False,
    watch_only: Annotated[bool, flag("watch-only", "Print only the changes.")] = False,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """List what was applied and its pods, or the fleet's clusters, subnets, VLAN pools or node groups."""
    from moorline_cli.commands.get.run import run, run_watch

    endpoint = Endpoint(nats, credentials)
    if all_namespaces:
        namespace = None
    if watch or watch_only:
        return run_watch(endpoint, words, namespace, selector, output, only_changes=watch_only)
    raise typer.Exit(run(endpoint, words, namespace, selector, output))
