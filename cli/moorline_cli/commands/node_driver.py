"""`moorline node-driver`: reads the service's flags, and starts it on this node or for simulated ones."""

import functools
from pathlib import Path
from typing import Annotated

import typer

from moorline_cli import options
from moorline_cli.options import DEFAULT_NATS, flag
from moorline_cli.terminal import CommandError, usage
from moorline_common.bus.endpoint import Endpoint
from moorline_model import names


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
    share_host_nic: Annotated[
        bool, flag("share-host-nic", "Let definitions put a macvlan or ipvlan on a NIC with the host's address.")
    ] = False,
    state_dir: Annotated[Path, flag("state-dir", "For the records of prepared claims.")] = Path("/var/lib/moorline"),
    kubelet_dir: Annotated[Path, flag("kubelet-dir", "The kubelet's root.")] = Path("/var/lib/kubelet"),
    bin_dir: Annotated[Path, flag("cni-bin-dir", "Where the CNI plugins are.")] = Path("/opt/cni/bin"),
    conf_dir: Annotated[
        Path, flag("cni-conf-dir", "Where the runtime reads its CNI config, which may be Multus's.")
    ] = Path("/etc/cni/net.d"),
    nri_socket: Annotated[Path, flag("nri-socket", "The container runtime's.")] = Path("/var/run/nri/nri.sock"),
    cdi_dir: Annotated[Path, flag("cdi-dir", "Where the container runtime reads CDI specs.")] = Path("/var/run/cdi"),
    allowlist: Annotated[
        Path, flag("tuning-allowlist", "The sysctls that the tuning plugin may set, if the file exists.")
    ] = Path("/etc/cni/tuning/allowlist.conf"),
    probe_seconds: Annotated[
        float, flag("probe-seconds", "How long to listen for another host with a pod's address.", min=0, max=5)
    ] = 0.3,
    hook: Annotated[Path | None, flag("hook", "A built moorline-hook to install.")] = None,
    uninstall: Annotated[bool, flag("uninstall", "Take Moorline's files and links off this node, and stop.")] = False,
    simulate: Annotated[
        bool, flag("simulate", "Drive simulated nodes, or --kubeconfig's that lack a kubelet.")
    ] = False,
    links: Annotated[list[str] | None, flag("link", "A NIC of simulated nodes that name none. Repeatable.")] = None,
    nats: options.Nats = DEFAULT_NATS,
    credentials: options.Credentials = None,
    listen: options.Listen = "127.0.0.1:9464",
    address_file: options.AddressFile = None,
    log_level: options.Logging = options.LogLevel.INFO,
) -> None:
    """Service: publishes a node's NICs, prepares claims, and attaches and releases interfaces."""
    from moorline_common.process import ProcessConfig, run
    from moorline_model.k8s.meta import check_name
    from moorline_model.network.devices import parse_vlans
    from moorline_node_driver.config import DriverConfig, NodePaths
    from moorline_node_driver.policy import NodePolicy

    process = ProcessConfig(
        nats=Endpoint(nats, credentials), listen=listen, log_level=log_level, address_file=address_file
    )
    if uninstall:
        from moorline_node_driver.uninstall import uninstall as clean_node

        return clean_node(state_dir, cdi_dir, conf_dir, bin_dir)
    if simulate:
        from moorline_simulator import node_driver as simulated

        simulation = simulated.SimulatedDriverConfig(
            cluster=cluster, state_dir=state_dir, kubeconfig=kubeconfig, links=tuple(links or ())
        )
        raise typer.Exit(run("node-driver", process, functools.partial(simulated.main, config=simulation)))
    from moorline_node_driver.main import main

    if not node:
        raise CommandError("give --node-name", 2)
    if len(",".join(bridges or ())) > 64:
        raise CommandError("the --bridge patterns can have 64 characters in all", 2)
    with usage():
        policy = NodePolicy(
            parents=tuple(parents or ()),
            bridges=tuple(bridges or ()),
            vlans=tuple(parse_vlans(vlans)),
            plugins=tuple(plugins or NodePolicy.plugins),
            ipams=tuple(ipams or ()),
            share_host_nic=share_host_nic,
        )
        paths = NodePaths(
            state_dir=state_dir.absolute(),
            kubelet_dir=kubelet_dir.absolute(),
            cni_bin_dir=bin_dir.absolute(),
            cni_conf_dir=conf_dir,
            cdi_dir=cdi_dir,
            nri_socket=nri_socket,
            tuning_allowlist=allowlist,
        )
        config = DriverConfig(
            cluster=cluster,
            node=check_name(node),
            paths=paths,
            policy=policy,
            probe_seconds=probe_seconds,
            kubeconfig=kubeconfig,
            hook=hook,
        )
    raise typer.Exit(run("node-driver", process, functools.partial(main, config=config)))
