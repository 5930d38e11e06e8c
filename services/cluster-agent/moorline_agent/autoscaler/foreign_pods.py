"""The pods that other schedulers have found no node for. Node groups grow for them as for Moorline's own."""

from collections.abc import Callable

from moorline_agent.cluster import Cluster, created_at
from moorline_agent.controllers.events import EventRecorder
from moorline_model import kinds, names
from moorline_model.k8s.foreign_pods import for_estimate
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import Pod
from moorline_model.reasons.verdicts import ScaleUpStatus
from moorline_scheduling.resolved_pod import pod_signature
from moorline_scheduling.scale_up.forecast import EXPENDABLE_BELOW


class ForeignPods:
    def __init__(self, cluster: Cluster, events: EventRecorder, on_change: Callable[[], None]) -> None:
        self._events = events
        self._on_change = on_change
        self._waiting: dict[Key, tuple[str, Pod]] = {}
        """Each pod with its signature."""
        self._told: dict[Key, ScaleUpStatus] = {}
        cluster.informer.listen(kinds.POD, self._on_pod)

    def wanting_nodes(self) -> list[list[Pod]]:
        """Returns them by signature, most urgent first."""
        groups: dict[str, list[Pod]] = {}
        for signature, pod in sorted(self._waiting.values(), key=lambda entry: urgency(entry[1])):
            groups.setdefault(signature, []).append(pod)
        return list(groups.values())

    def set_scale_up(self, pod: Pod, status: ScaleUpStatus) -> None:
        """Says in an event what the groups can do. The pod's condition belongs to its own scheduler."""
        if pod.key not in self._waiting or self._told.get(pod.key) == status:
            return
        self._told[pod.key] = status
        if status.group:
            self._events.normal(pod, "TriggeredScaleUp", f"It fits a node that is to be added to {status.group}.")
        elif status.verdicts:
            reasons = " ".join(f"{verdict.group}: {verdict.reason}." for verdict in status.verdicts)
            self._events.normal(pod, "NotTriggerScaleUp", f"No group can add a suitable node. {reasons}")

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new and _wants_node(new):
            is_news = new.key not in self._waiting
            pod = for_estimate(new)
            self._waiting[new.key] = pod_signature(pod), pod
            if is_news:
                self._on_change()
        elif old and self._waiting.pop(old.key, None):
            self._told.pop(old.key, None)


def urgency(pod: Pod) -> tuple[int, float]:
    return -pod.spec.priority, created_at(pod)


def _wants_node(pod: Pod) -> bool:
    spec = pod.spec
    if spec.node_name or spec.scheduler_name == names.SCHEDULER or spec.priority < EXPENDABLE_BELOW:
        return False
    if pod.finished or pod.metadata.deletion_timestamp or pod.status.nominated_node_name:
        return False
    scheduled = pod.condition("PodScheduled")
    return scheduled is not None and (scheduled.status, scheduled.reason) == ("False", "Unschedulable")
