"""Has a pod made anew by its controller, if it lacks claim references only because it is older than the webhook.

The references cannot be added to a pod that exists, so it would wait for ever. A pod that is newer than the webhook's
configuration is left alone, since its replacement would be no better.
"""

from moorline_agent.cluster import Cluster, created_at
from moorline_agent.controllers.eviction import Evictor
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller, Requeue
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, codes_of

_UPTAKE_SECONDS = 2
"""How long the API server may take to act on a new configuration."""
_AGAIN_SECONDS = 10


class UnlistedClaims:
    def __init__(self, cluster: Cluster, evictor: Evictor, configuration: str | None, clock: Clock) -> None:
        """`configuration` names the webhook's configuration, if this agent serves one."""
        self._cluster = cluster
        self._evictor = evictor
        self._configuration = configuration
        self._controller = Controller("the claim references of pod", self._reconcile, clock)

    async def run(self) -> None:
        await self._controller.run()

    def on_unschedulable(self, pod: Pod, verdict: Verdict) -> None:
        if pod.controller and ReasonCode.CLAIM_UNLISTED in codes_of(verdict):
            self._controller.add_after((pod.key, pod.uid), _UPTAKE_SECONDS)

    async def _reconcile(self, subject: tuple[Key, str]) -> Requeue | None:
        key, uid = subject
        if not (self._configuration and self._waiting_pod(key, uid)):
            return None
        configuration = await self._cluster.client.get(kinds.MUTATING_WEBHOOKS, ("", self._configuration))
        if configuration is None:
            return Requeue(_AGAIN_SECONDS)
        pod = self._waiting_pod(key, uid)
        if pod and created_at(pod) <= created_at(configuration) + _UPTAKE_SECONDS:
            message = "The pod was made before Moorline's webhook was there, so its controller has to make it anew."
            await self._evictor.evict(pod, "ClaimUnlisted", message)
        return None

    def _waiting_pod(self, key: Key, uid: str) -> Pod | None:
        pod = self._cluster.pod(key)
        return pod if pod and pod.uid == uid and not (pod.spec.node_name or pod.metadata.deletion_timestamp) else None
