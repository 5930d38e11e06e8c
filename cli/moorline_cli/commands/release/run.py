"""`moorline release`: an operator's word that a node runs nothing, in place of an answer that will never come."""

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
        possible = [each for each, holders in answers.items() if holders != []]
        if len(possible) > 1:
            raise CommandError(
                f"{' and '.join(possible)} have, or may have, leases on a node {node}: give --cluster", 2
            )
        if not possible:
            say(f"node {node} has no leases")
            return ()
        if (holders := answers[possible[0]]) is None:
            raise CommandError(f"the agent of cluster {possible[0]} does not answer, and only it can release a lease")
        say(f"Node {possible[0]}/{node} has these leases. Those of deleted pods would be freed:")
        for holder in holders:
            say(f"  pod {holder.claim[0]}/{holder.lease.pod}{' (ended)' * holder.ended}: {_held(holder.lease)}")
        if dry_run:
            return ()
        return (await hub.bus.call(subjects.RELEASE_NODE, m.ReleaseNode(node, force), possible[0])).receipts


def _held(lease: NetworkLease) -> str:
    addresses = [given.address for each in lease.attachments for given in each.addresses]
    vlans = [f"VLAN {vlan} on {parent}" for parent, vlan in lease.vlans]
    return ", ".join((*addresses, *vlans) or (each.parent for each in lease.attachments))
