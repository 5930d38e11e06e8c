"""A client of a running fleet."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import NoResponder, Unavailable
from moorline_common.subjects import Call
from moorline_manifests.admission import admit
from moorline_manifests.contents import Item, Manifests
from moorline_manifests.dialects.multus import network_of_pool
from moorline_manifests.fleets import is_local
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.network.subnets import Subnet

Q = TypeVar("Q")
R = TypeVar("R")
SUBMITTED_KINDS = (kinds.NAMESPACE, kinds.CLASS, kinds.TEMPLATE, kinds.CLAIM, kinds.SUBNET, kinds.POD)
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_STARTING_SECONDS = 2.5
_MOST_WRITES = 200
"""In one request. A slow disk syncs these well within the request's deadline."""
_POLL_SECONDS = 0.1


def submittable(item: Item) -> bool:
    return item.kind in SUBMITTED_KINDS and not is_local(item)


def submission(item: Item) -> Json:
    """Without the bulk that `kubectl get` adds, which the hub would drop."""
    metadata = {key: value for key, value in item.body.get("metadata", {}).items() if key != "managedFields"}
    if _LAST_APPLIED in metadata.get("annotations", ()):
        metadata["annotations"] = {key: text for key, text in metadata["annotations"].items() if key != _LAST_APPLIED}
    return {key: value for key, value in item.body.items() if key != "status"} | {"metadata": metadata}


def reference(item: Item) -> m.Reference:
    return m.Reference(item.kind.name, *item.value.key)


class HubClient:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus

    @staticmethod
    @contextlib.asynccontextmanager
    async def at(where: Endpoint | str) -> AsyncIterator["HubClient"]:
        async with Bus.connected(where) as bus:
            yield HubClient(bus)

    async def call(self, call: Call[Q, R], request: Q) -> R:
        """Waits a moment for a service that is just starting."""
        deadline = time.monotonic() + _STARTING_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(NoResponder):
                return await self.bus.call(call, request)
            await asyncio.sleep(_POLL_SECONDS)
        return await self.bus.call(call, request)

    async def apply(self, manifests: Manifests) -> list[m.Receipt]:
        """Reservations, other Subnets, then what pods may name, then the pods in file order."""

        def body(item: Item) -> Json:
            priority = admit(item.value, manifests.policies).spec.priority if item.kind is kinds.POD else 0
            return submission(item) | ({"spec": item.body["spec"] | {"priority": priority}} if priority else {})

        receipts: list[m.Receipt] = []
        declared = await self._with_node_slices_homed([item.value for item in manifests.of(kinds.SUBNET)])
        for subnets in batches(sorted(declared, key=lambda subnet: not subnet.spec.reserved), 20):
            receipts += (await self.call(subjects.APPLY_SUBNETS, m.ApplySubnets(subnets))).receipts
        items = [item for item in manifests.items if submittable(item) and item.kind is not kinds.SUBNET]
        for objects in batches(map(body, sorted(items, key=lambda item: item.kind is kinds.POD)), _MOST_WRITES):
            receipts += (await self.call(subjects.SUBMIT, m.Submit(objects, await self.stamp()))).receipts
        return receipts

    async def _with_node_slices_homed(self, subnets: list[Subnet]) -> list[Subnet]:
        """Moves the pool of one node to the network that it is a slice of, if only the fleet can tell which that is."""

        def may_be_slice(subnet: Subnet) -> bool:
            return subnet.is_imported and bool(subnet.spec.network)

        def homed(pool: Subnet) -> Subnet:
            around = [each for each in known if not each.only_reserves and each.cidr.overlaps(pool.cidr)]
            wider = (each for each in around if each.cidr.prefix < pool.cidr.prefix)
            networks = {each.spec.network for each in around if each.spec.network == pool.spec.network}
            network = network_of_pool(pool.spec.network, networks or {each.spec.network for each in wider})
            return replace(pool, spec=replace(pool.spec, network=network))

        if not any(map(may_be_slice, subnets)):
            return subnets
        known = [*subnets, *(await self.call(subjects.BOOKS, m.Empty())).subnets]
        return [homed(subnet) if may_be_slice(subnet) else subnet for subnet in subnets]

    async def delete(self, references: Sequence[m.Reference]) -> list[m.Receipt]:
        receipts: list[m.Receipt] = []
        for call, most, subnets in ((subjects.DELETE, _MOST_WRITES, False), (subjects.DELETE_SUBNETS, 20, True)):
            for batch in batches((each for each in references if (each.kind == kinds.SUBNET.name) == subnets), most):
                receipts += (await self.call(call, m.Delete(batch, None if subnets else await self.stamp()))).receipts
        return receipts

    async def stamp(self) -> m.Stamp | None:
        return (await self.call(subjects.LIST_PODS, m.ListPods(only=()))).stamp

    async def pods(self, only: Iterable[Key] | None = None) -> list[m.PodEntry]:
        entries: list[m.PodEntry] = []
        for keys in [None] if only is None else batches(only, 1000):
            page = m.PodPage((), more=True)
            while page.more:
                after = (page.pods[-1].report.namespace, page.pods[-1].report.name) if page.pods else None
                page = await self.call(subjects.LIST_PODS, m.ListPods(after, keys))
                entries += page.pods
        return entries

    async def wait(
        self,
        pods: Sequence[Key],
        done: Callable[[m.PodEntry], bool],
        seconds: float,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[m.PodEntry]:
        """Until each pod is done or gone, or the time is up. Returns those that exist, in the order given."""
        deadline, waiting = time.monotonic() + seconds, list(pods)
        while waiting and time.monotonic() < deadline:
            waiting = list({(e.report.namespace, e.report.name) for e in await self.pods(waiting) if not done(e)})
            advance(len(pods) - len(waiting))
            await asyncio.sleep(min(1, _POLL_SECONDS + len(waiting) / 2000) if waiting else 0)
        found = {(entry.report.namespace, entry.report.name): entry for entry in await self.pods(pods)}
        return [found[key] for key in pods if key in found]

    async def holders(self, query: m.FindHolders, clusters: Iterable[str]) -> dict[str, list[m.Holder] | None]:
        """By cluster; None for one that does not answer."""

        async def of(cluster: str) -> list[m.Holder] | None:
            found: list[m.Holder] = []
            with contextlib.suppress(Unavailable):
                while True:
                    page = await self.bus.call(
                        subjects.HOLDERS, replace(query, after=found[-1].claim if found else None), cluster
                    )
                    found += page.holders
                    if not page.more:
                        return found
            return None

        names = list(clusters)
        return dict(zip(names, await asyncio.gather(*map(of, names)), strict=True))

    async def cluster_names(self) -> list[str]:
        return [cluster.name for cluster in await self.clusters()]

    async def clusters(self) -> tuple[m.ClusterReport, ...]:
        return (await self.call(subjects.LIST_CLUSTERS, m.Empty())).clusters

    async def subnet_labels(self) -> dict[str, dict[str, str]]:
        return {each.name: each.metadata.labels for each in (await self.call(subjects.BOOKS, m.Empty())).subnets}

    async def subnets(self) -> tuple[m.SubnetReport, ...]:
        return (await self.call(subjects.LIST_SUBNETS, m.Empty())).subnets
