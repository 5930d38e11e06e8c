"""The flags of the commands that start a fleet and look after it. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_cli.terminal import Failure
from moorline_common.endpoint import Endpoint

DryRun = Annotated[bool, flag("dry-run", "Only show what would be freed.")]


def demo() -> None:
    """Start a simulated fleet, place some pods, show what happened, and stop."""
    from moorline_cli.commands import demo

    demo.run()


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


def release(
    node: Annotated[str, flag("node", "A node that is dead, or runs none of its deleted pods.")],
    cluster: Annotated[str | None, flag("cluster", "Needed if several clusters have a node of that name.")] = None,
    force: Annotated[bool, flag("force", "Go on although the node has given a recent sign of life.")] = False,
    dry_run: DryRun = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Free the leases of deleted pods on a node that cannot confirm it."""
    from moorline_cli.commands import release

    raise typer.Exit(release.run(Endpoint(nats, credentials), node, cluster, force=force, dry_run=dry_run))


def retire(
    cluster: Annotated[str, typer.Argument(help="A cluster that is gone for good.")],
    force: Annotated[bool, flag("force", "Go on although the cluster has given a recent sign of life.")] = False,
    dry_run: DryRun = False,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Give up on a cluster: its addresses go to the others, and its pods are reported failed."""
    from moorline_cli.commands import retire

    retire.retire(Endpoint(nats, credentials), cluster, force=force, dry_run=dry_run)


def readmit(
    cluster: Annotated[str, typer.Argument(help="A cluster that was retired.")],
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Let a retired cluster have pods and addresses again. Run `moorline audit` first."""
    from moorline_cli.commands import retire

    retire.readmit(Endpoint(nats, credentials), cluster)


def credentials(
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
