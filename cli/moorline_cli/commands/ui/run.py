"""`moorline ui`."""

import asyncio
from pathlib import Path

from moorline_cli.commands.ui.server import PageServer
from moorline_cli.terminal import say
from moorline_common import process
from moorline_common.bus.client import Bus
from moorline_common.bus.endpoint import Endpoint


def run(nats: Endpoint, listen: str, address_file: Path | None, hosts: list[str]) -> int:
    host = listen.rpartition(":")[0]
    site = PageServer([*hosts, host])

    async def main(bus: Bus, health: process.Health) -> None:
        site.show(bus)
        health.ready = True  # also while the fleet is down, since the page is there to say so
        say(f"The page is at http://{host or 'localhost'}:{health.port}/. Stop with Ctrl-C.")
        await asyncio.Future()

    return process.run("ui", process.ProcessConfig(nats, listen, address_file, site.add_to), main)
