"""`moorline ui`."""

import asyncio
from pathlib import Path

from moorline_cli.terminal import say
from moorline_cli.ui.serving import Site
from moorline_common import service
from moorline_common.bus import Bus
from moorline_common.endpoint import Endpoint


def run(nats: Endpoint, listen: str, address_file: Path | None, hosts: list[str]) -> int:
    host = listen.rpartition(":")[0]
    site = Site([*hosts, host])

    async def main(bus: Bus, health: service.Health) -> None:
        site.show(bus)
        health.ready = True  # also while the fleet is down, since the page is there to say so
        say(f"The page is at http://{host or 'localhost'}:{health.port}/. Stop with Ctrl-C.")
        await asyncio.Future()

    return service.run("ui", service.Shell(nats, listen, address_file, site.add_to), main)
