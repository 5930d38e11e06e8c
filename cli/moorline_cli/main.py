"""The command line. Exit status: 0 done, 1 something was not placed or failed, 2 input that cannot be read."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options, services
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_cli.terminal import Failure, complain
from moorline_common.errors import Rejected, Unavailable
from moorline_manifests.files import InputError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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


@app.command()
def demo() -> None:
    """Start a simulated fleet, place some pods, show what happened, and stop."""
    from moorline_cli.commands import demo

    demo.run()


@app.command()
def up(
    files: options.OptionalFiles = None,
    kubeconfig: Annotated[
        list[str] | None, flag("kubeconfig", "Run an agent for this cluster. Repeatable.", metavar="[NAME=]FILE")
    ] = None,
    state_dir: Annotated[Path | None, flag("state-dir", "Keep state and logs here, across runs.")] = None,
    nats_port: Annotated[int, flag("nats-port", "On loopback; 0 picks a free one.", min=0, max=65535)] = 4222,
    schedulers: Annotated[int, flag("schedulers", "How many schedulers share the work.", min=1, max=16)] = 1,
    real_nodes_only: Annotated[
        bool, flag("real-nodes-only", "With --kubeconfig, do not simulate the nodes that have no kubelet.")
    ] = False,
    scaling: Annotated[bool, flag("scaling", "With --kubeconfig, scale the clusters' Cluster API groups.")] = False,
) -> None:
    """Run NATS and the services on this machine until stopped, for real clusters or the simulated ones in FILE."""
    from moorline_cli.commands import up

    up.run(
        files or [],
        kubeconfig or [],
        state_dir,
        nats_port,
        schedulers,
        simulate_nodes=not real_nodes_only,
        scaling=scaling,
    )


@app.command()
def plan(
    files: options.Files,
    output: options.Format = Output.TABLE,
    feasible: Annotated[bool, flag("feasible", "Also list every node that fits.")] = False,
    weights: options.Weights = None,
) -> None:
    """Place the files' unbound pods on the files' nodes, with nothing running."""
    from moorline_cli.commands import plan

    raise typer.Exit(plan.run(files, output, weights or [], feasible=feasible))


@app.command()
def apply(
    files: options.Files,
    wait: Annotated[float, flag("wait", "Wait this long for the pods to be placed.", metavar="SECONDS", min=0)] = 0,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """Submit pods, their claims and Subnets to the fleet."""
    from moorline_cli.commands import apply

    raise typer.Exit(apply.run(nats, files, wait, output))


@app.command()
def delete(
    what: Annotated[list[str] | None, typer.Argument(metavar="[KIND] NAME...", help="KIND is pod by default.")] = None,
    files: options.OptionalFiles = None,
    namespace: Annotated[str, flag("namespace", "Of the named objects.", "-n")] = "default",
    wait: Annotated[float, flag("wait", "Wait this long for everything to come back.", metavar="SECONDS", min=0)] = 60,
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """Delete pods, claims, templates, classes or Subnets, by name or by file."""
    from moorline_cli.commands import delete

    raise typer.Exit(delete.run(nats, what or [], files or [], namespace, wait))


@app.command()
def get(
    what: Annotated[str, typer.Argument(metavar="pods|clusters|subnets|groups")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    namespace: Annotated[str | None, flag("namespace", "Only this namespace's pods, not all.", "-n")] = None,
    all_namespaces: Annotated[bool, flag("all-namespaces", "All namespaces, whatever -n says.", "-A")] = False,
    selector: Annotated[str, flag("selector", "Only pods or clusters with these labels.", "-l")] = "",
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """List the fleet's pods, clusters, subnets or node groups."""
    from moorline_cli.commands import get

    raise typer.Exit(get.run(nats, what, names or [], None if all_namespaces else namespace, selector, output))


@app.command()
def convert(
    files: options.Files,
    output: Annotated[Output, flag("output", "yaml or json.", "-o")] = Output.YAML,
) -> None:
    """Print the files as plain objects for kubectl or Git, with Multus networks and other dialects translated."""
    from moorline_cli.commands import convert

    convert.run(files, output)


@app.command()
def who(
    address: Annotated[str | None, typer.Argument(help="An address, a range or a CIDR.")] = None,
    vlan: Annotated[int | None, flag("vlan", "A VLAN id.", min=1, max=4094)] = None,
    network: Annotated[str | None, flag("network", "Only in this address space.")] = None,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """Show which pod holds an address or a VLAN id. Exits 1 if none does."""
    from moorline_cli.commands import who

    raise typer.Exit(who.run(nats, address, vlan, network, output))


@app.command()
def audit(output: options.Format = Output.TABLE, nats: options.Nats = DEFAULT_NATS) -> None:
    """Compare grants, leases and what nodes hold. Exits 1 on a duplicate, an orphan or a silent cluster."""
    from moorline_cli.commands import audit

    raise typer.Exit(audit.run(nats, output))


@app.command()
def release(
    node: Annotated[str, flag("node", "A node that is dead, or runs none of its deleted pods.")],
    cluster: Annotated[str | None, flag("cluster", "Needed if several clusters have a node of that name.")] = None,
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """Free the leases of deleted pods on a node that cannot confirm it."""
    from moorline_cli.commands import release

    raise typer.Exit(release.node(nats, node, cluster))


@app.command()
def retire(
    cluster: Annotated[str, typer.Argument(help="A cluster that is gone for good.")],
    nats: options.Nats = DEFAULT_NATS,
) -> None:
    """Give up on a cluster: its addresses go to the others, and its pods are reported failed."""
    from moorline_cli.commands import release

    release.cluster(nats, cluster)


for _service in (services.scheduler, services.agent, services.ipam, services.node_driver):
    app.command()(_service)


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy is used for columns only, and its threads cost memory
    try:
        app(prog_name="moorline")
    except (InputError, Failure, Unavailable, Rejected) as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, InputError) else error.status if isinstance(error, Failure) else 1)
