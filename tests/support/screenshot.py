"""Makes docs/images/ui.png from the demo's fleet: `.venv/bin/python -m tests.support.screenshot [FILE [dark]]`."""

import asyncio
import sys
import tempfile
from pathlib import Path

from moorline_cli.client import HubClient
from moorline_cli.commands.up.run import bring_up, demo_file
from moorline_cli.local.stack import Stack
from moorline_manifests.reader import read_texts
from tests.support import objects as o
from tests.support.browser import Browser
from tests.support.planning import read
from tests.support.programs import ROOT

CELLS = [
    [o.template(f"cell-{n}", o.network(o.vlan(400 + n, "10.30.0.0/24"))), o.pods(6, f"cell-{n}", prefix=f"cell-{n}-")]
    for n in range(5)
]
LARGE = o.pod("analytics", labels={"app": "analytics", "team": "data"}, requests={"memory": "96Gi"})


async def main(target=ROOT / "docs/images/ui.png", scheme="light"):
    with tempfile.TemporaryDirectory() as folder, Stack.inside(Path(folder)) as stack:
        await bring_up(stack, [demo_file("fleet.yaml")], {})
        stack.start("ui", "ui")
        await stack.ready()
        async with HubClient.at(stack.url) as hub, Browser.running(Path(folder, "browser")) as browser:
            await hub.apply(
                read_texts(demo_file(f"{each}.yaml") for each in ("routers", "gateways", "probes", "radios"))
            )
            await hub.apply(read(CELLS, LARGE))
            await browser.open(f"http://{stack.address('ui')}/")
            await browser.shows("#figures", "Pods on nodes 43", "Pods pending 2", "Addresses in use 49")
            Path(target).write_bytes(await browser.picture(1280, scheme))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
