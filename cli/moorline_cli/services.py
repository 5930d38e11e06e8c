"""The four services as subcommands."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, Sampling, flag
from moorline_cli.terminal import Failure, usage
from moorline_common.endpoint import Endpoint
from moorline_model import names


def scheduler(
    sampling: options.Strategy = Sampling.RANDOM,
    cluster_share: Annotated[float, flag("cluster-share", "Percent of clusters to ask first.", min=0, max=100)] = 100,
    keep: Annotated[float, flag("keep-seconds", "How long a pod that has ended stays listed.", min=1)] = 86400,
    most_pods: Annotated[int, flag("max-pods", "Refuse new pods while the hub holds this many.", min=1)] = 500_000,
    replicas: options.Replicas = 1,
    restored: options.Restored = "",
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9461",
    address_file: options.AddressFile = None,
) -> None:
    """Service: decides which cluster and node each submitted pod goes to."""
    from moorline_common.service import Shell, run
    from moorline_placement.sampling import Strategy
    from moorline_scheduler.service import Settings, main

    settings = Settings(Strategy(sampling), cluster_share, replicas, keep, most_pods, restored)
    raise typer.Exit(
        run(
            "scheduler",
            Shell(Endpoint(nats, credentials), listen, address_file),
            functools.partial(main, settings=settings),
        )
    )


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
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9462",
    address_file: options.AddressFile = None,
) -> None:
    """Service: allocates everything inside one cluster, and creates and binds its pods."""
    from moorline_agent.service import main
    from moorline_agent.settings import Scaling, Settings, Simulation
    from moorline_common.service import Shell, run
    from moorline_manifests.fleets import ClusterContents, fleet_of
    from moorline_manifests.reader import read
    from moorline_model.meta import check_name, parse_selector
    from moorline_placement.sampling import Strategy
    from moorline_placement.scores import parse_weights

    if (simulate and kubeconfig) or (not simulate and (files or state_dir)):
        raise Failure("-f and --state-dir go with --simulate, and --kubeconfig does not", 2)
    if stray := [label for label in labels or () if "=" not in label]:
        raise Failure(f"--label {stray[0]}: expected KEY=VALUE", 2)
    if not scaling and (management or capi_cluster or group_selector):
        raise Failure("--management-kubeconfig, --capi-cluster and --group-selector go with --scaling", 2)
    source: Path | Simulation | None = kubeconfig
    contents = ClusterContents()
    if simulate:
        manifests = read(files or ())
        clusters = fleet_of(manifests).clusters if files else {cluster: contents}
        if cluster not in clusters:
            raise Failure(f"the files have no cluster {cluster!r}, only {', '.join(clusters)}", 2)
        contents = clusters[cluster]
        source = Simulation(
            [kind.body(value) for kind, value in contents.objects] + manifests.scaling.bodies(cluster), state_dir
        )
    with usage():
        own = contents.labels | dict(label.split("=", 1) for label in labels or ())
        tuning = parse_weights(weights or ()), Strategy(sampling), node_share, pipelines, lease_seconds
        # A management cluster has other clusters' groups too, so there the name is never left open.
        home, _, name = (capi_cluster or (cluster if management else "")).rpartition("/")
        groups = management, (home, name), parse_selector(group_selector), check_name(capi_group)
        scaled = Scaling(*groups, provision, unneeded, backoff) if scaling else None
        settings = Settings(check_name(cluster), source, own, namespace, *tuning, scaled)
    raise typer.Exit(
        run(
            "agent",
            Shell(Endpoint(nats, credentials), listen, address_file),
            functools.partial(main, settings=settings),
        )
    )


def ipam(
    kubeconfig: Annotated[Path | None, flag("kubeconfig", "Follow the Subnet objects of this cluster.")] = None,
    in_cluster: Annotated[bool, flag("in-cluster", "Follow those of the cluster that this runs in.")] = False,
    replicas: options.Replicas = 1,
    restored: options.Restored = "",
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9463",
    address_file: options.AddressFile = None,
) -> None:
    """Service: keeps the Subnets, and grants their addresses to clusters."""
    from moorline_common.service import Shell, run
    from moorline_ipam.service import Settings, main

    settings = Settings(replicas, follow=in_cluster or kubeconfig is not None, kubeconfig=kubeconfig, restore=restored)
    raise typer.Exit(
        run(
            "ipam", Shell(Endpoint(nats, credentials), listen, address_file), functools.partial(main, settings=settings)
        )
    )


def node_driver(
    cluster: options.Cluster = names.DEFAULT_CLUSTER,
    node: Annotated[str, flag("node-name", "This node's name in Kubernetes.")] = "",
    kubeconfig: Annotated[Path | None, flag("kubeconfig", "Not needed inside the cluster.")] = None,
    parents: Annotated[list[str] | None, flag("parent", "NICs to offer, as a pattern. Repeatable.")] = None,
    vlans: Annotated[str, flag("vlans", "VLAN ids to offer.")] = "2-4094",
    plugins: Annotated[list[str] | None, flag("plugin", "An allowed CNI plugin type. Repeatable.")] = None,
    ipams: Annotated[list[str] | None, flag("ipam", "An IPAM type to pass through. Repeatable.")] = None,
    bridges: Annotated[
        list[str] | None, flag("bridge", "Bridges that pods may join, as a pattern. Repeatable.")
    ] = None,
    state_dir: Annotated[Path, flag("state-dir", "For the records of prepared claims.")] = Path("/var/lib/moorline"),
    kubelet_dir: Annotated[Path, flag("kubelet-dir", "The kubelet's root.")] = Path("/var/lib/kubelet"),
    bin_dir: Annotated[Path, flag("cni-bin-dir", "Where the CNI plugins are.")] = Path("/opt/cni/bin"),
    conf_dir: Annotated[Path, flag("cni-conf-dir", "Where the primary CNI's config is.")] = Path("/etc/cni/net.d"),
    cni_plugin: Annotated[Path | None, flag("cni-plugin", "A built moorline-cni to install.")] = None,
    uninstall: Annotated[bool, flag("uninstall", "Take the chained plugin off this node, and stop.")] = False,
    simulate: Annotated[
        bool, flag("simulate", "Drive simulated nodes, or --kubeconfig's that lack a kubelet.")
    ] = False,
    links: Annotated[list[str] | None, flag("link", "A NIC of simulated nodes that name none. Repeatable.")] = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9464",
    address_file: options.AddressFile = None,
) -> None:
    """Service: publishes a node's NICs, prepares claims, and attaches and releases interfaces."""
    from moorline_common.service import Shell, run
    from moorline_model.meta import check_name
    from moorline_model.network_devices import parse_vlans
    from moorline_node_driver.host.chaining import Chaining
    from moorline_node_driver.policy import Policy

    shell, paths = (
        Shell(Endpoint(nats, credentials), listen, address_file),
        Chaining(bin_dir.absolute(), conf_dir, state_dir.absolute()),
    )
    if uninstall:
        return paths.uninstall()
    if simulate:
        from moorline_node_driver.simulation import service as simulation

        simulated = simulation.Settings(cluster, state_dir, kubeconfig, tuple(links or ()))
        raise typer.Exit(run("node-driver", shell, functools.partial(simulation.main, settings=simulated)))
    from moorline_node_driver.host.service import Settings, main

    if not node or len(",".join(bridges or ())) > 64:
        raise Failure("give --node-name" if not node else "the --bridge patterns can have 64 characters in all", 2)
    with usage():
        allowed = tuple(parse_vlans(vlans)), tuple(plugins or Policy.plugins), tuple(ipams or ())
        policy = Policy(tuple(parents or ()), tuple(bridges or ()), *allowed)
        settings = Settings(cluster, check_name(node), paths, kubelet_dir.absolute(), policy, kubeconfig, cni_plugin)
    raise typer.Exit(run("node-driver", shell, functools.partial(main, settings=settings)))
