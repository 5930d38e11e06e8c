"""Finds the host's links that lead to a VLAN, whatever their names. Pure."""

from collections import defaultdict

from moorline_node_driver.discovery.nics import HostLink, is_pod_port

_ON_A_PARENT = ("vlan", "macvlan", "macvtap", "ipvlan")
_WITH_PORTS = ("bridge", "bond", "team")


def vlan_links(links: list[HostLink]) -> dict[str, tuple[tuple[str, int], ...]]:
    """Returns, by each name of such a link, the NICs through which its frames leave, with their outermost VLAN ids."""
    by_number = {link.number: link for link in links}
    below: dict[int, list[HostLink]] = defaultdict(list)
    for link in links:
        if link.kind in _ON_A_PARENT and (parent := by_number.get(link.parent or 0)):
            below[link.number].append(parent)
        if (master := by_number.get(link.master or 0)) and master.kind in _WITH_PORTS:
            below[master.number].append(link)

    def wires(link: HostLink, vlan: int | None) -> set[tuple[str, int]]:
        """`vlan` is the outermost id that the links above this one have added."""
        is_nic = link.kind not in (*_ON_A_PARENT, "bridge") and not is_pod_port(link)
        own = {(link.name, vlan)} if vlan and is_nic else set()
        return own.union(*(wires(lower, link.vlan or vlan) for lower in below[link.number]))

    tagged = ((link, tuple(sorted(wires(link, None)))) for link in links)
    return {name: found for link, found in tagged if found for name in (link.name, *link.other_names)}
