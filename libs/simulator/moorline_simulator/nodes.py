"""Which nodes are simulated, which NICs each has, and their slices."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.subjects import token
from moorline_kube import slices
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.k8s.meta import comma_list
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.network.cni import PARENT_KEYS
from moorline_model.network.devices import nic, nic_slice, parent_name
from moorline_node_driver.checkpoint import NodeCheckpoint
from moorline_node_driver.driver import Driver
from moorline_node_driver.reporter import AgentReporter
from moorline_simulator.links import SimulatedLinks


class SimulatedNodes:
    def __init__(
        self,
        client: KubeClient,
        informer: Informer,
        reporter: AgentReporter,
        folder: Path,
        covers: Callable[[Node], bool],
        default_links: tuple[str, ...],
        clock: Clock,
    ) -> None:
        self.published = asyncio.Event()
        self._client = client
        self._informer = informer
        self._reporter = reporter
        self._folder = folder
        self._covers = covers
        self._default_links = default_links
        self._clock = clock
        self._drivers: dict[str, Driver] = {}
        self._links: dict[str, SimulatedLinks] = {}
        self._slices: dict[str, dict[str, ResourceSlice]] = {}
        self._unpublished: set[str] = set()
        self._controller = Controller("the NICs of node", self._publish, clock, workers=8)
        informer.listen(kinds.NODE, lambda old, new: self._enqueue((new or old).name))
        informer.listen(kinds.SLICE, self._on_slice)

    async def run(self) -> None:
        if not self._unpublished:
            self.published.set()
        await self._controller.run()

    def driver(self, name: str) -> Driver | None:
        node = self._informer.of(kinds.NODE).get(("", name))
        if name not in self._drivers and node and self._covers(node):
            links = self._links.setdefault(name, SimulatedLinks(name))
            checkpoint = NodeCheckpoint(self._folder / token(name)[:255], self._clock)
            self._drivers[name] = Driver(links, self._client, checkpoint, self._reporter, self._clock)
        return self._drivers.get(name) if node is None or self._covers(node) else None

    def _enqueue(self, node: str) -> None:
        self._unpublished.add(node)
        self._controller.add(node)

    def _on_slice(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        either = new or old
        if either and either.spec.driver == names.DRIVER and either.spec.node_name:
            own = self._slices.setdefault(either.spec.node_name, {})
            own.pop(either.name, None)
            if new:
                own[new.name] = new
            self._enqueue(either.spec.node_name)

    async def _publish(self, name: str) -> None:
        """Publishes a node's NICs. If someone else has described them, the node keeps that and has those NICs."""
        node = self._informer.of(kinds.NODE).get(("", name))
        if node is None or self._covers(node):
            present = self._slices.get(name, {}).values()
            ours = [piece for piece in present if piece.metadata.labels.get(names.PUBLISHER_LABEL) == "simulation"]
            described = [parent_name(device) for piece in present if piece not in ours for device in piece.spec.devices]
            listed = node.metadata.annotations.get(names.SIMULATED_LINKS, ",".join(self._default_links)) if node else ""
            nics = list(dict.fromkeys(described or comma_list(listed)))
            self._links.setdefault(name, SimulatedLinks(name)).nics = nics
            wanted = []
            if nics and not described:
                wanted.append(nic_slice(name, (nic(link, PARENT_KEYS) for link in nics), "simulation"))
            await slices.publish(self._client, self._informer, wanted, ours)
        self._unpublished.discard(name)
        if not self._unpublished:
            self.published.set()
