"""Works out all that the node offers to pods now: its NICs, and the plugins, bridges and sysctls that it allows."""

import os
import shutil
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

from moorline_model.k8s.slices import Device
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.node_support import FIREWALL_PROGRAMS, VLAN_FILTERING, NodeSupport
from moorline_node_driver.cni.binaries import PLUGIN_PATH
from moorline_node_driver.config import DriverConfig
from moorline_node_driver.discovery.nics import (
    HostLink,
    bridges,
    host_nics,
    offered,
    possible_parents,
    uplinked_bridges,
)
from moorline_node_driver.discovery.runtime_network import default_route_link, runtime_network
from moorline_node_driver.discovery.vlan_links import vlan_links

_DHCP_DAEMON = Path("/run/cni/dhcp.sock")


class Offer(NamedTuple):
    nics: list[Device]
    support: NodeSupport


def offer(config: DriverConfig, links: list[HostLink], lacked_by_kernel: Container[str]) -> Offer:
    policy = config.policy

    def is_installed(plugin: str) -> bool:
        return os.access(config.paths.cni_bin_dir / plugin, os.X_OK) and (plugin != "dhcp" or _DHCP_DAEMON.exists())

    working = {plugin for plugin in policy.allowed_plugins if is_installed(plugin) and plugin not in lacked_by_kernel}
    link_plugins = working & PARENT_KEYS.keys() if is_installed("static") else set()
    has_multus = runtime_network(config.paths.cni_conf_dir).is_multus
    default_route = default_route_link()
    support = NodeSupport(
        plugins=tuple(sorted(working - PARENT_KEYS.keys())),
        ipams=tuple(sorted(filter(is_installed, policy.ipams))),
        vlans=",".join(f"{span[0]}-{span[-1]}" for span in policy.vlans),
        bridges=bridges(links, policy),
        sysctls=_allowlist(config.paths.tuning_allowlist),
        bridges_lack=tuple(_lacked_by_bridges(lacked_by_kernel)) if "bridge" in working else (),
        multus=has_multus,
        default_route=default_route,
        host_nics=possible_parents(links) if has_multus else host_nics(links, default_route),
        uplinked_bridges=uplinked_bridges(links) if has_multus else (),
        vlan_links=vlan_links(links),
        host_nic_plugins=tuple(sorted(link_plugins & {"macvlan", "ipvlan"})) if policy.share_host_nic else None,
    )
    return Offer(offered(links, policy, link_plugins), support)


def _lacked_by_bridges(lacked_by_kernel: Container[str]) -> Iterator[str]:
    for option, programs in FIREWALL_PROGRAMS.items():
        if not any(shutil.which(program, path=PLUGIN_PATH) for program in programs):
            yield option
    if VLAN_FILTERING in lacked_by_kernel:
        yield VLAN_FILTERING


def _allowlist(path: Path) -> tuple[str, ...] | None:
    """Reads the tuning plugin's allowlist. As in the plugin, none allows all, and one that cannot be read nothing."""
    try:
        return tuple(filter(None, map(str.strip, path.read_text(errors="replace").splitlines())))
    except FileNotFoundError:
        return None
    except OSError:
        return ()
