"""Makes and removes the VLAN sub-interfaces, such as `eth1.300`, that pods' macvlans and ipvlans share.

Each is made in a link group of Moorline's own, by which the driver tells it from the host's after a restart.
"""

import contextlib
from collections.abc import Collection
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from moorline_node_driver.discovery.netlink import OWN_GROUP, link_named


def ensure(name: str, nic: str, vlan: int) -> None:
    """Makes the sub-interface if it is missing. One that the host has made is left as it is. Raises OSError."""
    try:
        with IPRoute() as netlink:
            if (parent := link_named(netlink, nic)) is None:
                raise OSError(f"there is no link {nic}")
            if link_named(netlink, name) is None:
                netlink.link("add", ifname=name, kind="vlan", link=parent["index"], vlan_id=vlan, group=OWN_GROUP)
            link = link_named(netlink, name)
            if link.get("IFLA_GROUP") == OWN_GROUP:
                # The host must not take addresses or routes from a router on a tenant's VLAN.
                with contextlib.suppress(FileNotFoundError):
                    Path("/proc/sys/net/ipv6/conf", name, "disable_ipv6").write_text("1")
                netlink.link("set", index=link["index"], state="up", mtu=parent.get("IFLA_MTU"))
    except NetlinkError as error:
        raise OSError(f"cannot make {name}: {error}") from None


def remove_all_but(kept: Collection[str]) -> None:
    """Removes Moorline's other sub-interfaces. Raises OSError."""
    try:
        with IPRoute() as netlink:
            for link in list(netlink.get_links()):
                is_vlan = link.get(("IFLA_LINKINFO", "IFLA_INFO_KIND")) == "vlan"
                if is_vlan and link.get("IFLA_GROUP") == OWN_GROUP and link.get("IFLA_IFNAME") not in kept:
                    netlink.link("del", index=link["index"])
    except NetlinkError as error:
        raise OSError(f"cannot remove a sub-interface: {error}") from None
