"""Jobs and CronJobs. A Job counts the pods that it still has, and replaces a failed one without a delay."""

import datetime
import logging
import zoneinfo

from cronsim import CronSim, CronSimError

from moorline_common.runtime.controller import Requeue
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject
from moorline_model.nested import dig
from moorline_simulator.controllers.objects import JOB, ClusterObjects, active, labelled, seconds_of

_CRON_JOB = objects.WORKLOAD_KINDS[objects.CRON_JOB]
_INDEX = "batch.kubernetes.io/job-completion-index"
_KEPT_JOBS = 3
_MACROS = {
    "@hourly": "0 * * * *",
    **dict.fromkeys(("@daily", "@midnight"), "0 0 * * *"),
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    **dict.fromkeys(("@yearly", "@annually"), "0 0 1 1 *"),
}
log = logging.getLogger(__name__)


async def sync_job(cluster: ClusterObjects, job: LiveObject) -> Requeue | None:
    spec, now = job.spec, cluster.clock.time()
    pods = cluster.owned(kinds.POD, JOB.name, job.key)
    running = active(pods)
    if ending := dig(job.status, "conditions"):
        await cluster.delete(kinds.POD, running)
        if (ttl := spec.get("ttlSecondsAfterFinished")) is None:
            return None
        if (left := seconds_of(ending[0]["lastTransitionTime"]) + ttl - now) <= 0:
            await cluster.delete(JOB, [job])
        return Requeue(left) if left > 0 else None

    succeeded = [pod for pod in pods if pod.status.phase == "Succeeded"]
    failed = sum(pod.status.phase == "Failed" for pod in pods)
    started = None if spec.get("suspend") else dig(job.status, "startTime") or cluster.clock.timestamp()
    seconds_left = (
        seconds_of(started) + spec["activeDeadlineSeconds"] - now
        if started and "activeDeadlineSeconds" in spec
        else None
    )
    parallelism = spec.get("parallelism", 1)
    completions = spec.get("completions", len(succeeded) + len(running) if succeeded else None)
    wanted = parallelism if completions is None else min(parallelism, completions - len(succeeded))
    condition = None
    if failed > spec.get("backoffLimit", 6):
        condition = {"type": "Failed", "message": "Job has reached the specified backoff limit"}
    elif seconds_left is not None and seconds_left <= 0:
        condition = {"type": "Failed", "message": "Job was active longer than specified deadline"}
    elif completions is not None and len(succeeded) >= completions:
        condition = {"type": "Complete"}
    await cluster.set_status(
        JOB,
        job,
        startTime=started,
        active=len(running),
        ready=sum(pod.is_ready for pod in running),
        succeeded=len(succeeded),
        failed=failed,
        conditions=[condition | {"status": "True", "lastTransitionTime": cluster.clock.timestamp()}]
        if condition
        else None,
    )
    wanted = wanted if started and not condition else 0
    await cluster.delete(kinds.POD, running[wanted:])
    taken = {pod.metadata.labels.get(_INDEX) for pod in (*succeeded, *running)}
    indexes = (str(index) for index in range(len(taken) + wanted) if str(index) not in taken)
    for _ in range(wanted - len(running)):
        labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), job.name)
        labels |= {_INDEX: next(indexes)} if spec.get("completionMode") == "Indexed" else {}
        await cluster.make(kinds.POD, JOB, job, labelled(spec["template"], labels))
    return None if seconds_left is None else Requeue(seconds_left)


async def sync_cron_job(cluster: ClusterObjects, cron_job: LiveObject) -> Requeue | None:
    spec = cron_job.spec
    jobs = cluster.owned(JOB, _CRON_JOB.name, cron_job.key)
    running = [job for job in jobs if not dig(job.status, "conditions")]
    await cluster.delete(JOB, [job for job in jobs if job not in running][:-_KEPT_JOBS])
    if spec.get("suspend"):
        return None
    last = seconds_of(dig(cron_job.status, "lastScheduleTime") or cron_job.metadata.creation_timestamp)
    start = datetime.datetime.fromtimestamp(
        last, zoneinfo.ZoneInfo(spec["timeZone"]) if "timeZone" in spec else datetime.UTC
    )
    try:
        due = next(CronSim(_MACROS.get(spec["schedule"], spec["schedule"]), start)).timestamp()
    except CronSimError as error:
        log.warning("the simulated controller cannot read the schedule of CronJob %s: %s", cron_job.name, error)
        return None
    if (left := due - cluster.clock.time()) > 0:
        return Requeue(left)
    if running and spec.get("concurrencyPolicy") == "Forbid":
        return None
    await cluster.delete(JOB, running if spec.get("concurrencyPolicy") == "Replace" else [])
    await cluster.set_status(_CRON_JOB, cron_job, lastScheduleTime=cluster.clock.timestamp())
    await cluster.make(JOB, _CRON_JOB, cron_job, spec["jobTemplate"], f"{cron_job.name}-{int(due) // 60}")
    return None
