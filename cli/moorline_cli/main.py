"""The command line. Exit status: 0 done, 1 something was not placed or failed, 2 input that cannot be read."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import looking, options, services
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_cli.terminal import Failure, complain
from moorline_common.collecting import collect_rarely
from moorline_common.endpoint import Endpoint
from moorline_common.errors import Rejected, SettingsError, Unavailable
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
    credentials: options.Credentials = None,
) -> None:
    """Submit pods, their claims and Subnets to the fleet."""
    from moorline_cli.commands import apply

    raise typer.Exit(apply.run(Endpoint(nats, credentials), files, wait, output))


@app.command()
def delete(
    what: Annotated[list[str] | None, typer.Argument(metavar="[KIND] NAME...", help="KIND is pod by default.")] = None,
    files: options.OptionalFiles = None,
    namespace: Annotated[str, flag("namespace", "Of the named objects.", "-n")] = "default",
    wait: Annotated[float, flag("wait", "Wait this long for everything to come back.", metavar="SECONDS", min=0)] = 60,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Delete pods, claims, templates, classes or Subnets, by name or by file."""
    from moorline_cli.commands import delete

    raise typer.Exit(delete.run(Endpoint(nats, credentials), what or [], files or [], namespace, wait))


@app.command()
def get(
    what: Annotated[str, typer.Argument(metavar="pods|clusters|subnets|groups")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...")] = None,
    namespace: Annotated[str | None, flag("namespace", "Only this namespace's pods, not all.", "-n")] = None,
    all_namespaces: Annotated[bool, flag("all-namespaces", "All namespaces, whatever -n says.", "-A")] = False,
    selector: Annotated[str, flag("selector", "Only pods or clusters with these labels.", "-l")] = "",
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """List the fleet's pods, clusters, subnets or node groups."""
    from moorline_cli.commands import get

    raise typer.Exit(
        get.run(Endpoint(nats, credentials), what, names or [], None if all_namespaces else namespace, selector, output)
    )


@app.command()
def explain(
    pod: Annotated[str, typer.Argument(metavar="[NAMESPACE/]POD")],
    namespace: Annotated[str, flag("namespace", "Of the pod.", "-n")] = "default",
    cluster: Annotated[
        str | None, flag("cluster", "For a pod that was made in a cluster, if several have one.")
    ] = None,
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Say where a pod is, or why it waits and what to do. Exits 1 unless it is placed."""
    from moorline_cli.commands import explain

    raise typer.Exit(explain.run(Endpoint(nats, credentials), pod, namespace, output, cluster))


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
    credentials: options.Credentials = None,
) -> None:
    """Show which pod holds an address or a VLAN id. Exits 1 if none does."""
    from moorline_cli.commands import who

    raise typer.Exit(who.run(Endpoint(nats, credentials), address, vlan, network, output))


@app.command()
def audit(
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Compare grants, leases and what nodes hold. Exits 1 on a duplicate, an orphan or a silent cluster."""
    from moorline_cli.commands import audit

    raise typer.Exit(audit.run(Endpoint(nats, credentials), output))


@app.command()
def release(
    node: Annotated[str, flag("node", "A node that is dead, or runs none of its deleted pods.")],
    cluster: Annotated[str | None, flag("cluster", "Needed if several clusters have a node of that name.")] = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Free the leases of deleted pods on a node that cannot confirm it."""
    from moorline_cli.commands import release

    raise typer.Exit(release.node(Endpoint(nats, credentials), node, cluster))


@app.command()
def retire(
    cluster: Annotated[str, typer.Argument(help="A cluster that is gone for good.")],
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Give up on a cluster: its addresses go to the others, and its pods are reported failed."""
    from moorline_cli.commands import release

    release.cluster(Endpoint(nats, credentials), cluster)


@app.command("credentials")
def make_credentials(
    folder: Annotated[Path | None, flag("folder", "Holds the fleet's authorities and all that they signed.")] = None,
    hub: Annotated[
        list[str] | None, flag("hub", "A name or address of the hub; sites dial the first. Repeatable.", metavar="HOST")
    ] = None,
    leaf_port: Annotated[int | None, flag("leaf-port", "Where sites dial, if not 7422.", min=1, max=65535)] = None,
    clusters: Annotated[list[str] | None, flag("cluster", "Add a site. Repeatable.", metavar="NAME")] = None,
    operators: Annotated[list[str] | None, flag("operator", "Add one who may do all.", metavar="NAME")] = None,
    submitters: Annotated[
        list[str] | None, flag("submitter", "Add one who may apply and delete.", metavar="NAME")
    ] = None,
    viewers: Annotated[list[str] | None, flag("viewer", "Add one who may only look.", metavar="NAME")] = None,
    revoke: Annotated[list[str] | None, flag("revoke", "Remove a member. Repeatable.", metavar="ROLE/NAME")] = None,
    days: Annotated[int, flag("days", "How long a new certificate lasts.", min=1, max=3650)] = 730,
    in_cluster: Annotated[bool, flag("in-cluster", "Keep all in this cluster's Secrets, not in a folder.")] = False,
) -> None:
    """Make, renew or revoke the credentials of a closed bus. Run it again to add a member."""
    from moorline_cli.commands import credentials

    if in_cluster == (folder is not None):
        raise Failure("give --folder, or in a pod --in-cluster", 2)
    added = {"cluster": clusters, "operator": operators, "submitter": submitters, "viewer": viewers}
    credentials.run(
        folder, {role: names or [] for role, names in added.items()}, revoke or [], hub or [], leaf_port, days
    )


for _service in (services.scheduler, services.agent, services.ipam, services.node_driver):
    app.command()(_service)
app.command()(looking.ui)
app.command()(looking.doctor)


def main() -> None:
    collect_rarely()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy is used for columns only, and its threads cost memory
    try:
        app(prog_name="moorline")
    except (InputError, SettingsError, Failure, Unavailable, Rejected) as error:
        complain(str(error))
        unreadable = isinstance(error, InputError | SettingsError)
        sys.exit(2 if unreadable else error.status if isinstance(error, Failure) else 1)
