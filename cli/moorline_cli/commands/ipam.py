"""`moorline ipam`: reads the service's flags, and starts it."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_common.bus.endpoint import Endpoint


def ipam(
    kubeconfig: Annotated[Path | None, flag("kubeconfig", "Follow this cluster's Subnets and VlanPools.")] = None,
    in_cluster: Annotated[bool, flag("in-cluster", "Follow those of the cluster that this runs in.")] = False,
    history_days: Annotated[float, flag("history-days", "How long the history keeps a record.", min=0.001)] = 30,
    history_mib: Annotated[int, flag("history-mib", "The history's size. Its oldest records give way.", min=1)] = 256,
    replicas: options.Replicas = 1,
    restored: options.Restored = "",
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9463",
    address_file: options.AddressFile = None,
    log_level: options.Logging = options.LogLevel.INFO,
) -> None:
    """Service: keeps the Subnets, VlanPools and history, and grants addresses to clusters."""
    from moorline_common.process import ProcessConfig, run
    from moorline_ipam.main import IpamConfig, main

    process = ProcessConfig(
        nats=Endpoint(nats, credentials), listen=listen, log_level=log_level, address_file=address_file
    )
    follow = in_cluster or kubeconfig is not None
    config = IpamConfig(
        replicas=replicas,
        follow=follow,
        kubeconfig=kubeconfig,
        restore=restored,
        history_days=history_days,
        history_mib=history_mib,
    )
    raise typer.Exit(run("ipam", process, functools.partial(main, config=config)))
