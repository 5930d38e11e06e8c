"""Sums up the submitted pods that wait, so that the ui need not page through them all."""

import time

from moorline_common import messages as m
from moorline_common.summaries import PodsByReason, backlog
from moorline_model.codec import encode
from moorline_scheduler.dispatch.desk import Desk
from moorline_scheduler.store.lifecycle import report


async def overview(desk: Desk, _: m.Empty) -> m.HubOverview:
    await desk.books.catch_up()
    live, crowds = desk.fleet.live(time.monotonic()), PodsByReason()
    worded: dict[bytes, tuple[str, str]] = {}  # wording a reason is the costly part, and many pods share one
    for workload in desk.books.workloads.values():
        if workload.placement or workload.deleting:
            continue
        plight = encode((workload.stage, workload.cluster, workload.verdict, workload.outlook))
        if plight not in worded:
            shown = report(workload, silent=workload.cluster is not None and workload.cluster not in live)
            worded[plight] = shown.state, shown.reason or ""
        crowds.setdefault(worded[plight], {})[workload.pod_key] = workload.pod["metadata"].get("labels", {})
    duplicates = {}
    for key in sorted(desk.books.copies):
        homes = {(each.cluster or "", each.id) for each in desk.books.named(key) if each.is_out and not each.is_over}
        if len(homes) > 1:
            duplicates["/".join(key)] = tuple(sorted(cluster for cluster, _ in homes))
    return m.HubOverview(len(desk.books.workloads), backlog(crowds), duplicates)
