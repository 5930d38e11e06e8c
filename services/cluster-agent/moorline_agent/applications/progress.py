"""Reads from a workload's status how far it has come, as `kubectl rollout status` does."""

from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject
from moorline_model.applications.records import JobEnd, Progress
from moorline_model.codec import convert
from moorline_model.k8s.meta import Condition, Open
from moorline_model.nested import dig
from moorline_model.texts import cut

_LONGEST_FAILURE = 500


class _Status(Open, frozen=True):
    observed_generation: int = 0
    conditions: tuple[Condition, ...] = ()
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    desired_number_scheduled: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    ready: int = 0
    succeeded: int = 0
    current_healthy: int = 0

    def condition(self, kind: str, status: str) -> str:
        """Returns the text of a condition if it has that status, and otherwise nothing."""
        for condition in self.conditions:
            if (condition.type, condition.status) == (kind, status):
                return cut(condition.message or condition.reason or kind, _LONGEST_FAILURE)
        return ""


def progress_of(kind: str, live: LiveObject, scheduled: int = 0, unschedulable: int = 0) -> Progress:
    """`scheduled` counts the pods that have a node, and `unschedulable` those for which none is in sight."""
    if kind == objects.CRON_JOB:
        return Progress(is_complete=True)
    status = convert(live.status or {}, _Status)
    if kind == objects.JOB:
        return _of_job(live, status)
    is_observed = status.observed_generation >= live.metadata.generation
    desired, ready, updated = dig(live.spec, "replicas") or 0, status.available_replicas, status.updated_replicas
    if kind == objects.DAEMON_SET:
        desired, ready, updated = (
            status.desired_number_scheduled,
            status.number_available,
            status.updated_number_scheduled,
        )
    left_old = dig(live.spec, "updateStrategy", "rollingUpdate", "partition") or 0
    is_rolled_out = updated >= desired - left_old or dig(live.spec, "updateStrategy", "type") == "OnDelete"
    refusal = status.condition("ReplicaFailure", "True")
    lacking = max(0, desired - scheduled)
    return Progress(
        desired=desired,
        ready=ready,
        updated=updated if is_observed else 0,
        is_complete=is_observed and is_rolled_out and ready >= desired >= status.replicas,
        failure=(refusal or status.condition("Progressing", "False")) if is_observed else "",
        stuck=lacking if refusal else min(lacking, unschedulable),
        is_scheduled=not lacking,
    )


def progress_of_budget(live: LiveObject) -> Progress | None:
    """Returns None in a simulated cluster, where no controller keeps a PodDisruptionBudget."""
    if live.status is None:
        return None
    status = convert(live.status, _Status)
    return Progress(ready=status.current_healthy, is_complete=status.observed_generation >= live.metadata.generation)


def _of_job(live: LiveObject, status: _Status) -> Progress:
    failure = status.condition("Failed", "True")
    ended: JobEnd = "failed" if failure else "complete" if status.condition("Complete", "True") else ""
    parallelism, completions = dig(live.spec, "parallelism"), dig(live.spec, "completions")
    desired = min(
        1 if parallelism is None else parallelism, 2**31 if completions is None else completions - status.succeeded
    )
    desired = 0 if ended or dig(live.spec, "suspend") else desired
    return Progress(
        desired=desired,
        ready=status.ready,
        updated=status.ready,
        is_complete=not failure and (status.ready > 0 or desired == 0),
        failure=failure,
        succeeded=status.succeeded,
        ended=ended,
    )
