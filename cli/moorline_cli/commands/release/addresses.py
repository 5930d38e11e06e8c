"""`moorline release --address` lets addresses that were set aside be given to pods again."""

import asyncio

from moorline_cli.client import HubClient
from moorline_cli.queries import addresses_in
from moorline_cli.terminal import complain, say
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable


def run(nats: Endpoint, address: str, cluster: str | None, *, dry_run: bool) -> int:
    return asyncio.run(_release(nats, m.ReleaseAddresses(addresses_in(address), dry_run), address, cluster))


async def _release(nats: Endpoint, request: m.ReleaseAddresses, text: str, only: str | None) -> int:
    found = failed = False
    async with HubClient.at(nats) as hub:
        for cluster in [only] if only else await hub.cluster_names():
            try:
                answer = await hub.bus.call(subjects.RELEASE_ADDRESSES, request, cluster)
            except Unavailable as error:
                complain(f"no agent of a cluster {cluster} answers, so nothing was released there: {error}")
                failed = True
                continue
            for aside in answer.released:
                verb = "would release" if request.dry_run else "released"
                say(f"{verb} {aside.address} in cluster {cluster}, for which {aside.mac} had answered")
                found = True
    if not (found or failed):
        complain(f"{text} is not set aside. A pod's address is freed with its pod: see `moorline who {text}`")
    return 0 if found and not failed else 1
