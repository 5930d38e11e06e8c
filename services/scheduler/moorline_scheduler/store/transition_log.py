"""Logs each change of a workload's record. Only the scheduler that wrote it does, so the fleet has one line for it."""

from moorline_common.runtime.logs import DecisionLog
from moorline_model.applications.records import Applied
from moorline_model.reasons.text import clause
from moorline_model.reasons.verdicts import codes_of, same_cause
from moorline_scheduler.store.lifecycle import Stored, Workload

_log = DecisionLog(__name__)


def log_transition(before: Stored | None, after: Stored | None) -> None:
    if isinstance(before or after, Applied):
        _log_object(*(record if isinstance(record, Applied) else None for record in (before, after)))
    old = before if isinstance(before, Workload) else None
    if not isinstance(after, Workload):
        if old:
            _log.info("removed", old.pod_key, workload=old.id)
    elif old is None or old.id != after.id or after.recovered != old.recovered:
        _log.info("adopted" if after.recovered else "submitted", after.pod_key, workload=after.id)
    elif after.deleting != old.deleting:
        _log.info("deleting", after.pod_key, workload=after.id, cluster=after.cluster)
    elif after.stage != old.stage:
        _log_stage(old, after)
    elif after.verdict and after.verdict != old.verdict:
        write = _log.debug if same_cause(old.verdict, after.verdict) else _log.info
        codes = sorted(codes_of(after.verdict))
        write("unschedulable", after.pod_key, workload=after.id, codes=codes, reason=clause(after.verdict))
    elif after.scale_up != old.scale_up and after.scale_up and after.scale_up.cluster:
        cluster = after.scale_up.cluster
        _log.info("scale-up-assigned", after.pod_key, workload=after.id, cluster=cluster, group=after.scale_up.group)
    elif after.placement and old.placement and after.placement.phase != old.placement.phase:
        _log.debug("phase-changed", after.pod_key, workload=after.id, phase=after.placement.phase)


def _log_object(old: Applied | None, new: Applied | None) -> None:
    """Logs only names and counts, since the object may be a Secret."""
    record = new or old
    assert record
    name = record.reference.path
    if new is None:
        _log.info("removed", object=name)
    elif old is None or old.generation != new.generation:
        _log.info("deleting" if new.deleting else "submitted", object=name, generation=new.generation)
    elif old.targets != new.targets:
        _log.info("clusters-chosen", object=name, replicas=new.targets)
    elif new.verdict and not same_cause(old.verdict, new.verdict):
        _log.info("unschedulable", object=name, codes=sorted(codes_of(new.verdict)), reason=clause(new.verdict))
    for cluster, share in new.shares.items() if old and new else ():
        if old and share.is_rolling and cluster in old.shares and old.shares[cluster].revision != share.revision:
            _log.info("rollout-started", object=name, cluster=cluster)


def _log_stage(old: Workload, new: Workload) -> None:
    node = new.placement.node if new.placement else None
    match new.stage:
        case "committing":
            _log.info("cluster-chosen", new.pod_key, workload=new.id, cluster=new.cluster, attempt=new.attempts)
        case "pending":
            _log.info("requeued", new.pod_key, workload=new.id, cluster=old.cluster)
        case "placed" | "ended":
            _log.info(new.stage, new.pod_key, workload=new.id, cluster=new.cluster, node=node)
