"""An agent's cluster: its objects in memory, the engine's state, and writes that update both."""

import datetime
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from moorline_agent.config import AgentConfig
from moorline_common.runtime.clock import Clock
from moorline_kube.client import KubeClient, guarded
from moorline_kube.fenced_client import FencedClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s import kubevirt
from moorline_model.k8s.claims import DeviceStatus, ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind
from moorline_model.network.leases import NetworkLease, lease_of
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.state import ClusterState

T = TypeVar("T", bound=Object)
POD_SECONDS = 0.5
"""Of CPU, for one try at one pod. What it worked out is kept, so the next try goes further."""
POD_LOCK_SECONDS = 3.0
"""How long work waits for a pod's lock. Committing, settling and undoing a pod of one name each hold that lock."""
_OTHER_KINDS = (kinds.DEPLOYMENT, kinds.REPLICA_SET, kinds.STATEFUL_SET, kinds.SERVICE, kinds.ENDPOINT_SLICE)
"""The agent's controllers read these, and the engine does not."""


class Cluster:
    """It lasts from standing by until the end of one term as leader. Its client writes only during that term."""

    def __init__(
        self,
        client: KubeClient,
        config: AgentConfig,
        clock: Clock,
        check_lead: Callable[[], None],
        optional: Sequence[Kind[Any]] = (),
    ) -> None:
        """`optional` has the kinds that the agent reads and that only some clusters serve, as far as this one does."""
        self.name = config.cluster
        self.config = config
        self.check_lead = check_lead
        self.client = FencedClient(client, check_lead)
        self.optional = optional
        self.informer = Informer(self.client, (*kinds.PLACEMENT_INPUTS, *optional, *_OTHER_KINDS), clock)
        self.state = ClusterState(
            config.cluster,
            config.labels,
            budget=Budget(clock.cpu_time, POD_SECONDS),
            runs_containers=not config.simulated,
        )
        self.pods_using = self.informer.index(kinds.POD, _claims_used_by)
        """From a claim to the unfinished pods that name it."""
        self.claims_serving = self.informer.index(kinds.CLAIM, _pods_served_by)
        """From a pod to the claims that were made for it or hold its lease."""
        self.launchers_of = self.informer.index(kinds.POD, _instance_run_by)
        """From a VirtualMachineInstance to the pods that name it as their controller."""
        self.replicas_of = self.informer.index(kinds.POD, lambda pod: controller_key(pod, kinds.REPLICA_SET.name))
        """From a ReplicaSet to its pods."""
        self.replica_sets_of = self.informer.index(
            kinds.REPLICA_SET, lambda replica_set: controller_key(replica_set, kinds.DEPLOYMENT.name)
        )
        """From a Deployment to its ReplicaSets."""
        self.state.networks_claims.serve_host_local = config.serve_host_local
        for kind in (*kinds.PLACEMENT_INPUTS, *optional):
            if kind.api_version != kinds.WHEREABOUTS and kind is not kinds.VM:
                self.informer.listen(kind, self._update_state)

    def has(self, kind: Kind[Any]) -> bool:
        """Returns whether the informer follows the kind."""
        return kind in self.optional or kind in _OTHER_KINDS

    def pod(self, key: Key) -> Pod | None:
        return self.informer.of(kinds.POD).get(key)

    def claim(self, key: Key) -> ResourceClaim | None:
        return self.informer.of(kinds.CLAIM).get(key)

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        return [claim for key in claim_keys(pod) if (claim := self.claim(key))]

    def is_placed(self, pod: Pod) -> bool:
        """Returns whether the pod is bound or reserved. The watch may have yet to show its node."""
        return pod.uid in self.state.pods.by_uid

    async def refresh(self, kind: Kind[T], key: Key) -> T | None:
        """Reads past the cache, and brings the cache up to date."""
        cached = self.informer.of(kind).get(key)
        current = await self.client.get(kind, key)
        if current:
            self.informer.put(kind, current)
        elif cached:
            self.informer.drop(kind, cached)
        return current

    async def create(self, kind: Kind[T], body: Json) -> T:
        return self.informer.put(kind, await self.client.create(kind, body))

    async def update(self, kind: Kind[T], target: T, patch: Json, *, status: bool = False) -> T:
        """Patches an object. Raises Conflict unless `target` is its current version."""
        updated = await self.client.update(kind, target.key, guarded(target, patch), status=status)
        return self.informer.put(kind, updated)

    async def set_device_statuses(self, claim: ResourceClaim, statuses: Sequence[DeviceStatus]) -> None:
        """Changes or appends entries of `status.devices`. Raises Conflict unless `claim` is its current version."""
        self.informer.put(kinds.CLAIM, await self.client.set_device_statuses(claim, statuses))

    def _update_state(self, old: Object | None, new: Object | None) -> None:
        if new:
            try:
                self.state.put(new)
            except Exception:
                self.state.note_unreadable(new, new.spec.node_name if isinstance(new, Pod) else None)
                raise
        elif old:
            self.state.remove(old)


def claim_keys(pod: Pod) -> list[Key]:
    return [(pod.namespace, name) for name in pod.claim_names]


def controller_key(subject: Object, kind: str) -> list[Key]:
    """Returns the key of the object's controller, if that is of this kind."""
    owner = subject.controller
    return [(subject.namespace, owner.name)] if owner and owner.kind == kind else []


def created_at(subject: Object) -> float:
    """Returns the object's time of creation in seconds since 1970, or 0 if it has none."""
    stamp = subject.metadata.creation_timestamp
    return datetime.datetime.fromisoformat(stamp).timestamp() if stamp else 0


def is_fleet_pod(pod: Pod) -> bool:
    """Returns whether the pod came from the hub."""
    return names.WORKLOAD in pod.metadata.annotations


def holds(pod: Pod | None, lease: NetworkLease) -> bool:
    """Returns whether this is the lease's pod, and has not ended."""
    return pod is not None and pod.uid == lease.pod_uid and not pod.finished


def _instance_run_by(pod: Pod) -> list[Key]:
    controller = kubevirt.controller_of(pod, kubevirt.INSTANCE) if pod.metadata.owner_references else None
    return [(pod.namespace, controller.name)] if controller else []


def _claims_used_by(pod: Pod) -> list[Key]:
    return [] if pod.finished else claim_keys(pod)


def _pods_served_by(claim: ResourceClaim) -> list[Key]:
    made_for = claim.metadata.annotations.get(names.MADE_FOR)
    pods = [(claim.namespace, made_for)] if made_for else []
    if (lease := lease_of(claim)) and lease.pod != made_for:
        pods.append((claim.namespace, lease.pod))
    return pods
