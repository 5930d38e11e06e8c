"""`moorline scheduler`: reads the service's flags, and starts it."""

import functools
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Sampling, flag
from moorline_common.bus.endpoint import Endpoint


def scheduler(
    sampling: options.Strategy = Sampling.RANDOM,
    cluster_share: Annotated[float, flag("cluster-share", "Percent of clusters to ask first.", min=0, max=100)] = 100,
    keep: Annotated[float, flag("keep-seconds", "How long a pod that has ended stays listed.", min=1)] = 86400,
    max_pods: Annotated[int, flag("max-pods", "Refuse new pods while the hub holds this many.", min=1)] = 500_000,
    failover: options.Failover = 300,
    reschedule: Annotated[
        float, flag("reschedule-seconds", "How long replicas stay unschedulable before they move.", min=0)
    ] = 20,
    replicas: options.Replicas = 1,
    restored: options.Restored = "",
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9461",
    address_file: options.AddressFile = None,
    log_level: options.Logging = options.LogLevel.INFO,
) -> None:
    """Service: decides which cluster and node each submitted pod goes to."""
    from moorline_common.process import ProcessConfig, run
    from moorline_scheduler.main import SchedulerConfig, main
    from moorline_scheduling.sampler import Strategy

    process = ProcessConfig(
        nats=Endpoint(nats, credentials), listen=listen, log_level=log_level, address_file=address_file
    )
    config = SchedulerConfig(
        sampling=Strategy(sampling),
        cluster_share=cluster_share,
        replicas=replicas,
        keep_seconds=keep,
        most_pods=max_pods,
        restore=restored,
        failover_seconds=failover,
        reschedule_seconds=reschedule,
    )
    raise typer.Exit(run("scheduler", process, functools.partial(main, config=config)))
