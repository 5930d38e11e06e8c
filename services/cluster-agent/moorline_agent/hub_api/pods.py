"""Tells the hub what became of its pods: settles an unknown commit, reports on a bound pod, or removes one."""

import asyncio
import datetime
import logging
import time
from collections.abc import Awaitable, Callable

from moorline_agent.cluster import TURN_SECONDS, Cluster
from moorline_agent.records.run_history import RunRecord
from moorline_agent.scheduler import binder
from moorline_agent.scheduler.fencing import CommitFence
from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.errors import Unavailable
from moorline_kube.client import API_ERRORS
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings
from moorline_model.k8s.pods import Pod
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.network.leases import lease_of
from moorline_model.texts import cut

_PAGE = 5000
_LONGEST_NOTE = 1000
log = logging.getLogger(__name__)


class FleetPodApi:
    def __init__(self, cluster: Cluster, fence: CommitFence, history: RunRecord) -> None:
        self._cluster, self._fence, self._history = cluster, fence, history

    async def settle(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._settle)

    async def recorded(self, request: m.Attempts) -> m.Empty:
        """The hub knows of these commits now, so their pods may disappear when they are deleted."""
        pods = filter(None, map(self._pod, request.attempts))
        for result in await asyncio.gather(*map(self._let_go, pods), return_exceptions=True):
            if isinstance(result, BaseException):
                raise Unavailable(str(result)) if isinstance(result, API_ERRORS) else result
        return m.Empty()

    async def inspect(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._inspect)

    async def tenants(self, request: m.ListTenants) -> m.Tenants:
        """Lists the fleet pods that are bound here."""
        after = request.after or ("", "")
        pods = [
            pod
            for key, pod in self._cluster.informer.of(kinds.POD).items()
            if key > after and pod.spec.node_name and names.WORKLOAD in pod.metadata.annotations
        ]
        page = next(batches(map(self._tenant, sorted(pods, key=lambda pod: pod.key)), _PAGE), ())
        more = len(page) < len(pods)
        self._cluster.check_lead()
        return m.Tenants(page, more, self._history.report() if request.with_history and not more else m.RunHistory())

    def _tenant(self, pod: Pod) -> m.Tenant:
        metadata, fixed = pod.metadata, fixed_uses_of(self._cluster.claims_of(pod))
        deleting = metadata.deletion_timestamp is not None
        created = datetime.datetime.fromisoformat(metadata.creation_timestamp or "1970-01-01T00:00:00Z").timestamp()
        workload = metadata.annotations[names.WORKLOAD]
        return m.Tenant(pod.key, workload, metadata.labels, tuple(pod.claim_names), fixed, deleting, created)

    async def _let_go(self, pod: Pod) -> Pod:
        """Lets the pod disappear when it is deleted, once the cluster will remember that it was here."""
        if names.UNRECORDED_FINALIZER not in pod.metadata.finalizers:
            return pod
        await self._history.add(pod.metadata.annotations[names.WORKLOAD])
        current = self._cluster.informer.of(kinds.POD).get(pod.key)
        return await binder.let_go(self._cluster, current if current and current.uid == pod.uid else pod)

    async def remove(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._remove)

    async def _each(self, request: m.Attempts, action: Callable[[m.Attempt], Awaitable[m.Outcome]]) -> m.Outcomes:
        async def one(attempt: m.Attempt) -> m.Outcome:
            try:
                outcome = await action(attempt)
                self._cluster.check_lead()  # otherwise a successor may know better
            except API_ERRORS as error:
                return m.Unknown(str(error))
            except Exception as error:
                log.exception("cannot follow up pod %s", "/".join(attempt.pod))
                return m.Unknown(f"{type(error).__name__}: {error}")
            return outcome

        return m.Outcomes(tuple(await asyncio.gather(*map(one, request.attempts))))

    def _pod(self, attempt: m.Attempt) -> Pod | None:
        pod = self._cluster.informer.of(kinds.POD).get(attempt.pod)
        return pod if pod and pod.metadata.annotations.get(names.WORKLOAD) == attempt.workload else None

    async def _settle(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt, time.monotonic())
        async with self._cluster.turn(attempt.pod, TURN_SECONDS):
            await self._cluster.refresh(kinds.POD, attempt.pod)
            pod = self._pod(attempt)
            if pod and not pod.spec.node_name:
                pod = await binder.undo(self._cluster, pod, [(pod.namespace, name) for name in pod.claim_names])
            return await self._describe(attempt) if pod or attempt.workload in self._history else m.Refused()

    async def _remove(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt, time.monotonic())
        if (pod := self._pod(attempt)) and not pod.metadata.deletion_timestamp:
            await self._cluster.delete(kinds.POD, await self._let_go(pod))
        return await self._inspect(attempt)

    async def _inspect(self, attempt: m.Attempt) -> m.Outcome:
        """The hub asks this only about a commit that it has recorded."""
        outcome = await self._describe(attempt)
        if pod := self._pod(attempt):
            await self._let_go(pod)
        return outcome

    async def _describe(self, attempt: m.Attempt) -> m.Outcome:
        cluster = self._cluster
        if (pod := self._pod(attempt)) and not pod.spec.node_name:  # the watch has yet to show the bind
            await cluster.refresh(kinds.POD, attempt.pod)
        if pod := self._pod(attempt):
            note = ": ".join(filter(None, (pod.status.reason, pod.status.message)))
            if pod.metadata.deletion_timestamp:
                note = f"waiting for node {pod.spec.node_name} to stop the pod"
            own = [c for c in cluster.claims_of(pod) if (lease := lease_of(c)) is None or lease.pod_uid == pod.uid]
            return m.Done(
                pod.spec.node_name,
                Holdings.of(own),
                None,
                pod.status.phase,
                cut(note, _LONGEST_NOTE),
                fixed_uses_of(own),
            )
        claims = cluster.informer.of(kinds.CLAIM)
        namesake = cluster.informer.of(kinds.POD).get(attempt.pod)
        held = [claims[key] for key in sorted(cluster.belongings[attempt.pod])]
        for claim in held:
            if (
                (lease := lease_of(claim))
                and lease.pod == attempt.pod[1]
                and not (namesake and namesake.uid == lease.pod_uid)
            ):
                note = f"waiting for node {lease.node} to confirm that the pod's interfaces are gone"
                return m.Done(lease.node, Holdings.of([claim]), None, "Deleted", note, fixed_uses_of(held))
            if not lease and not cluster.users[claim.key]:
                return m.Unknown(f"ResourceClaim {claim.name} is being deleted")
        return m.Gone()
