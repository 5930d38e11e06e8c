"""`moorline apply` submits the objects in files to the hub, and can wait until their pods are placed."""

import asyncio

from moorline_cli import printers
from moorline_cli.client import HubClient
from moorline_cli.manifest_files import check_sizes, load_for_hub, show_receipts
from moorline_cli.options import Output
from moorline_cli.terminal import progress, say
from moorline_common.bus.endpoint import Endpoint
from moorline_common.messages import PodEntry
from moorline_manifests.contents import Manifests
from moorline_model import kinds


def run(nats: Endpoint, files: list[str], namespace: str | None, selector: str, wait: float, output: Output) -> int:
    manifests = load_for_hub(files, namespace, selector)
    check_sizes(manifests)
    return asyncio.run(_apply(nats, manifests, wait, output))


def _decided(entry: PodEntry) -> bool:
    return entry.report.state not in ("pending", "scaling")


async def _apply(nats: Endpoint, manifests: Manifests, wait: float, output: Output) -> int:
    async with HubClient.at(nats) as hub:
        receipts = await hub.apply(manifests)
        accepted = show_receipts(receipts, quiet=output in (Output.JSON, Output.YAML))
        submitted = [receipt.object for receipt in receipts if receipt.result != "refused"]
        pods = [(target.namespace, target.name) for target in submitted if target.kind == kinds.POD.name]
        with progress("decided", len(pods) if wait else 0) as advance:
            entries = await hub.wait(pods, _decided, wait, advance)
    reports = [entry.report for entry in entries]
    if not printers.as_data(output, {"objects": receipts, "pods": reports}) and wait and reports:
        say()
        printers.pods(reports, wide=output is Output.WIDE)
    placed = len(reports) == len(pods) and all(report.state in ("placed", "succeeded") for report in reports)
    return 0 if accepted and (placed or not wait) else 1
