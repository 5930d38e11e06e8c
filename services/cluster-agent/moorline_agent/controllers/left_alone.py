"""Tells each new pod of a managed namespace that asks for networks, and that Moorline does not take, why not."""

from moorline_agent.cluster import Cluster
from moorline_agent.controllers.events import EventRecorder
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.logs import DecisionLog
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.multus.managed_pods import asks_for_networks, is_managed, why_left_alone

_PASSED_BY = "it was created before the label or the webhook took effect, or was given the annotation later"

_log = DecisionLog(__name__)


class LeftAlonePods:
    def __init__(self, cluster: Cluster, events: EventRecorder, clock: Clock) -> None:
        self._cluster = cluster
        self._events = events
        self._controller = Controller("the event for pod", self._tell, clock)
        cluster.informer.listen(kinds.POD, self._on_pod)

    async def run(self) -> None:
        await self._controller.run()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old or not new or not asks_for_networks(new) or new.networks_claim or new.has_started or new.finished:
            return
        if is_managed(self._cluster.informer.of(kinds.NAMESPACE).get(("", new.namespace))):
            self._controller.add(new.key)

    async def _tell(self, key: Key) -> None:
        if pod := self._cluster.pod(key):
            reason = why_left_alone(pod) or _PASSED_BY
            _log.info("left-alone", key, cluster=self._cluster.name, reason=reason)
            await self._events.warning(pod, "LeftAlone", f"Moorline reserves nothing for this pod, since {reason}.")
