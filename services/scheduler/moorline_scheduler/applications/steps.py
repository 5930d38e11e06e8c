"""Takes workloads towards their targets, one safe step at a time, from what their clusters say. It does no I/O.

A workload that must not run twice stops in its old cluster before it starts in the new one. Any other starts first,
and its old replicas go once the new ones are Ready. A new pod template goes to one cluster at a time.
"""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from moorline_model.applications import objects
from moorline_model.applications.records import Applied, Share
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.k8s.deployments import scaled
from moorline_scheduler.applications.states import SiteStates
from moorline_scheduler.store.applied import all_removed, removed


def held_by(spec: WorkloadSpec, record: Applied) -> str:
    """Says why the workload must never run in two clusters at once, if it must not."""
    return spec.held_by or (record.traits.held_by if record.traits else "")


def settled(record: Applied, states: SiteStates, retired: Container[str]) -> dict[str, Share]:
    """Returns the shares without those whose removal is confirmed, and with those of retired clusters given up."""
    reference = record.reference
    shares = {}
    for cluster, share in record.shares.items():
        state = states.last(cluster, reference) if share.phase == "removing" else None
        if state and state.phase == "removed" and state.serial >= share.serial:
            continue
        if cluster not in retired or share.is_abandoned:
            shares[cluster] = share
        elif reference.kind == objects.JOB and share.phase != "waiting" and not share.is_deleted:
            # Nobody knows how much of it has run.
            shares[cluster] = replace(_kept(share), is_abandoned=True, ended=share.ended or "gone")
        elif share.phase != "waiting":
            shares[cluster] = replace(removed(share), is_abandoned=True)
    return shares


def observed(record: Applied, spec: WorkloadSpec, states: SiteStates, retired: Container[str], now: float) -> Applied:
    """Returns a workload's record with what its clusters have confirmed."""
    shares = settled(record, states, retired)
    if record.deleting:
        return replace(record, shares=all_removed(shares))
    for cluster, share in list(shares.items()):
        progress = states.progress(cluster, spec.reference, share)
        if progress and progress.is_complete:
            share = replace(share, is_rolling=False)
        if progress and (progress.succeeded or progress.ended) and not share.is_deleted:
            share = replace(_kept(share), ended=progress.ended or share.ended)
        shares[cluster] = replace(share, ended_at=share.ended_at or now) if share.ended else share
    if spec.kind == objects.JOB and spec.placement != "each":  # a Job that stays where it was goes nowhere else
        stays = any(share.is_wanted and share.phase == "active" for share in shares.values())
        shares = {cluster: share for cluster, share in shares.items() if not (stays and share.phase == "waiting")}
    return replace(record, shares=shares)


def handed_over(members: list[tuple[WorkloadSpec, Applied]], states: SiteStates, *, may_start: bool) -> list[Applied]:
    """Starts and stops the shares of workloads that move as one. `may_start` lets those start that were waiting."""
    stops_first = any(held_by(spec, record) for spec, record in members)
    has_left = all(share.is_wanted or share.is_abandoned for _, record in members for share in record.shares.values())
    is_placed = all(record.targets and sum(record.targets.values()) >= spec.count for spec, record in members)
    unready = {
        cluster
        for spec, record in members
        for cluster, share in record.shares.items()
        if share.is_wanted and not _is_ready(spec, cluster, share, states)
    }

    def step(cluster: str, share: Share) -> Share:
        is_replaced = is_placed and unready <= {cluster}
        if share.phase == "waiting":
            return replace(share, phase="active") if may_start and (has_left or not stops_first) else share
        if not share.is_wanted:
            return removed(share) if stops_first or is_replaced or not share.replicas else share
        return replace(share, replicas=share.target) if is_replaced else share

    return [
        replace(record, shares={cluster: step(cluster, share) for cluster, share in record.shares.items()})
        for _, record in members
    ]


def rolled(
    record: Applied, spec: WorkloadSpec, states: SiteStates, live: Container[str], *, is_inspected: bool
) -> Applied:
    """Gives the latest version to the shares that have its pod template, and starts the rollout in the next cluster."""
    shares = dict(record.shares)
    outdated = {}
    for cluster, share in record.shares.items():
        state = states.current(cluster, spec.reference, share)
        has_started = share.phase == "active" and not (state and state.lacks_version)
        if share.is_wanted and share.revision != spec.revision and (has_started or not is_inspected):
            outdated[cluster] = share
        elif share.is_wanted and share.generation != record.generation:
            limit = share.max_unavailable if share.is_rolling else None
            shares[cluster] = replace(
                share, generation=record.generation, revision=spec.revision, max_unavailable=limit
            )
    # A cluster that is still busy with a template which has been replaced goes next, or nothing does.
    busy = {cluster for cluster, share in shares.items() if share.is_wanted and share.is_rolling}
    if not (outdated or busy):
        return replace(record, shares=shares, previous=None)
    candidates = [cluster for cluster in (busy or outdated) if cluster in live]
    if candidates and is_inspected and busy <= outdated.keys():
        lacking = {
            cluster: _lacking(spec, cluster, share, states) for cluster, share in shares.items() if share.is_wanted
        }
        cluster = min(candidates, key=lambda name: (-lacking[name], name))
        shares[cluster] = replace(
            shares[cluster],
            generation=record.generation,
            revision=spec.revision,
            is_rolling=True,
            max_unavailable=_limit(spec, lacking, cluster),
        )
    return replace(record, shares=shares)


def _limit(spec: WorkloadSpec, lacking: Mapping[str, int], cluster: str) -> int | None:
    """Returns how many replicas the rolling cluster may lack: the workload's limit, less what the others lack."""
    if spec.deployment is None:
        return None
    surges = scaled(spec.deployment.strategy.rolling_update.max_surge, spec.count, round_up=True) > 0
    elsewhere = sum(lacking.values()) - lacking[cluster]
    return max(spec.deployment.may_lack - elsewhere, 0 if surges else 1)


def _lacking(spec: WorkloadSpec, cluster: str, share: Share, states: SiteStates) -> int:
    progress = states.progress(cluster, spec.reference, share)
    return max(0, progress.desired - progress.ready) if progress else share.target


def _is_ready(spec: WorkloadSpec, cluster: str, share: Share, states: SiteStates) -> bool:
    progress = states.progress(cluster, spec.reference, share)
    return progress is not None and progress.ready >= (progress.desired if progress.is_autoscaled else share.target)


def _kept(share: Share) -> Share:
    return replace(share, is_wanted=True, phase="active")
