"""`moorline release` and `moorline retire`: an operator's word in place of an answer that will never come."""

import asyncio

from moorline_cli.hub import Hub
from moorline_cli.terminal import Failure, complain, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.endpoint import Endpoint


def node(nats: Endpoint, name: str, cluster: str | None) -> int:
    receipts = asyncio.run(_release(nats, name, cluster))
    for receipt in receipts:
        pod = f"{receipt.object.namespace}/{receipt.object.name}"
        if receipt.result == "refused":
            complain(f"kept the lease of pod {pod}: {receipt.message}")
        else:
            say(f"released the lease of pod {pod}")
    if not receipts:
        say(f"node {name} has no leases")
    return int(any(receipt.result == "refused" for receipt in receipts))


async def _release(nats: Endpoint, name: str, cluster: str | None) -> tuple[m.Receipt, ...]:
    async with Hub.at(nats) as hub:
        if cluster is None:
            answers = await hub.holders(m.FindHolders(node=name), await hub.cluster_names())
            possible = [each for each, holders in answers.items() if holders != []]
            if len(possible) > 1:
                raise Failure(f"{' and '.join(possible)} have, or may have, leases on a node {name}: give --cluster", 2)
            if not possible:
                return ()
            (cluster,) = possible
        return (await hub.bus.call(subjects.RELEASE_NODE, m.ReleaseNode(name), cluster)).receipts


def cluster(nats: Endpoint, name: str) -> None:
    async def retire() -> str:
        async with Hub.at(nats) as hub:
            granted = {
                each for grants in (await hub.call(subjects.BOOKS, m.Empty())).grants.values() for each in grants
            }
            if name not in {*granted, *await hub.cluster_names()}:
                raise Failure(f"the fleet has no cluster {name}")
            (receipt,) = (await hub.call(subjects.RETIRE_PODS, m.Retire(name))).receipts
            await hub.call(subjects.RETIRE_GRANTS, m.Retire(name))
            return receipt.message

    say(f"cluster/{name} retired; {asyncio.run(retire())}")
