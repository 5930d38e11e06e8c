"""Which nodes are simulated, which NICs each has, and their slices."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from moorline_common.runtime.tasks import WorkQueue
from moorline_common.subjects import token
from moorline_kube import slices
from moorline_kube.client import API_ERRORS, KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.k8s.meta import comma_list
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.network.devices import nic, nic_slice, parent_name
from moorline_node_driver.checkpoint import NodeCheckpoint
from moorline_node_driver.driver import Driver, NodeBackend
from moorline_node_driver.reporter import AgentReporter
from moorline_simulator.links import SimulatedLinks

log = logging.getLogger(__name__)


def lacks_kubelet(node: Node) -> bool:
    """In a real cluster, only such a node may be simulated: nothing can be running on it."""
    return not node.status.node_info.kubelet_version or names.SIMULATED_LINKS in node.metadata.annotations


class SimulatedNodes:
    def __init__(
        self,
        client: KubeClient,
        informer: Informer,
        reporting: AgentReporter,
        folder: Path,
        covers: Callable[[Node], bool],
        default_links: tuple[str, ...],
    ) -> None:
        self._client, self._informer, self._reporting, self._folder = client, informer, reporting, folder
        self._covers, self._default_links = covers, default_links
        self._drivers: dict[str, Driver] = {}
        self._links: dict[str, SimulatedLinks] = {}
        self._slices: dict[str, dict[str, ResourceSlice]] = {}
        self._queue = WorkQueue(self._publish, workers=8)
        self._unpublished: set[str] = set()
        self.published = asyncio.Event()
        informer.listen(kinds.NODE, lambda old, new: self._stir((new or old).name))
        informer.listen(kinds.SLICE, self._slice_changed)

    async def run(self) -> None:
        if not self._unpublished:
            self.published.set()
        await self._queue.run()

    def driver(self, name: str) -> Driver | None:
        node = self._informer.of(kinds.NODE).get(("", name))
        if name not in self._drivers and node and self._covers(node):
            links = self._links.setdefault(name, SimulatedLinks())
            records = NodeCheckpoint(self._folder / token(name)[:255])
            self._drivers[name] = Driver(
                NodeBackend(name, links, lambda _: iter(())), self._client, records, self._reporting
            )
        return self._drivers.get(name) if node is None or self._covers(node) else None

    def _stir(self, node: str) -> None:
        self._unpublished.add(node)
        self._queue.add(node)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        either = new or old
        if either and either.spec.driver == names.DRIVER and either.spec.node_name:
            own = self._slices.setdefault(either.spec.node_name, {})
            own.pop(either.name, None)
            own.update({new.name: new} if new else {})
            self._stir(either.spec.node_name)

    async def _publish(self, name: str) -> float | None:
        """A node whose NICs someone else has described keeps that description, and has those NICs."""
        node = self._informer.of(kinds.NODE).get(("", name))
        if node is None or self._covers(node):
            links, present = self._links.setdefault(name, SimulatedLinks()), self._slices.get(name, {}).values()
            ours = [each for each in present if each.metadata.labels.get(names.PUBLISHER_LABEL) == "simulation"]
            described = [parent_name(device) for each in present if each not in ours for device in each.spec.devices]
            listed = node.metadata.annotations.get(names.SIMULATED_LINKS, ",".join(self._default_links)) if node else ""
            links.nics = list(dict.fromkeys(described or comma_list(listed)))
            wanted = (
                [nic_slice(name, (nic(each, PARENT_KEYS) for each in links.nics), "simulation")]
                if links.nics and not described
                else []
            )
            try:
                await slices.publish(self._client, self._informer, wanted, ours)
            except API_ERRORS as error:
                log.warning("cannot publish the NICs of node %s: %s", name, error)
                return 1
        self._unpublished.discard(name)
        if not self._unpublished:
            self.published.set()
        return None
