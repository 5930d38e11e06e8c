"""Runs the simulated controllers, makes their pods' claims, and collects what has lost its owner.

They act only on workloads whose pods Moorline schedules, since a simulated cluster has no other scheduler.
"""

import functools
from collections.abc import Awaitable, Callable
from typing import Any

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient, Listing
from moorline_kube.reflector import list_and_watch
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject
from moorline_model.applications.workloads import spec_path
from moorline_model.codec import plain
from moorline_model.k8s.meta import Object
from moorline_model.k8s.pods import ClaimStatus, Pod
from moorline_model.kinds import Kind
from moorline_model.nested import dig
from moorline_simulator.controllers import deployments, jobs, sets
from moorline_simulator.controllers.objects import (
    MADE_HERE,
    OWNED_KINDS,
    OWNER_KINDS,
    REPLICA_SET,
    ClusterObjects,
    owner_keys,
)


async def run_controllers(client: KubeClient, clock: Clock) -> None:
    """Starts with the first workload, so that a cluster of bare pods does not pay for a second cache of them."""

    async def until_one_exists(kind: Kind[LiveObject]) -> None:
        async for news in list_and_watch(client, kind, clock):
            found = news.objects if isinstance(news, Listing) else filter(None, [news.object])
            if any(_is_controlled(kind.name, workload) for workload in found):
                return

    await run_until_first(*map(until_one_exists, (*objects.WORKLOAD_KINDS.values(), REPLICA_SET)))
    await _Manager(ClusterObjects(client, clock)).run()


class _Manager:
    def __init__(self, cluster: ClusterObjects) -> None:
        self._cluster = cluster
        self._controller = Controller("the simulated controller of", self._reconcile, cluster.clock, workers=64)

    async def run(self) -> None:
        await run_until_first(self._cluster.informer.run(), self._work())

    async def _work(self) -> None:
        informer = self._cluster.informer
        await informer.synced()
        for kind in {*OWNER_KINDS.values(), *OWNED_KINDS}:
            informer.listen(kind, functools.partial(self._on_change, kind))
        informer.listen(kinds.NODE, self._on_node, existing=False)
        await self._controller.run()

    def _on_change(self, kind: Kind[Any], old: Object | None, new: Object | None) -> None:
        """Queues the object, its owner, and that one's owner."""
        value = new or old
        if value and kind.name in OWNER_KINDS and (kind is not kinds.POD or MADE_HERE in value.metadata.annotations):
            self._controller.add((kind.name, *value.key))
        while value and (owners := owner_keys(value)):
            owner_kind, _, name = owners[0][1].partition("/")
            self._controller.add((owner_kind, value.namespace, name))
            value = self._cluster.informer.of(OWNER_KINDS[owner_kind]).get((value.namespace, name))

    def _on_node(self, *_: object) -> None:
        for key in self._cluster.informer.of(OWNER_KINDS[objects.DAEMON_SET]):
            self._controller.add((objects.DAEMON_SET, *key))

    async def _reconcile(self, item: tuple[str, str, str]) -> Requeue | None:
        kind, key = item[0], item[1:]
        cluster = self._cluster
        owner = cluster.informer.of(OWNER_KINDS[kind]).get(key)
        uid = owner.uid if owner and not (isinstance(owner, Pod) and owner.finished) else None
        has_orphans = False
        for owned_kind in OWNED_KINDS:
            orphans = [one for one in cluster.owned(owned_kind, kind, key) if one.controller.uid != uid]
            has_orphans |= bool(orphans)
            await cluster.delete(owned_kind, orphans)
        if not (owner and uid) or has_orphans or owner.metadata.deletion_timestamp or not _is_controlled(kind, owner):
            return None
        return await _SYNCS[kind](cluster, owner)


def _is_controlled(kind: str, value: LiveObject | Pod) -> bool:
    if isinstance(value, Pod):
        return True
    return bool(dig(value.spec, *spec_path(kind)[1:], "template", "spec", "schedulerName") == names.SCHEDULER)


async def _make_claims(cluster: ClusterObjects, pod: Pod) -> Requeue | None:
    wanted = [entry for entry in pod.spec.resource_claims if entry.resource_claim_template_name]
    if len(pod.status.resource_claim_statuses) == len(wanted):
        return None
    statuses = []
    for entry in wanted:
        template = cluster.informer.of(kinds.TEMPLATE).get((pod.namespace, entry.resource_claim_template_name or ""))
        if template is None:
            return Requeue(1)
        name = f"{pod.name}-{entry.name}-{pod.uid[:5]}"
        if (pod.namespace, name) not in cluster.informer.of(kinds.CLAIM):
            await cluster.make(kinds.CLAIM, kinds.POD, pod, plain(template.instance(name)), name)
        statuses.append(ClaimStatus(entry.name, name))
    await cluster.update(kinds.POD, pod, {"status": {"resourceClaimStatuses": plain(statuses)}}, status=True)
    return None


_SYNCS: dict[str, Callable[[ClusterObjects, Any], Awaitable[Requeue | None]]] = {
    objects.DEPLOYMENT: deployments.sync_deployment,
    REPLICA_SET.name: deployments.sync_replica_set,
    objects.STATEFUL_SET: sets.sync_stateful_set,
    objects.DAEMON_SET: sets.sync_daemon_set,
    objects.JOB: jobs.sync_job,
    objects.CRON_JOB: jobs.sync_cron_job,
    kinds.POD.name: _make_claims,
}
