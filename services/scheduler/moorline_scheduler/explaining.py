"""Answers `moorline explain`: a pod's record, and for one that waits, what each cluster says about it now."""

import asyncio
import time

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus import Bus
from moorline_common.errors import Rejected, Unavailable
from moorline_model.bundles import Bundle
from moorline_model.reports import GroupVerdict
from moorline_model.shortages import Invalid, NoFit
from moorline_scheduler.desk import Desk
from moorline_scheduler.workloads import report

_NODES_SHOWN = 3


async def explain(bus: Bus, desk: Desk, request: m.Explain) -> m.Explanation:
    """Changes nothing: a sample reserves nothing, and only an exhaustive one asks for addresses."""
    await desk.books.catch_up()
    workload, now = desk.books.workloads.get(request.pod), time.monotonic()
    if workload is None:
        raise Rejected(
            f"no pod {'/'.join(request.pod)} was submitted to the fleet. "
            "For one made in a cluster, `kubectl describe pod` has the reason"
        )
    shown = report(workload, silent=workload.cluster is not None and not desk.fleet.is_live(workload.cluster, now))
    if workload.stage != "pending":
        return m.Explanation(shown, ())
    bundle, barred = desk.books.bundle(workload), desk.barred(workload)
    groups = workload.outlook.verdicts if workload.outlook else ()

    async def of(cluster: str) -> m.ClusterVerdict:
        answer: m.Answer | None = barred.get(cluster)
        if answer is None and desk.fleet.is_live(cluster, now):
            answer = await _ask(bus, cluster, bundle)
        return _verdict(cluster, answer, tuple(each for each in groups if each.cluster == cluster))

    return m.Explanation(shown, tuple(await asyncio.gather(*map(of, desk.fleet.known()))))


async def _ask(bus: Bus, cluster: str, bundle: Bundle) -> m.Answer | None:
    try:
        return (await bus.call(subjects.SAMPLE, m.Sample((m.Shape(bundle, _NODES_SHOWN),)), cluster)).answers[0]
    except (Unavailable, Rejected):
        return None


def _verdict(cluster: str, answer: m.Answer | None, groups: tuple[GroupVerdict, ...]) -> m.ClusterVerdict:
    match answer:
        case m.Candidates():
            return m.ClusterVerdict(cluster, "fits", nodes=tuple(each.node for each in answer.nodes))
        case NoFit():
            return m.ClusterVerdict(cluster, "no-fit", answer.summary, answer.shortages, answer.more_nodes_help, groups)
        case Invalid():
            return m.ClusterVerdict(cluster, "invalid", answer.reason)
    return m.ClusterVerdict(cluster, "silent")
