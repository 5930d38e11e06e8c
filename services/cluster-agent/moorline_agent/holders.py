"""Finds the leases on an address, a VLAN id or a node."""

from moorline_agent.cluster import Cluster
from moorline_agent.releasing import holds
from moorline_common import messages as m
from moorline_common.bus import batches
from moorline_model import kinds
from moorline_model.leases import Attachment, lease_of

_PAGE = 1000


async def find(cluster: Cluster, query: m.FindHolders) -> m.Holders:
    """Reservations count: their leases are about to be written."""

    def matches(attachment: Attachment) -> bool:
        return (
            query.network in (None, attachment.network)
            and query.vlan in (None, attachment.vlan)
            and (query.addresses is None or any(each.number in query.addresses for each in attachment.addresses))
        )

    found = []
    for key, claim in sorted(cluster.state.objects(kinds.CLAIM.type).items()):
        lease = lease_of(claim) if query.after is None or key > query.after else None
        if lease and query.node in (None, lease.node) and any(map(matches, lease.attachments)):
            live = cluster.state.is_reserved(key) or holds(cluster.cache.of(kinds.POD).get((key[0], lease.pod)), lease)
            found.append(m.Holder(key, claim.uid, lease, ended=not live))
            if len(found) > _PAGE:
                break
    page = next(batches(found, _PAGE), ())
    return m.Holders(page, more=len(page) < len(found))
