"""`moorline cordon` closes a cluster to new work, `drain` also empties it, and `uncordon` opens it again."""

import asyncio
from typing import Literal

from moorline_cli.client import HubClient
from moorline_cli.terminal import CommandError, complain, progress, say
from moorline_cli.wording import counted, listed
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.endpoint import Endpoint
from moorline_model.applications import objects


def run_cordon(nats: Endpoint, cluster: str, level: Literal["uncordoned", "cordoned"]) -> None:
    async def ask() -> m.Receipts:
        async with HubClient.at(nats) as hub:
            return await hub.call(subjects.CORDON, m.Cordon(cluster, level))

    (receipt,) = asyncio.run(ask()).receipts
    say(f"cluster/{cluster} {'is already ' if receipt.result == 'unchanged' else ''}{level}")


def run_drain(nats: Endpoint, cluster: str, wait: float, *, dry_run: bool) -> int:
    return asyncio.run(_drain(nats, cluster, wait, dry_run=dry_run))


async def _drain(nats: Endpoint, cluster: str, wait: float, *, dry_run: bool) -> int:
    def has_left(entry: m.ObjectEntry) -> bool:
        return not _is_in(entry, cluster) or _stays(entry, cluster)

    async with HubClient.at(nats) as hub:
        if cluster not in await hub.cluster_names():
            raise CommandError(f"the fleet has no cluster {cluster}")
        if not dry_run:
            await hub.call(subjects.CORDON, m.Cordon(cluster, "draining"))
            say(f"cluster/{cluster} cordoned")
        there = [entry for entry in await hub.objects(kinds=objects.WORKLOAD_KINDS) if _is_in(entry, cluster)]
        for entry in there:
            leaving = "would leave" if dry_run else "is leaving"
            say(f"{entry.reference.path} {'stays' if _stays(entry, cluster) else leaving}")
        reports = (entry.report for entry in await hub.pods() if not entry.workload)
        bare = [f"{pod.namespace}/{pod.name}" for pod in reports if (pod.cluster, pod.state) == (cluster, "placed")]
        if bare:
            complain(f"nothing would replace {counted(len(bare), 'bare pod')}, so those stay: {listed(bare)}")
        if dry_run or not wait:
            return 0
        with progress("moved", len(there)) as advance:
            entries = await hub.wait_for_objects([entry.reference for entry in there], has_left, wait, advance)
        if left := [entry for entry in entries if not has_left(entry)]:
            for entry in left:
                reason = entry.report.reason or f"it is {entry.report.state}"
                complain(
                    f"{entry.reference.path} is still in {cluster} after {wait:g} s, and the drain goes on: {reason}"
                )
            return 1
    say(f"cluster/{cluster} drained")
    return 0


def _is_in(entry: m.ObjectEntry, cluster: str) -> bool:
    return any(share.cluster == cluster for share in entry.report.clusters)


def _stays(entry: m.ObjectEntry, cluster: str) -> bool:
    """As under `kubectl drain`, a DaemonSet stays. So does a Job that has ended, or that has a copy in each cluster."""
    report = entry.report
    if report.kind == objects.JOB and any(
        one.cluster == cluster and one.state in ("complete", "failed") for one in report.clusters
    ):
        return True
    return report.placement == "each" and report.kind in (objects.DAEMON_SET, objects.JOB)
