"""What a node's operator lets pods use. A claim's author writes a CNI config, and root runs it."""

from dataclasses import dataclass

from moorline_model.network.devices import ALL_VLANS
from moorline_model.node_support import DEFAULT_PLUGINS


@dataclass(frozen=True)
class NodePolicy:
    parents: tuple[str, ...] = ()
    """Patterns of NIC names. With none, the physical NICs and bonds that the host has no address on."""
    bridges: tuple[str, ...] = ()
    vlans: tuple[range, ...] = (range(2, ALL_VLANS.stop),)
    plugins: tuple[str, ...] = DEFAULT_PLUGINS
    ipams: tuple[str, ...] = ()
    """The IPAM types allowed besides whereabouts and static, whose addresses are leased."""
    share_host_nic: bool = False
    """Definitions may put a macvlan or ipvlan on a NIC that carries the host's address."""

    @property
    def allowed_plugins(self) -> set[str]:
        """Returns `plugins`. With `bridge` comes `bandwidth`, which works after no other."""
        return {*self.plugins, "bandwidth"} if "bridge" in self.plugins else set(self.plugins)
