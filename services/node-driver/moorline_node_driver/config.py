"""How one node driver is set up."""

from dataclasses import dataclass
from pathlib import Path

from moorline_node_driver.policy import NodePolicy


@dataclass(frozen=True)
class NodePaths:
    """The host's files and folders, each at the path that the host has for it."""

    state_dir: Path
    kubelet_dir: Path
    cni_bin_dir: Path
    cni_conf_dir: Path
    cdi_dir: Path
    nri_socket: Path
    tuning_allowlist: Path


@dataclass(frozen=True)
class DriverConfig:
    cluster: str
    node: str
    paths: NodePaths
    policy: NodePolicy
    probe_seconds: float
    kubeconfig: Path | None = None
    hook: Path | None = None
