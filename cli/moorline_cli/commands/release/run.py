"""`moorline release` frees the leases of deleted pods on a node that cannot confirm that they are gone.

The operator's word stands in for the answer that the node will never give.
"""

import asyncio

from moorline_cli.client import HubClient
from moorline_cli.terminal import CommandError, complain, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_model.network.leases import NetworkLease


def run(nats: Endpoint, node: str, cluster: str | None, *, force: bool, dry_run: bool) -> int:
    receipts = asyncio.run(_release(nats, node, cluster, force=force, dry_run=dry_run))
    for receipt in receipts:
        pod = f"{receipt.object.namespace}/{receipt.object.name}"
        if receipt.result == "refused":
            complain(f"kept the lease of pod {pod}: {receipt.message}")
        else:
            say(f"released the lease of pod {pod}")
    return int(any(receipt.result == "refused" for receipt in receipts))


async def _release(
    nats: Endpoint, node: str, cluster: str | None, *, force: bool, dry_run: bool
) -> tuple[m.Receipt, ...]:
    async with HubClient.at(nats) as hub:
        answers = await hub.holders(m.FindHolders(node=node), [cluster] if cluster else await hub.cluster_names())
        candidates = [name for name, holders in answers.items() if holders != []]
        if len(candidates) > 1:
            raise CommandError(
                f"{' and '.join(candidates)} have, or may have, leases on a node {node}: give --cluster", 2
            )
        if not candidates:
            say(f"node {node} has no leases")
            return ()
        cluster = candidates[0]
        holders = answers[cluster]
        if holders is None:
            raise CommandError(f"the agent of cluster {cluster} does not answer, and only it can release a lease")
        say(f"Node {cluster}/{node} has these leases. Those of deleted pods would be freed:")
        for holder in holders:
            ended = " (ended)" if holder.ended else ""
            say(f"  pod {holder.claim[0]}/{holder.lease.pod}{ended}: {_held(holder.lease)}")
        if dry_run:
            return ()
        return (await hub.bus.call(subjects.RELEASE_NODE, m.ReleaseNode(node, force), cluster)).receipts


def _held(lease: NetworkLease) -> str:
    """Describes a lease by its addresses and VLAN ids, or by its parent NICs if it has neither."""
    addresses = [leased.address for attachment in lease.attachments for leased in attachment.addresses]
    vlans = [f"VLAN {vlan} on {parent}" for parent, vlan in lease.vlans]
    parents = [attachment.parent for attachment in lease.attachments]
    return ", ".join([*addresses, *vlans] or parents)
