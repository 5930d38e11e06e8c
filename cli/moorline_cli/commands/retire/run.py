"""`moorline retire` gives up on a cluster that is gone, and `moorline readmit` lets it be used again."""

import asyncio
import contextlib

from moorline_cli.client import HubClient
from moorline_cli.terminal import CommandError, say
from moorline_cli.wording import counted, listed
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_common.errors import Unavailable
from moorline_model.api.reports import PodReport
from moorline_model.applications import objects
from moorline_model.network.addresses import AddressSet
from moorline_model.texts import cut

_MOST_NODES_ASKED = 32
_MOST_PODS_NAMED = 20
_LONGEST_GRANT = 300


def run_retire(nats: Endpoint, cluster: str, *, force: bool, dry_run: bool) -> None:
    asyncio.run(_retire(nats, cluster, force=force, dry_run=dry_run))


async def _retire(nats: Endpoint, cluster: str, *, force: bool, dry_run: bool) -> None:
    async with HubClient.at(nats) as hub:
        hub_grants = (await hub.call(subjects.BOOKS, m.Empty())).grants
        fleet = await hub.call(subjects.LIST_CLUSTERS, m.Empty())
        grants = {network: held[cluster] for network, held in hub_grants.items() if cluster in held}
        if not grants and cluster not in (*fleet.awaited, *(report.name for report in fleet.clusters)):
            raise CommandError(f"the fleet has no cluster {cluster}")
        reports = (entry.report for entry in await hub.pods())
        pods = [pod for pod in reports if pod.cluster == cluster and pod.state not in ("succeeded", "failed")]
        _show(cluster, grants, pods)
        _show_workloads(cluster, await hub.objects(kinds=objects.WORKLOAD_KINDS))
        if dry_run:
            return
        nodes = [] if force else await _answering(hub, cluster, pods)
        if nodes:
            raise CommandError(
                f"cluster {cluster} still runs pods, since the drivers on {listed(nodes)} answer. "
                "Only if none of its pods runs any more, give --force"
            )
        (receipt,) = (await hub.call(subjects.RETIRE_PODS, m.Retire(cluster, force))).receipts
        await hub.call(subjects.RETIRE_GRANTS, m.Retire(cluster))
    say(f"cluster/{cluster} retired; {receipt.message}")


def _show(cluster: str, grants: dict[str, AddressSet], pods: list[PodReport]) -> None:
    say(f"Retiring cluster {cluster} would give up on {counted(len(pods), 'pod')}, and free its addresses:")
    if pods:
        say(f"  pods: {listed((f'{pod.namespace}/{pod.name}' for pod in pods), _MOST_PODS_NAMED)}")
    for network, addresses in grants.items():
        if addresses:
            where = f" in network {network!r}" if network else ""
            say(f"  addresses{where}: {cut(str(addresses), _LONGEST_GRANT)}")


def _show_workloads(cluster: str, entries: list[m.ObjectEntry]) -> None:
    outcomes: dict[str, list[str]] = {}
    for entry in entries:
        report = entry.report
        if any(share.cluster == cluster and share.state != "complete" for share in report.clusters):
            outcome = "would be started in another cluster"
            outcome = "would have a copy less" if report.placement == "each" else outcome
            outcome = "would be reported failed" if report.kind == objects.JOB else outcome
            outcomes.setdefault(outcome, []).append(entry.reference.path)
    for outcome, paths in outcomes.items():
        say(f"  {counted(len(paths), 'workload')} {outcome}: {listed(paths, _MOST_PODS_NAMED)}")


async def _answering(hub: HubClient, cluster: str, pods: list[PodReport]) -> list[str]:
    """Returns some of the nodes whose drivers answer. A cluster whose agent is dead may still run everything."""

    async def if_alive(node: str) -> str | None:
        with contextlib.suppress(Unavailable):
            await hub.bus.call(subjects.DRIVER_HEALTH, m.Empty(), cluster, node)
            return node
        return None

    nodes = sorted({pod.node for pod in pods if pod.node})[:_MOST_NODES_ASKED]
    return list(filter(None, await asyncio.gather(*map(if_alive, nodes))))


def run_readmit(nats: Endpoint, cluster: str) -> None:
    async def ask() -> m.Receipts:
        async with HubClient.at(nats) as hub:
            return await hub.call(subjects.READMIT, m.Readmit(cluster))

    (receipt,) = asyncio.run(ask()).receipts
    say(f"cluster/{cluster} {'is not retired' if receipt.result == 'unchanged' else 'readmitted'}")
