"""Serves the read-only page until it is stopped."""

import asyncio
from pathlib import Path

from moorline_cli.commands.ui.server import PageServer
from moorline_cli.terminal import say
from moorline_common import process
from moorline_common.bus.client import Bus
from moorline_common.bus.endpoint import Endpoint
from moorline_common.runtime.clock import Clock


def run(nats: Endpoint, listen: str, address_file: Path | None, hosts: list[str], log_level: str) -> int:
    host = listen.rpartition(":")[0]
    server = PageServer([*hosts, host], Clock())

    async def main(bus: Bus, health: process.Health, _clock: Clock) -> None:
        server.show(bus)
        health.ready = True  # also while the fleet is down, since the page is there to say so
        say(f"The page is at http://{host or 'localhost'}:{health.port}/. Stop with Ctrl-C.")
        await asyncio.Future()

    config = process.ProcessConfig(
        nats=nats, listen=listen, log_level=log_level, address_file=address_file, extend=server.add_to
    )
    return process.run("ui", config, main)
