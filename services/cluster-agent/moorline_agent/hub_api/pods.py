"""Tells the hub what became of its pods: settles an unknown commit, reports on a bound pod, or removes one."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from moorline_agent.cluster import POD_LOCK_SECONDS, Cluster, claim_keys, created_at, is_fleet_pod
from moorline_agent.records.run_history import RunRecord
from moorline_agent.rollback import drop_pod_finalizer, undo_bind
from moorline_agent.scheduler.fencing import CommitFence
from moorline_agent.scheduler.nominations import Nominations
from moorline_common import messages as m
from moorline_common.bus.batching import batches
from moorline_common.errors import RemoteError, Unavailable
from moorline_common.runtime.keyed_lock import KeyedLock
from moorline_common.runtime.logs import DecisionLog
from moorline_model import kinds, names
from moorline_model.api.reports import Holdings
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.network.holdings import fixed_uses_of
from moorline_model.network.leases import lease_of
from moorline_model.reasons.text import clause
from moorline_model.texts import cut

_PAGE = 5000
_LONGEST_NOTE = 1000
log = logging.getLogger(__name__)
_decisions = DecisionLog(__name__)


class FleetPodApi:
    def __init__(
        self,
        cluster: Cluster,
        nominations: Nominations,
        fence: CommitFence,
        history: RunRecord,
        pod_locks: KeyedLock[Key],
    ) -> None:
        self._cluster = cluster
        self._nominations = nominations
        self._fence = fence
        self._history = history
        self._pod_locks = pod_locks

    async def settle(self, request: m.Attempts) -> m.Outcomes:
        """Bars commits whose answers were lost, undoes those that will not bind, and says what became of each."""
        return await self._answer_all(request, self._settle)

    async def inspect(self, request: m.Attempts) -> m.Outcomes:
        """Describes pods whose commits the hub has recorded."""
        return await self._answer_all(request, self._inspect)

    async def remove(self, request: m.Attempts) -> m.Outcomes:
        return await self._answer_all(request, self._remove)

    async def recorded(self, request: m.Attempts) -> m.Empty:
        """Takes the finalizer off pods whose commits the hub has recorded."""
        pods = filter(None, map(self._pod, request.attempts))
        for result in await asyncio.gather(*map(self._mark_recorded, pods), return_exceptions=True):
            if isinstance(result, BaseException):
                raise Unavailable(str(result)) if isinstance(result, RemoteError) else result
        return m.Empty()

    async def list_pods(self, request: m.ListTenants) -> m.Tenants:
        """Lists the fleet pods that are bound or nominated here."""
        after = request.after or ("", "")
        cached = self._cluster.informer.of(kinds.POD)
        fleet_pods = (pod for key, pod in cached.items() if key > after and is_fleet_pod(pod))
        keys = sorted(pod.key for pod in fleet_pods if pod.spec.node_name or self._nominations.of(pod))
        page = next(batches((self._listed(cached[key]) for key in keys), _PAGE), ())
        more = len(page) < len(keys)
        self._cluster.check_lead()
        history = self._history.report() if request.with_history and not more else m.RunHistory()
        return m.Tenants(pods=page, more=more, history=history)

    def _listed(self, pod: Pod) -> m.Tenant:
        metadata = pod.metadata
        nominee = self._nominations.of(pod)
        return m.Tenant(
            key=pod.key,
            workload=metadata.annotations[names.WORKLOAD],
            labels=metadata.labels,
            claims=tuple(pod.claim_names),
            fixed=fixed_uses_of(nominee.nomination.claims if nominee else self._cluster.claims_of(pod)),
            deleting=metadata.deletion_timestamp is not None,
            created=created_at(pod),
        )

    async def _mark_recorded(self, pod: Pod) -> Pod:
        """Lets the pod disappear when it is deleted, once the cluster will remember that it was here."""
        if names.UNRECORDED_FINALIZER not in pod.metadata.finalizers:
            return pod
        await self._history.add(pod.metadata.annotations[names.WORKLOAD])
        current = self._cluster.pod(pod.key)
        return await drop_pod_finalizer(self._cluster, current if current and current.uid == pod.uid else pod)

    async def _answer_all(self, request: m.Attempts, action: Callable[[m.Attempt], Awaitable[m.Outcome]]) -> m.Outcomes:
        async def answer(attempt: m.Attempt) -> m.Outcome:
            try:
                outcome = await action(attempt)
                self._cluster.check_lead()  # otherwise a successor may know better
            except RemoteError as error:
                return m.Unknown(str(error))
            except Exception as error:
                log.exception("cannot follow up pod %s", "/".join(attempt.pod))
                return m.Unknown(f"{type(error).__name__}: {error}")
            return outcome

        return m.Outcomes(tuple(await asyncio.gather(*map(answer, request.attempts))))

    def _pod(self, attempt: m.Attempt) -> Pod | None:
        pod = self._cluster.pod(attempt.pod)
        return pod if pod and pod.metadata.annotations.get(names.WORKLOAD) == attempt.workload else None

    async def _settle(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt)
        async with self._pod_locks.hold(attempt.pod, POD_LOCK_SECONDS):
            if (pod := self._pod(attempt)) and (nominee := self._nominations.of(pod)):
                verdict = self._nominations.verdict(nominee)
                return m.Unknown(clause(verdict), waiting=verdict)
            await self._cluster.refresh(kinds.POD, attempt.pod)
            pod = self._pod(attempt)
            if pod and not pod.spec.node_name:
                pod = await undo_bind(self._cluster, pod, claim_keys(pod))
            was_bound = pod is not None or attempt.workload in self._history
            _decisions.info("settled", attempt.pod, cluster=self._cluster.name, bound=was_bound)
            return await self._describe(attempt) if was_bound else m.Refused()

    async def _remove(self, attempt: m.Attempt) -> m.Outcome:
        self._fence.close(attempt)
        if (pod := self._pod(attempt)) and not pod.metadata.deletion_timestamp:
            await self._cluster.client.delete(kinds.POD, await self._mark_recorded(pod))
            _decisions.info("deleted", pod.key, cluster=self._cluster.name, node=pod.spec.node_name)
        return await self._inspect(attempt)

    async def _inspect(self, attempt: m.Attempt) -> m.Outcome:
        outcome = await self._describe(attempt)
        # Whether a pod that gives way has started after all is known only once its kubelet has stopped it.
        if (pod := self._pod(attempt)) and not (_is_giving_way(pod) and not _has_stopped(pod)):
            await self._mark_recorded(pod)
        return outcome

    async def _describe(self, attempt: m.Attempt) -> m.Outcome:
        if (pod := self._pod(attempt)) and not pod.spec.node_name:  # the watch has yet to show the bind
            await self._cluster.refresh(kinds.POD, attempt.pod)
        pod = self._pod(attempt)
        return self._describe_present(pod) if pod else self._describe_absent(attempt.pod)

    def _describe_present(self, pod: Pod) -> m.Done:
        note = ": ".join(filter(None, (pod.status.reason, pod.status.message)))
        if pod.metadata.deletion_timestamp:
            note = awaiting_stop(pod)
        claims = self._cluster.claims_of(pod)
        own = [claim for claim in claims if (lease := lease_of(claim)) is None or lease.pod_uid == pod.uid]
        gave_way = _is_giving_way(pod) and _has_stopped(pod) and not pod.has_started
        return m.Done(
            node=pod.spec.node_name,
            holdings=Holdings.of(own),
            phase="Pending" if gave_way else pod.status.phase,
            gave_way=gave_way,
            note=cut(note, _LONGEST_NOTE),
            fixed=fixed_uses_of(own),
        )

    def _describe_absent(self, key: Key) -> m.Outcome:
        """Says what a pod that is gone still holds."""
        namesake = self._cluster.pod(key)
        claims = self._cluster.informer.of(kinds.CLAIM)
        held = [claims[claim_key] for claim_key in sorted(self._cluster.claims_serving[key])]
        for claim in held:
            lease = lease_of(claim)
            if lease and lease.pod == key[1] and not (namesake and namesake.uid == lease.pod_uid):
                return m.Done(
                    node=lease.node,
                    holdings=Holdings.of([claim]),
                    phase="Deleted",
                    note=awaiting_release(lease.node),
                    fixed=fixed_uses_of(held),
                )
            if not lease and not self._cluster.pods_using[claim.key]:
                return m.Unknown(f"ResourceClaim {claim.name} is being deleted")
        return m.Gone()


def awaiting_stop(pod: Pod) -> str:
    return f"waiting for node {pod.spec.node_name} to stop the pod"


def awaiting_release(node: str) -> str:
    return f"waiting for node {node} to confirm that the pod's interfaces are gone"


def _is_giving_way(pod: Pod) -> bool:
    return names.GAVE_WAY in pod.metadata.annotations and pod.metadata.deletion_timestamp is not None


def _has_stopped(pod: Pod) -> bool:
    return pod.finished or pod.metadata.deletion_grace_period_seconds == 0
