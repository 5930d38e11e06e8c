"""Reads a fleet's state in this process, which is cheap enough to poll."""

import asyncio
import contextlib
import json

from moorline_cli.client import HubClient
from moorline_common.errors import Unavailable
from moorline_model.codec import encode


def listed(url, what):
    """What `moorline get WHAT -o json` prints, by name; nothing if the hub does not answer."""

    async def ask():
        async with HubClient.at(url) as hub:
            return [entry.report for entry in await hub.pods()] if what == "pods" else await getattr(hub, what)()

    with contextlib.suppress(Unavailable):
        return {each.name: json.loads(encode(each)) for each in asyncio.run(ask())}
    return {}
