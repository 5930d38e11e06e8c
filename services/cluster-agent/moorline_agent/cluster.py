"""The leading agent's hold on its cluster: the cache, the placement state that it feeds, and guarded writes."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from moorline_agent.config import AgentConfig
from moorline_agent.scheduler.evaluator import POD_SECONDS, Evaluator
from moorline_agent.scheduler.pipelines import Pipelines
from moorline_common.errors import Unavailable
from moorline_kube.client import KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.kinds import Kind
from moorline_model.network.leases import lease_of
from moorline_scheduling.budget import Budget
from moorline_scheduling.cache.state import ClusterState

T = TypeVar("T", bound=Object)
TURN_SECONDS = 3.0
"""How long work that others are queued behind waits for a pod's turn."""


def fence() -> Json:
    """A patch that does nothing but move an object's version, so that any write still on its way to it fails."""
    return {"metadata": {"annotations": {names.FENCE: uuid.uuid4().hex}}}


class Index:
    """For each key, the objects that currently point to it."""

    def __init__(self, targets: Callable[[Any], list[Key]]) -> None:
        self.targets = targets
        self._sources: dict[Key, set[Key]] = {}

    def __getitem__(self, target: Key) -> set[Key]:
        return self._sources.get(target, set())

    def update(self, old: Object | None, new: Object | None) -> None:
        before, after = self.targets(old) if old else [], self.targets(new) if new else []
        if before == after:
            return
        for target in set(before):
            assert old
            self._sources[target].discard(old.key)
            if not self._sources[target]:
                del self._sources[target]
        for target in after:
            assert new
            self._sources.setdefault(target, set()).add(new.key)


def _used_claims(pod: Pod) -> list[Key]:
    return [] if pod.finished else [(pod.namespace, name) for name in pod.claim_names]


def _served_pods(claim: ResourceClaim) -> list[Key]:
    lease, metadata = lease_of(claim), claim.metadata
    pods = [(metadata.namespace, made)] if (made := metadata.annotations.get(names.MADE_FOR)) else []
    return [*pods, (metadata.namespace, lease.pod)] if lease and lease.pod != made else pods


class Cluster:
    def __init__(
        self, client: KubeClient, config: AgentConfig, check_lead: Callable[[], None], taint_rules: Kind[Any] | None
    ) -> None:
        self.client, self.config, self.check_lead = client, config, check_lead
        self.taint_rules = taint_rules
        """Their kind, as the cluster served it when the term began."""
        inputs = (*kinds.PLACEMENT_INPUTS, *filter(None, [taint_rules]))
        self.informer = Informer(client, inputs)
        self.state = ClusterState(config.cluster, config.labels, budget=Budget(time.thread_time, POD_SECONDS))
        self.evaluator = Evaluator(self.state)
        self.pipelines = Pipelines(config.pipelines)
        self.users = Index(_used_claims)
        """From a claim to the unfinished pods that name it."""
        self.belongings = Index(_served_pods)
        """From a pod to the claims that were made for it or hold its lease."""
        self._watchers: list[asyncio.Event] = []
        self._turns: dict[Key, tuple[asyncio.Lock, list[None]]] = {}
        self.informer.listen(kinds.POD, self.users.update)
        self.informer.listen(kinds.CLAIM, self.belongings.update)
        for kind in inputs:
            self.informer.listen(kind, self._changed)

    def watcher(self) -> asyncio.Event:
        """An event that is set on every change to the state."""
        self._watchers.append(asyncio.Event())
        return self._watchers[-1]

    def notify(self) -> None:
        for event in self._watchers:
            event.set()

    @contextlib.asynccontextmanager
    async def turn(self, pod: Key, patience: float | None = None) -> AsyncIterator[None]:
        """Committing, settling, undoing and removing a pod of one name take turns.

        Raises Unavailable if the turn does not come within `patience` seconds.
        """
        lock, waiting = self._turns.setdefault(pod, (asyncio.Lock(), []))
        waiting.append(None)
        try:
            try:
                async with asyncio.timeout(patience):
                    await lock.acquire()
            except TimeoutError:
                raise Unavailable("an earlier commit of the pod is still being written or undone") from None
            try:
                yield
            finally:
                lock.release()
        finally:
            waiting.pop()
            if not waiting:
                del self._turns[pod]

    def is_busy(self, pod: Key) -> bool:
        """Whether something has the pod's turn."""
        return pod in self._turns

    def claims_of(self, pod: Pod) -> list[ResourceClaim]:
        claims = self.informer.of(kinds.CLAIM)
        return [claims[pod.namespace, name] for name in pod.claim_names if (pod.namespace, name) in claims]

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
        self.check_lead()
        return self.informer.put(kind, await self.client.create(kind, body))

    async def update(self, kind: Kind[T], target: T, patch: Json, *, status: bool = False) -> T:
        """Fails with CONFLICT unless `target` is the current version."""
        self.check_lead()
        return self.informer.put(
            kind, await self.client.update(kind, target.key, guarded(target, patch), status=status)
        )

    async def delete(self, kind: Kind[T], target: T, *, unchanged: bool = False, force: bool = False) -> None:
        self.check_lead()
        await self.client.delete(kind, target, unchanged=unchanged, force=force)

    def _changed(self, old: Object | None, new: Object | None) -> None:
        if new:
            try:
                self.state.put(new)
            except Exception:
                self.state.note_unreadable(new, new.spec.node_name if isinstance(new, Pod) else None)
                raise
        elif old:
            self.state.remove(old)
        if not old and isinstance(new, ResourceClaim) and not (new.metadata.owner_references or _served_pods(new)):
            self.state.openings += 1  # a fleet pod may be waiting for a claim of this name
        self.notify()
