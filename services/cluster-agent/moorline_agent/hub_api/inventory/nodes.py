"""Lists the cluster's nodes, each with its driver's health and its VLAN ids."""

from collections.abc import Mapping
from typing import Literal

from moorline_agent.cluster import Cluster
from moorline_agent.hub_api.inventory.drivers import DriverMonitor
from moorline_agent.hub_api.overview import OverviewApi, lowest_vlans
from moorline_common import listings
from moorline_common import messages as m
from moorline_common.summaries import node_entries
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.nodes import Node
from moorline_model.texts import cut

_LONGEST_FAULT = 2000
_DriverState = Literal["ready", "faulty", "silent", "absent", "unknown"]


class NodeFinder:
    def __init__(self, cluster: Cluster, drivers: DriverMonitor, overview: OverviewApi) -> None:
        self._cluster = cluster
        self._drivers = drivers
        self._overview = overview

    async def find(self, request: m.FindNodes) -> m.Listing[m.NodeRow]:
        def make_row(entry: m.NodeEntry) -> m.NodeRow:
            node = nodes[entry.name]
            driver, fault = _driver_state(entry, answers)
            uses = vlans.get(entry.name, [])
            return m.NodeRow(
                cluster=self._cluster.name,
                node=entry,
                driver=driver,
                fault=cut(fault, _LONGEST_FAULT),
                cordoned=node.spec.unschedulable,
                vlans=len(uses),
                lowest=lowest_vlans(uses),
                details=self._details(node) if request.node else None,
            )

        answers = await self._drivers.answers()
        informer = self._cluster.informer
        nodes = {node.name: node for node in informer.of(kinds.NODE).values() if request.node in (None, node.name)}
        entries = node_entries(nodes.values(), informer.of(kinds.SLICE).values())
        if request.having == "faults":
            entries = [entry for entry in entries if _driver_state(entry, answers)[0] in ("faulty", "silent")]
        vlans = await self._overview.vlans() if entries else {}
        candidates = []
        for entry in entries:
            if request.having == "vlans" and entry.name not in vlans:
                continue
            if (rank := listings.rank_of(request.text, entry.name, self._cluster.name)) is not None:
                candidates.append(((rank, self._cluster.name, entry.name), entry))
        return listings.window_of(candidates, request.window, make_row)

    def _details(self, node: Node) -> m.NodeDetails:
        devices: dict[str, tuple[str, ...]] = {}
        for resource_slice in self._cluster.informer.of(kinds.SLICE).values():
            spec = resource_slice.spec
            if spec.node_name == node.name:
                devices[spec.driver] = (*devices.get(spec.driver, ()), *(device.name for device in spec.devices))
        return m.NodeDetails(
            labels=node.metadata.labels,
            taints=tuple(map(str, node.spec.taints)),
            allocatable={name: str(amount) for name, amount in plain(node.allocatable).items()},
            devices=devices,
        )


def _driver_state(node: m.NodeEntry, answers: Mapping[str, m.DriverHealth | None]) -> tuple[_DriverState, str]:
    """Returns how the node's driver is doing, and what is wrong with it."""
    if node.name not in answers:
        return "unknown", ""
    health = answers[node.name]
    if health is None:
        return "silent" if node.state == "ready" or node.nics else "absent", ""
    fault = "; ".join(filter(None, (health.registration_fault, health.runtime_fault, health.slice_fault)))
    return "faulty" if fault else "ready", fault
