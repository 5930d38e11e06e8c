"""`moorline up`: its flags. `run` does the work."""

from pathlib import Path
from typing import Annotated

from moorline_cli import options
from moorline_cli.options import flag


def up(
    files: options.OptionalFiles = None,
    kubeconfig: Annotated[
        list[str] | None, flag("kubeconfig", "Run an agent for this cluster. Repeatable.", metavar="[NAME=]FILE")
    ] = None,
    state_dir: Annotated[Path | None, flag("state-dir", "Keep state and logs here, across runs.")] = None,
    nats_port: Annotated[int, flag("nats-port", "On loopback; 0 picks a free one.", min=0, max=65535)] = 4222,
    metrics_port: Annotated[
        int,
        flag(
            "metrics-port",
            "The first service's port for /metrics. Each further one takes the next; 0 picks free ones.",
            min=0,
            max=65535,
        ),
    ] = 0,
    schedulers: Annotated[int, flag("schedulers", "How many schedulers share the work.", min=1, max=16)] = 1,
    real_nodes_only: Annotated[
        bool, flag("real-nodes-only", "With --kubeconfig, do not simulate the nodes that have no kubelet.")
    ] = False,
    scaling: Annotated[bool, flag("scaling", "With --kubeconfig, scale the clusters' Cluster API groups.")] = False,
    no_webhooks: Annotated[bool, flag("no-webhooks", "With --kubeconfig, register no admission webhooks.")] = False,
    webhook_host: Annotated[
        str, flag("webhook-host", "This machine's address for the API server, if not that of its route there.")
    ] = "",
    failover: options.Failover = 300,
    log_level: options.Logging = options.LogLevel.INFO,
) -> None:
    """Run NATS and the services on this machine until stopped, for real clusters or the simulated ones in FILE."""
    from moorline_cli.commands.up.run import run

    run(
        files or [],
        kubeconfig or [],
        state_dir,
        nats_port,
        schedulers,
        metrics_port=metrics_port,
        simulate_nodes=not real_nodes_only,
        scaling=scaling,
        webhook_host=None if no_webhooks else webhook_host,
        log_level=log_level,
        failover_seconds=failover,
    )
