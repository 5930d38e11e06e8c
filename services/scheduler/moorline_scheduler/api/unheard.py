"""Finds the pods that a recovering hub cannot delete yet, because a cluster that it awaits may be running them.

A record from before the recovery proves nothing: since the snapshot, the pod may have been placed elsewhere, or deleted
and submitted again. If the delete were accepted, that pod would be adopted later and stay.
"""

import asyncio
import contextlib
from collections.abc import Iterable

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.batching import batches
from moorline_common.bus.client import Bus
from moorline_common.errors import RemoteError
from moorline_common.sites.continuity import HubState
from moorline_model.codec import convert
from moorline_model.k8s.meta import Key, Object
from moorline_scheduler.store.lifecycle import Workload
from moorline_scheduler.store.workloads import WorkloadStore
from moorline_scheduling.fleet.affinity import allows

_PER_MESSAGE = 256


async def unheard_clusters(
    bus: Bus, store: WorkloadStore, hub: HubState, live: Iterable[str], pods: Iterable[Key]
) -> dict[Key, list[str]]:
    """Returns, for each pod that is in doubt, the awaited clusters that may have it."""
    if not hub.awaits("pods"):
        return {}
    records = {key: store.workloads.get(key) for key in pods}
    unheard = {key: _may_have(record, hub) for key, record in records.items()}
    placed: dict[str, list[m.Attempt]] = {cluster: [] for cluster in live}
    for key, record in records.items():
        if unheard[key] and record and record.stage == "placed" and record.cluster in placed:
            placed[record.cluster].append(record.attempt)
    asking = (
        _still_there(bus, cluster, some)
        for cluster, attempts in placed.items()
        for some in batches(attempts, _PER_MESSAGE)
    )
    confirmed = set[Key]().union(*await asyncio.gather(*asking))
    return {key: clusters for key, clusters in unheard.items() if clusters and key not in confirmed}


def _may_have(record: Workload | None, hub: HubState) -> list[str]:
    if record is None or record.submitted < hub.began:
        return list(hub.awaits("pods"))
    if record.is_dispatched:
        return []
    metadata = convert(record.pod, Object).metadata
    return [cluster for cluster in hub.awaits("pods") if allows(metadata, cluster, None)]


async def _still_there(bus: Bus, cluster: str, attempts: tuple[m.Attempt, ...]) -> set[Key]:
    """Returns the pods that the cluster has. The hub cannot have given their names to other pods."""
    with contextlib.suppress(RemoteError):
        outcomes = (await bus.call(subjects.INSPECT, m.Attempts(attempts), cluster)).outcomes
        return {attempt.pod for attempt, outcome in zip(attempts, outcomes, strict=True) if isinstance(outcome, m.Done)}
    return set()
