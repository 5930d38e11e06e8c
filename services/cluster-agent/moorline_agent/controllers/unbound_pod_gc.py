"""Deletes the fleet pods that a failed or interrupted commit left unbound. Nothing else would ever bind one."""

from moorline_agent.cluster import Cluster, claim_keys, is_fleet_pod
from moorline_agent.rollback import undo_bind
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, PeriodicController, Requeue
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.tasks import run_until_first
from moorline_model import kinds, names
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod

_SWEEP_SECONDS = 0.2
_LOCKED_SECONDS = 2.0


class UnboundPodGc:
    def __init__(self, cluster: Cluster, pod_locks: KeyedLock[Key], clock: Clock) -> None:
        self._cluster = cluster
        self._pod_locks = pod_locks
        self._seen_unbound: set[Key] = set()
        """Nearly all are being committed, and need nothing once that is over. So they are not queued at once."""
        self._controller = Controller("the removal of unbound pod", self._reconcile, clock, workers=8)
        self._sweeper = PeriodicController("the search for unbound pods", self._sweep, clock, period=_SWEEP_SECONDS)
        cluster.informer.listen(kinds.POD, self._on_pod)

    async def run(self) -> None:
        await run_until_first(self._controller.run(), self._sweeper.run())

    def _on_pod(self, _old: Pod | None, new: Pod | None) -> None:
        if new and not new.spec.node_name and is_fleet_pod(new):
            self._seen_unbound.add(new.key)

    async def _sweep(self) -> None:
        for key in [key for key in self._seen_unbound if not self._pod_locks.is_locked(key)]:
            self._seen_unbound.remove(key)
            if (pod := self._cluster.pod(key)) and self._is_abandoned(pod):
                self._controller.add(key)

    async def _reconcile(self, key: Key) -> Requeue | None:
        if self._pod_locks.is_locked(key):
            return Requeue(_LOCKED_SECONDS)
        async with self._pod_locks.hold(key):
            if (pod := self._cluster.pod(key)) and self._is_abandoned(pod):
                await undo_bind(self._cluster, pod, claim_keys(pod))
        return None

    def _is_abandoned(self, pod: Pod) -> bool:
        is_going = pod.metadata.deletion_timestamp and names.UNRECORDED_FINALIZER not in pod.metadata.finalizers
        return is_fleet_pod(pod) and not (pod.spec.node_name or is_going or self._cluster.is_placed(pod))
