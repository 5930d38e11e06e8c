"""The flags of the commands that work on manifests and pods. Each imports its work only when it runs."""

from typing import Annotated

import typer

from moorline_cli import completing, options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.endpoint import Endpoint


def plan(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    output: options.Format = Output.TABLE,
    feasible: Annotated[bool, flag("feasible", "Also list every node that fits.")] = False,
    weights: options.Weights = None,
) -> None:
    """Place the files' unbound pods on the files' nodes, with nothing running."""
    from moorline_cli.commands import plan

    raise typer.Exit(plan.run(files, namespace, output, weights or [], feasible=feasible))


def check(
    files: options.Files, namespace: options.DefaultNamespace = None, output: options.Format = Output.TABLE
) -> None:
    """List every problem in the files, with nothing running. Exits 1 on an error, and 0 on warnings alone."""
    from moorline_cli.commands import check

    raise typer.Exit(check.run(files, namespace, output))


def convert(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    output: Annotated[Output, flag("output", "yaml or json.", "-o")] = Output.YAML,
) -> None:
    """Print the files as plain objects for kubectl or Git, with Multus networks and other dialects translated."""
    from moorline_cli.commands import convert

    convert.run(files, namespace, output)


def apply(
    files: options.Files,
    namespace: options.DefaultNamespace = None,
    selector: options.Selector = "",
    wait: Annotated[float, flag("wait", "Wait this long for the pods to be placed.", metavar="SECONDS", min=0)] = 0,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Submit pods, their claims and Subnets to the fleet."""
    from moorline_cli.commands import apply

    raise typer.Exit(apply.run(Endpoint(nats, credentials), files, namespace, selector, wait, output))


def delete(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KIND] NAME...", help="KIND is pod by default.", autocompletion=completing.deletable),
    ] = None,
    files: options.OptionalFiles = None,
    namespace: Annotated[str | None, options.namespace("Of the objects, if not `default`.")] = None,
    selector: options.Selector = "",
    everything: Annotated[bool, flag("all", "Every pod of the namespace, or every Subnet.")] = False,
    all_namespaces: Annotated[bool, flag("all-namespaces", "With -l or --all, look in all namespaces.", "-A")] = False,
    ignore_missing: Annotated[bool, flag("ignore-not-found", "A name that does not exist is no failure.")] = False,
    wait: Annotated[float, flag("wait", "Wait this long for everything to come back.", metavar="SECONDS", min=0)] = 60,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Delete pods, claims, templates, classes or Subnets, by name, label or file."""
    from moorline_cli.commands import delete

    choice = delete.Choice(words or [], files or [], namespace, selector, everything, all_namespaces)
    raise typer.Exit(delete.run(Endpoint(nats, credentials), choice, wait, output, ignore_missing=ignore_missing))


def get(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="KIND [NAME]...",
            help="pods, clusters, subnets, groups or all; or KIND/NAME.",
            autocompletion=completing.listable,
        ),
    ],
    namespace: Annotated[str | None, options.namespace("Only this namespace's pods or groups, not all.")] = None,
    all_namespaces: Annotated[bool, flag("all-namespaces", "All namespaces, whatever -n says.", "-A")] = False,
    selector: options.Selector = "",
    watch: Annotated[bool, flag("watch", "Then print each change, until stopped.", "-w")] = False,
    watch_only: Annotated[bool, flag("watch-only", "Print only the changes.")] = False,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """List the submitted pods, or the fleet's clusters, subnets or node groups."""
    from moorline_cli.commands import get

    where, namespace = Endpoint(nats, credentials), None if all_namespaces else namespace
    if watch or watch_only:
        return get.run_watch(where, words, namespace, selector, output, only_changes=watch_only)
    raise typer.Exit(get.run(where, words, namespace, selector, output))
