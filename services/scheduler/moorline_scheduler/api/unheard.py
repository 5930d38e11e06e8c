"""Finds the pods that a recovering hub cannot delete yet, because a cluster that it awaits may be running them.

If such a delete were accepted, the pod would be adopted later and stay.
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
from moorline_model.k8s.meta import Key
from moorline_scheduler.dispatch.constraints import awaited_homes
from moorline_scheduler.store.workloads import WorkloadStore

_PER_MESSAGE = 256


async def unheard_clusters(
    bus: Bus, store: WorkloadStore, hub: HubState, live: Iterable[str], pods: Iterable[Key]
) -> dict[Key, list[str]]:
    """Returns, for each pod that is in doubt, the awaited clusters that may have it."""
    if not hub.awaits("pods"):
        return {}
    records = {key: store.workloads.get(key) for key in pods}
    unheard = {key: awaited_homes(record, hub) for key, record in records.items()}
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


async def _still_there(bus: Bus, cluster: str, attempts: tuple[m.Attempt, ...]) -> set[Key]:
    """Returns the pods that the cluster has. The hub cannot have given their names to other pods."""
    with contextlib.suppress(RemoteError):
        outcomes = (await bus.call(subjects.INSPECT, m.Attempts(attempts), cluster)).outcomes
        return {attempt.pod for attempt, outcome in zip(attempts, outcomes, strict=True) if isinstance(outcome, m.Done)}
    return set()
