"""Has a pod made anew by its controller, if it was created before its definition named a `resourceName`.

A request cannot be added to a pod that exists. The webhook gives it to the pod's replacement.
"""

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.eviction import Evictor
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.multus.managed_pods import is_managed
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Unschedulable, Verdict, codes_of

_UPTAKE_SECONDS = 2
"""How long every replica of the webhook may take to see the definition."""


class UnrequestedResources:
    def __init__(self, cluster: Cluster, evictor: Evictor, clock: Clock) -> None:
        self._cluster = cluster
        self._evictor = evictor
        self._controller = Controller("the resource requests of pod", self._reconcile, clock)

    async def run(self) -> None:
        await self._controller.run()

    def on_unschedulable(self, pod: Pod, verdict: Verdict) -> None:
        if ReasonCode.RESOURCE_UNREQUESTED in codes_of(verdict) and pod.controller:
            self._controller.add_after((pod.key, pod.uid), _UPTAKE_SECONDS)

    async def _reconcile(self, subject: tuple[Key, str]) -> None:
        key, uid = subject
        pod = self._cluster.pod(key)
        namespace = self._cluster.informer.of(kinds.NAMESPACE).get(("", key[0]))
        if not (pod and pod.uid == uid and is_managed(namespace)) or pod.metadata.deletion_timestamp:
            return
        verdict = self._cluster.state.resolve(pod)
        if isinstance(verdict, Unschedulable) and ReasonCode.RESOURCE_UNREQUESTED in codes_of(verdict):
            resource = verdict.shortages[0].what
            message = f"The pod was made before its definition named {resource}, so its controller has to make it anew."
            await self._evictor.evict(pod, "ResourceUnrequested", message)
