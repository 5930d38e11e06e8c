"""Says what the cluster holds: the leases on an address, a VLAN id or a node, and its grants."""

import itertools
from collections.abc import Iterator

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.claim_gc import holds
from moorline_agent.controllers.double_allocations import DoubleAllocations
from moorline_agent.controllers.set_aside import SetAsideAddresses
from moorline_agent.hub_api.unleased import holder_of
from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_model import kinds, names
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.network.leases import NetworkLease, lease_of

_PAGE = 1000


async def find(cluster: Cluster, query: m.FindHolders) -> m.Holders:
    """Returns a page of the holders that match."""
    found = list(itertools.islice((_unleased if query.unleased else _leased)(cluster, query), _PAGE + 1))
    page = next(batches(found, _PAGE), ())
    return m.Holders(page, more=len(page) < len(found))


def _leased(cluster: Cluster, query: m.FindHolders) -> Iterator[m.Holder]:
    """Reservations count, since their leases are about to be written."""
    for key, claim in sorted(cluster.state.objects(kinds.CLAIM.type).items()):
        lease = lease_of(claim) if query.after is None or key > query.after else None
        if lease and _matches(query, lease):
            is_live = cluster.state.is_reserved(key) or holds(cluster.pod((key[0], lease.pod)), lease)
            submitted = names.MADE_FOR in claim.metadata.annotations
            yield m.Holder(key, claim.uid, lease, not is_live, fixed_uses_of([claim]), submitted)


def _unleased(cluster: Cluster, query: m.FindHolders) -> Iterator[m.Holder]:
    for key, pod in sorted(cluster.informer.of(kinds.POD).items()):
        holder = holder_of(cluster.state, pod) if query.after is None or key > query.after else None
        if holder and _matches(query, holder.lease):
            yield holder


def _matches(query: m.FindHolders, lease: NetworkLease) -> bool:
    return query.node in (None, lease.node) and any(map(query.matches, lease.attachments))


async def survey(cluster: Cluster, set_aside: SetAsideAddresses, doubles: DoubleAllocations, _: m.Empty) -> m.Survey:
    """Returns the cluster's grants, the nodes that have a node driver, and what is amiss."""
    specs = (piece.spec for piece in cluster.informer.of(kinds.SLICE).values())
    nodes = {spec.node_name for spec in specs if spec.driver == names.DRIVER and spec.node_name}
    grants = {network: space.granted for network, space in cluster.state.address_cache.spaces.items()}
    return m.Survey(grants, tuple(sorted(nodes)), set_aside.reports(), doubles.reports())


async def has_namespace(cluster: Cluster, namespace: m.Reference) -> m.Found:
    return m.Found(("", namespace.name) in cluster.informer.of(kinds.NAMESPACE))
