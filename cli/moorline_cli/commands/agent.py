"""`moorline agent`: reads the service's flags, and starts it on a real or a simulated cluster."""

import functools
import re
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Sampling, flag
from moorline_cli.terminal import CommandError, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_model import names


def agent(
    cluster: options.Cluster = names.DEFAULT_CLUSTER,
    kubeconfig: Annotated[Path | None, flag("kubeconfig", "Not needed inside the cluster.")] = None,
    simulate: Annotated[bool, flag("simulate", "Hold a simulated cluster, filled from -f.")] = False,
    files: options.OptionalFiles = None,
    state_dir: Annotated[Path | None, flag("state-dir", "Where a simulated cluster outlives its agent.")] = None,
    labels: Annotated[
        list[str] | None, flag("label", "A label of the cluster. Repeatable.", metavar="KEY=VALUE")
    ] = None,
    namespace: Annotated[str, flag("agent-namespace", "Holds the agent's Lease and grants.")] = names.NAMESPACE,
    weights: options.Weights = None,
    sampling: options.Strategy = Sampling.RANDOM,
    node_share: Annotated[float, flag("node-share", "Percent of nodes to look at first.", min=0, max=100)] = 100,
    pipelines: Annotated[int, flag("pipelines", "Commits in flight at once.", min=1)] = 32,
    lease_seconds: Annotated[int, flag("lease-seconds", "How long a silent leader keeps the lead.", min=2)] = 12,
    scaling: Annotated[bool, flag("scaling", "Grow and shrink the cluster's Cluster API groups.")] = False,
    management: Annotated[
        Path | None, flag("management-kubeconfig", "The cluster that keeps the groups, if it is another.")
    ] = None,
    capi_cluster: Annotated[
        str, flag("capi-cluster", "This cluster's name in Cluster API.", metavar="[NAMESPACE/]NAME")
    ] = "",
    group_selector: Annotated[str, flag("group-selector", "Scale only the groups with these labels.")] = "",
    capi_group: Annotated[str, flag("capi-group", "Cluster API's API group.")] = "cluster.x-k8s.io",
    provision: Annotated[
        float, flag("provision-seconds", "How long a new node and its devices may take.", min=1)
    ] = 900,
    unneeded: Annotated[float, flag("unneeded-seconds", "How long an empty node stays.", min=0)] = 600,
    backoff: Annotated[float, flag("backoff-seconds", "How long a group rests after its first failure.", min=1)] = 300,
    webhook_listen: Annotated[
        str, flag("webhook-listen", "Serve the admission webhooks here, over HTTPS.", metavar="HOST:PORT")
    ] = "",
    register_webhooks: Annotated[
        bool, flag("register-webhooks", "Outside the cluster: serve the webhooks, and register them while leading.")
    ] = False,
    serve_host_local: Annotated[
        bool, flag("serve-host-local", "Lease the ranges of definitions with host-local, on nodes without Multus.")
    ] = False,
    whereabouts_namespace: Annotated[
        str, flag("whereabouts-namespace", "Where whereabouts keeps its IPPools. By default that is found out.")
    ] = "",
    further_kinds: Annotated[
        list[str] | None, flag("allow-kind", "Let the hub apply this kind here too. Repeatable.", metavar="KIND.GROUP")
    ] = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9462",
    address_file: options.AddressFile = None,
    log_level: options.Logging = options.LogLevel.INFO,
) -> None:
    """Service: allocates everything inside one cluster, and creates and binds its pods."""
    from moorline_agent.config import AgentConfig, AutoscalerConfig, WebhookConfig
    from moorline_agent.main import main
    from moorline_common.listening import parse_listen
    from moorline_common.process import ProcessConfig, run
    from moorline_model.k8s.meta import check_name, parse_selector
    from moorline_scheduling.plugins import parse_weights
    from moorline_scheduling.sampler import Strategy

    if (simulate and kubeconfig) or (not simulate and (files or state_dir)):
        raise CommandError("-f and --state-dir go with --simulate, and --kubeconfig does not", 2)
    if stray := [label for label in labels or () if "=" not in label]:
        raise CommandError(f"--label {stray[0]}: expected KEY=VALUE", 2)
    if stray := [kind for kind in further_kinds or () if not re.fullmatch(r"[A-Z][A-Za-z0-9]*(\.[a-z0-9.-]+)?", kind)]:
        raise CommandError(f"--allow-kind {stray[0]}: expected KIND.GROUP, as in Role.rbac.authorization.k8s.io", 2)
    if not scaling and (management or capi_cluster or group_selector):
        raise CommandError("--management-kubeconfig, --capi-cluster and --group-selector go with --scaling", 2)
    if simulate and (webhook_listen or register_webhooks):
        raise CommandError("a simulated cluster has no admission, so the webhook flags do not go with --simulate", 2)
    host, port = parse_listen("--webhook-listen", webhook_listen or ":0")
    if register_webhooks and host in ("0.0.0.0", "[::]"):
        raise CommandError(
            "with --register-webhooks, --webhook-listen needs an address that the API server can call", 2
        )
    webhooks = WebhookConfig(host.strip("[]"), port, register_webhooks)
    cluster_labels = dict(label.split("=", 1) for label in labels or ())
    if simulate:
        from moorline_simulator import agent as simulated

        contents = simulated.read_contents(files or [], cluster)
        cluster_labels = contents.labels | cluster_labels
        start = functools.partial(simulated.main, contents=contents, state_dir=state_dir)
    else:
        start = functools.partial(main, kubeconfig=kubeconfig)
    # A management cluster has other clusters' groups too, so there the name is never left open.
    capi_namespace, _, capi_name = (capi_cluster or (cluster if management else "")).rpartition("/")
    with usage():
        autoscaler = AutoscalerConfig(
            management=management,
            capi_cluster=(capi_namespace, capi_name),
            selector=parse_selector(group_selector),
            api_group=check_name(capi_group),
            provision_seconds=provision,
            unneeded_seconds=unneeded,
            backoff_seconds=backoff,
        )
        config = AgentConfig(
            cluster=check_name(cluster),
            labels=cluster_labels,
            namespace=namespace,
            weights=parse_weights(weights or ()),
            sampling=Strategy(sampling),
            node_share=node_share,
            pipelines=pipelines,
            lease_seconds=lease_seconds,
            scaling=autoscaler if scaling else None,
            webhooks=webhooks if webhook_listen or register_webhooks else None,
            simulated=simulate,
            serve_host_local=serve_host_local,
            further_kinds=tuple(further_kinds or ()),
            whereabouts_namespace=whereabouts_namespace and check_name(whereabouts_namespace, dots=False),
        )
    process = ProcessConfig(
        nats=Endpoint(nats, credentials), listen=listen, log_level=log_level, address_file=address_file
    )
    raise typer.Exit(run("agent", process, functools.partial(start, config=config)))
