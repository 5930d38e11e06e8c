"""The flags of the commands that only look at a running fleet. Each imports its work only when it runs."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Output, flag
from moorline_common.endpoint import Endpoint


class Part(StrEnum):
    CLUSTER = "cluster"
    BUS = "bus"


def explain(
    words: Annotated[list[str], typer.Argument(metavar="[NAMESPACE/]POD")],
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

    raise typer.Exit(explain.run(Endpoint(nats, credentials), words, namespace, output, cluster))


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


def audit(
    output: options.Format = Output.TABLE,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Compare grants, leases and what nodes hold. Exits 1 on a duplicate, an orphan or a silent cluster."""
    from moorline_cli.commands import audit

    raise typer.Exit(audit.run(Endpoint(nats, credentials), output))


def ui(
    listen: Annotated[
        str, flag("listen", "Where to serve it. It has no login.", metavar="HOST:PORT")
    ] = "127.0.0.1:9465",
    hosts: Annotated[
        list[str] | None, flag("allow-host", "A DNS name to answer to, besides localhost. Repeatable.", metavar="NAME")
    ] = None,
    address_file: options.AddressFile = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
) -> None:
    """Serve a read-only page that shows the fleet and updates itself."""
    from moorline_cli.commands import ui

    raise typer.Exit(ui.run(Endpoint(nats, credentials), listen, address_file, hosts or []))


def doctor(
    kubeconfig: Annotated[
        Path | None, flag("kubeconfig", "The cluster, if not that of $KUBECONFIG or ~/.kube/config.")
    ] = None,
    nats: Annotated[str | None, flag("nats", f"The NATS server, if not {DEFAULT_NATS}.", metavar="URL")] = None,
    credentials: options.Credentials = None,
    only: Annotated[Part | None, flag("only", "Leave the other part alone.")] = None,
    output: options.Format = Output.TABLE,
) -> None:
    """Check a live installation, and say how to mend each fault. Exits 1 if a check fails."""
    from moorline_cli.commands import doctor

    raise typer.Exit(doctor.run(kubeconfig, nats, credentials, [only] if only else list(Part), output))
