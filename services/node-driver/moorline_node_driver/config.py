"""How one node driver is set up."""

from dataclasses import dataclass
from pathlib import Path

from moorline_node_driver.cni.installer import CniInstaller
from moorline_node_driver.policy import NodePolicy


@dataclass(frozen=True)
class DriverConfig:
    cluster: str
    node: str
    paths: CniInstaller
    kubelet_dir: Path
    policy: NodePolicy
    kubeconfig: Path | None = None
    cni_plugin: Path | None = None
