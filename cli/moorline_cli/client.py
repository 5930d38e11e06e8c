"""The client through which commands talk to a running fleet."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from moorline_cli.submission import IPAM_KINDS, Submission, by_application, submission_of
from moorline_cli.subnet_batches import MOST_JUDGED_APART, send_all
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import NoResponder, Unavailable
from moorline_common.subjects import Call
from moorline_manifests.contents import Manifests
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.multus.pools import network_of_pool
from moorline_model.network.subnets import Subnet
from moorline_model.network.vlan_pools import VlanPool

Q = TypeVar("Q")
R = TypeVar("R")
_STARTING_SECONDS = 2.5
_MOST_WRITES = 200
"""In one request. A slow disk syncs these well within the request's deadline."""
_POLL_SECONDS = 0.1


class HubClient:
    """Sends requests to the hub, and through it to the clusters. It splits large requests and joins paged replies."""

    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self._scope = bus.credentials.scope() if bus.credentials else ()
        self.silent: set[str] = set()
        """The clusters whose workloads' pods were missing from the last listing."""

    @property
    def is_confined(self) -> bool:
        return bool(self._scope)

    @staticmethod
    @contextlib.asynccontextmanager
    async def at(where: Endpoint | str) -> AsyncIterator["HubClient"]:
        """Connects to the bus for the length of the block."""
        async with Bus.connected(where) as bus:
            yield HubClient(bus)

    async def call(self, call: Call[Q, R], request: Q) -> R:
        """Sends one request. It retries for a moment if nobody responds, since the service may be just starting."""
        names = self._scope if call in subjects.CONFINABLE else ()
        call = subjects.confined(call) if names else call
        deadline = time.monotonic() + _STARTING_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(NoResponder):
                return await self.bus.call(call, request, *names)
            await asyncio.sleep(_POLL_SECONDS)
        return await self.bus.call(call, request, *names)

    async def apply(self, manifests: Manifests) -> list[m.Receipt]:
        """Submits the manifests' objects of the built-in kinds, and returns a receipt for each."""
        return await self.submit(manifests, submission_of(manifests, {}))

    async def submit(self, manifests: Manifests, submission: Submission) -> list[m.Receipt]:
        """Returns a receipt for each object.

        VlanPools go first, then Subnets with reservations, then other Subnets, then supporting objects, then workloads,
        and then bare pods in file order. An application's workloads go in one request, since they are placed as one.
        A namespace's workloads are held back if one of its supporting objects was refused.
        """
        receipts: list[m.Receipt] = []
        for pools in batches((item.value for item in manifests.of(kinds.VLAN_POOL)), MOST_JUDGED_APART):
            receipts += (await self.call(subjects.APPLY_VLAN_POOLS, m.ApplyVlanPools(pools))).receipts
        declared = await self._resolve_pool_networks([item.value for item in manifests.of(kinds.SUBNET)])
        for has_reservations in (True, False):
            part = (subnet for subnet in declared if bool(subnet.spec.reserved) == has_reservations)
            receipts += await send_all(part, self._apply_subnets)
        receipts += await self._store(batches((one.body for one in submission.supports), _MOST_WRITES))
        refused = {one.object.home: one.object for one in receipts if one.result == "refused"}
        requests: list[tuple[Json, ...]] = []
        for application in by_application(submission.workloads):
            if cause := refused.get(application[0].reference.namespace):
                receipts += (m.Receipt(one.reference, "refused", f"{cause} was refused") for one in application)
                continue
            bodies = tuple(one.body for one in application)
            if requests and len(requests[-1]) + len(bodies) <= _MOST_WRITES:
                requests[-1] += bodies
            else:
                requests += (bodies[start : start + _MOST_WRITES] for start in range(0, len(bodies), _MOST_WRITES))
        return receipts + await self._store((*requests, *batches((one.body for one in submission.pods), _MOST_WRITES)))

    async def _apply_subnets(self, subnets: tuple[Subnet, ...], is_trial: bool) -> m.Receipts:
        return await self.call(subjects.APPLY_SUBNETS, m.ApplySubnets(subnets, is_trial))

    async def _store(self, requests: Iterable[tuple[Json, ...]]) -> list[m.Receipt]:
        receipts: list[m.Receipt] = []
        for objects in requests:
            receipts += (await self.call(subjects.SUBMIT, m.Submit(objects, await self.stamp()))).receipts
        return receipts

    async def preview_ipam(self, manifests: Manifests) -> list[m.Receipt]:
        """Returns whether each of the Subnets and VlanPools is new or different, and not if ipam would refuse it."""
        items = [item for item in manifests.items if item.kind in IPAM_KINDS]
        books = await self.call(subjects.BOOKS, m.Empty()) if items else m.Books({}, ())
        stored: list[Subnet | VlanPool] = [*books.subnets, *books.vlan_pools]
        declared = {(type(one), one.name): one.spec for one in stored}
        receipts = []
        for item in items:
            old = declared.get((type(item.value), item.value.name))
            target = m.Reference(item.kind.name, *item.value.key)
            receipts.append(
                m.Receipt(target, "created" if old is None else "unchanged" if old == item.value.spec else "configured")
            )
        return receipts

    async def further_kinds(self) -> dict[str, bool]:
        """Returns the kinds that some site's operator has allowed, each with whether it is namespaced."""
        return (await self.call(subjects.LIST_OBJECTS, m.ListObjects(only=()))).further_kinds

    async def objects(
        self,
        only: Iterable[m.Reference] | None = None,
        *,
        kinds: Iterable[str] | None = None,
        with_manifests: bool = False,
    ) -> list[m.ObjectEntry]:
        """Lists the applied objects other than bare pods, Subnets and VlanPools."""
        entries: list[m.ObjectEntry] = []
        for references in [None] if only is None else batches(only, 1000):
            request = m.ListObjects(None if kinds is None else tuple(kinds), references, with_manifests=with_manifests)
            page = m.ObjectPage((), more=True)
            while page.more:
                page = await self.call(
                    subjects.LIST_OBJECTS, replace(request, after=page.objects[-1].reference if page.objects else None)
                )
                entries += page.objects
        return entries

    async def wait_for_objects(
        self,
        references: Sequence[m.Reference],
        done: Callable[[m.ObjectEntry], bool],
        seconds: float,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[m.ObjectEntry]:
        """Waits until all the objects are done or gone at once, or the time is up. Returns those that exist."""
        deadline = time.monotonic() + seconds
        while True:
            entries = await self.objects(references)
            waiting = sum(not done(entry) for entry in entries)
            advance(len(references) - waiting)
            if not waiting or time.monotonic() >= deadline:
                return entries
            await asyncio.sleep(min(1, _POLL_SECONDS + len(entries) / 1000))

    async def _resolve_pool_networks(self, subnets: list[Subnet]) -> list[Subnet]:
        """Moves each per-node pool to the network that it is a slice of, which only the fleet may know."""

        def may_be_slice(subnet: Subnet) -> bool:
            return subnet.is_imported and bool(subnet.spec.network)

        def resolved(pool: Subnet) -> Subnet:
            around = [subnet for subnet in known if not subnet.only_reserves and subnet.cidr.overlaps(pool.cidr)]
            same = {subnet.spec.network for subnet in around if subnet.spec.network == pool.spec.network}
            wider = {subnet.spec.network for subnet in around if subnet.cidr.prefix < pool.cidr.prefix}
            network = network_of_pool(pool.spec.network, same or wider)
            return replace(pool, spec=replace(pool.spec, network=network))

        if not any(map(may_be_slice, subnets)):
            return subnets
        known = [*subnets, *(await self.call(subjects.BOOKS, m.Empty())).subnets]
        return [resolved(subnet) if may_be_slice(subnet) else subnet for subnet in subnets]

    async def delete(self, references: Sequence[m.Reference]) -> list[m.Receipt]:
        receipts: list[m.Receipt] = []
        subnets = [target for target in references if target.kind == kinds.SUBNET.name]
        pools = [target for target in references if target.kind == kinds.VLAN_POOL.name]
        others = [target for target in references if target.kind not in (kinds.SUBNET.name, kinds.VLAN_POOL.name)]
        for batch in batches(others, _MOST_WRITES):
            receipts += (await self.call(subjects.DELETE, m.Delete(batch, await self.stamp()))).receipts
        receipts += await send_all(subnets, self._delete_subnets)
        for batch in batches(pools, MOST_JUDGED_APART):
            receipts += (await self.call(subjects.DELETE_VLAN_POOLS, m.Delete(batch))).receipts
        return receipts

    async def _delete_subnets(self, subnets: tuple[m.Reference, ...], is_trial: bool) -> m.Receipts:
        return await self.call(subjects.DELETE_SUBNETS, m.Delete(subnets, is_trial=is_trial))

    async def stamp(self) -> m.Stamp | None:
        """Fetches the hub's current revision and time. A write that carries them cannot undo what was done later."""
        return (await self.call(subjects.LIST_PODS, m.ListPods(only=()))).stamp

    async def pods(
        self, only: Iterable[Key] | None = None, *, workloads: Iterable[m.Reference] | None = None
    ) -> list[m.PodEntry]:
        """Lists the bare pods and the workloads' pods, or only those with the given keys or of the given workloads."""
        entries: list[m.PodEntry] = []
        chosen = None if workloads is None else tuple(workloads)
        self.silent = set()
        key_batches = [None] if only is None else batches(only, 1000)
        for keys in key_batches:
            page = m.PodPage((), more=True)
            while page.more:
                after = page.pods[-1].key if page.pods else None
                page = await self.call(subjects.LIST_PODS, m.ListPods(after, keys, chosen))
                entries += page.pods
                self.silent.update(page.silent)
        return entries

    async def wait(
        self,
        pods: Sequence[Key],
        done: Callable[[m.PodEntry], bool],
        seconds: float,
        advance: Callable[[int], None] = lambda _: None,
    ) -> list[m.PodEntry]:
        """Waits until each pod is done or gone, or the time is up. Returns those that exist, in the order given."""
        deadline = time.monotonic() + seconds
        waiting = list(pods)
        while waiting and time.monotonic() < deadline:
            waiting = list({entry.key for entry in await self.pods(waiting) if not done(entry)})
            advance(len(pods) - len(waiting))
            await asyncio.sleep(min(1, _POLL_SECONDS + len(waiting) / 2000) if waiting else 0)
        found = {entry.key: entry for entry in await self.pods(pods)}
        return [found[key] for key in pods if key in found]

    async def holders(self, query: m.FindHolders, clusters: Iterable[str]) -> dict[str, list[m.Holder] | None]:
        """Returns each cluster's lease holders that match the query, or None for a cluster that does not answer."""

        async def of_cluster(cluster: str) -> list[m.Holder] | None:
            found: list[m.Holder] = []
            with contextlib.suppress(Unavailable):
                while True:
                    after = found[-1].claim if found else None
                    page = await self.bus.call(subjects.HOLDERS, replace(query, after=after), cluster)
                    found += page.holders
                    if not page.more:
                        return found
            return None

        names = list(clusters)
        return dict(zip(names, await asyncio.gather(*map(of_cluster, names)), strict=True))

    async def unleased_holders(self, query: m.FindHolders, clusters: Iterable[str]) -> dict[str, list[m.Holder]]:
        """Returns the pods that match the query and that Multus has attached without Moorline, by cluster."""
        answers = await self.holders(replace(query, unleased=True), clusters)
        return {name: [holder for holder in found or () if holder.unleased] for name, found in answers.items()}

    async def kept_holders(self, query: m.FindHolders, clusters: Iterable[str]) -> dict[str, list[m.Holder]]:
        """Returns the allocations that match the query and that no pod has, by cluster."""
        answers = await self.holders(replace(query, kept=True), clusters)
        return {name: [holder for holder in found or () if holder.kept] for name, found in answers.items()}

    async def cluster_names(self) -> list[str]:
        return [cluster.name for cluster in await self.clusters()]

    async def clusters(self) -> tuple[m.ClusterReport, ...]:
        return (await self.call(subjects.LIST_CLUSTERS, m.Empty())).clusters

    async def subnet_labels(self) -> dict[str, dict[str, str]]:
        subnets = (await self.call(subjects.BOOKS, m.Empty())).subnets
        return {subnet.name: subnet.metadata.labels for subnet in subnets}

    async def subnets(self) -> tuple[m.SubnetReport, ...]:
        return (await self.call(subjects.LIST_SUBNETS, m.Empty())).subnets
