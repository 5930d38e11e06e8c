"""Tells the hub what became of its pods: settles an unknown commit, reports on a bound pod, or removes one."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from moorline_agent import binding
from moorline_agent.cluster import Cluster
from moorline_agent.fencing import Fence
from moorline_common import messages as m
from moorline_common.errors import Unavailable
from moorline_kube.port import FAILURES
from moorline_model import kinds, names
from moorline_model.leases import lease_of
from moorline_model.pods import Pod
from moorline_model.reports import Holdings


class Tracking:
    def __init__(self, cluster: Cluster, fence: Fence) -> None:
        self._cluster, self._fence = cluster, fence

    async def settle(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._settle)

    async def recorded(self, request: m.Attempts) -> m.Empty:
        """The hub knows of these commits now, so their pods may disappear when they are deleted."""
        pods = filter(None, map(self._pod, request.attempts))
        for result in await asyncio.gather(*(binding.let_go(self._cluster, p) for p in pods), return_exceptions=True):
            if isinstance(result, BaseException):
                raise Unavailable(str(result)) if isinstance(result, FAILURES) else result
        return m.Empty()

    async def inspect(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._inspect)

    async def find(self, request: m.Attempts) -> m.Attempts:
        """Those whose pods are bound here, by whichever attempt. It changes nothing."""
        return m.Attempts(tuple(each for each in request.attempts if (pod := self._pod(each)) and pod.spec.node_name))

    async def remove(self, request: m.Attempts) -> m.Outcomes:
        return await self._each(request, self._remove)

    async def _each(self, request: m.Attempts, action: Callable[[m.Attempt], Awaitable[m.Outcome]]) -> m.Outcomes:
        async def one(attempt: m.Attempt) -> m.Outcome:
            try:
                outcome = await action(attempt)
                self._cluster.check_lead()  # otherwise a successor may know better
            except FAILURES as error:
                return m.Unknown(str(error))
            return outcome

        return m.Outcomes(tuple(await asyncio.gather(*map(one, request.attempts))))

    def _pod(self, attempt: m.Attempt) -> Pod | None:
        pod = self._cluster.cache.of(kinds.POD).get(attempt.pod)
        return pod if pod and pod.metadata.annotations.get(names.WORKLOAD) == attempt.workload else None

    async def _settle(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt, time.monotonic())
        async with self._cluster.turn(attempt.pod):
            await self._cluster.refresh(kinds.POD, attempt.pod)
            pod = self._pod(attempt)
            if pod and not pod.spec.node_name:
                pod = await binding.undo(self._cluster, pod, [(pod.namespace, name) for name in pod.claim_names])
            return await self._describe(attempt) if pod else m.Refused()

    async def _remove(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt, time.monotonic())
        if (pod := self._pod(attempt)) and not pod.metadata.deletion_timestamp:
            await self._cluster.delete(kinds.POD, await binding.let_go(self._cluster, pod))
        return await self._inspect(attempt)

    async def _inspect(self, attempt: m.Attempt) -> m.Outcome:
        """The hub asks this only about a commit that it has recorded."""
        outcome = await self._describe(attempt)
        if pod := self._pod(attempt):
            await binding.let_go(self._cluster, pod)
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
            return m.Done(pod.spec.node_name, Holdings.of(own), None, pod.status.phase, note)
        claims = cluster.cache.of(kinds.CLAIM)
        namesake = cluster.cache.of(kinds.POD).get(attempt.pod)
        for claim in (claims[key] for key in sorted(cluster.belongings[attempt.pod])):
            if (
                (lease := lease_of(claim))
                and lease.pod == attempt.pod[1]
                and not (namesake and namesake.uid == lease.pod_uid)
            ):
                note = f"waiting for node {lease.node} to confirm that the pod's interfaces are gone"
                return m.Done(lease.node, Holdings.of([claim]), None, "Deleted", note)
            if not lease and not cluster.users[claim.key]:
                return m.Unknown(f"ResourceClaim {claim.name} is being deleted")
        return m.Gone()
