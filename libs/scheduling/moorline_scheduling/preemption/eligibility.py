"""Which pods may be made to leave for a pod, and which of them are spared first."""

import functools
import math
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass

from moorline_model.k8s.disruption import PodDisruptionBudget
from moorline_model.k8s.pods import Pod
from moorline_scheduling.cache.pods import PodInfo
from moorline_scheduling.cache.state import ClusterState

_NOT_STARTED = 10**14
"""Later than any time at which a pod started."""


@dataclass(frozen=True)
class Eligibility:
    below: float = -math.inf
    """Pods of a lower priority than this may be victims."""
    named: Collection[str] = ()
    """So may the pods with these UIDs."""
    doomed: Container[str] = ()
    """These are being evicted already, whatever their priority, and so cost nothing."""
    unbound: Container[str] = ()
    """These only have a nomination, which costs next to nothing to take away."""
    ended: Collection[str] = ()
    """These are gone, and their claims are about to be freed."""
    is_spared: Callable[[PodInfo], bool] = lambda _: False
    only_networks: bool = False
    """A victim is taken to free only its VLANs and addresses."""

    def admits(self, pod: PodInfo) -> bool:
        is_eligible = pod.priority < self.below or pod.uid in self.named or pod.uid in self.doomed
        return is_eligible and not self.is_spared(pod)

    def is_free(self, pod: PodInfo) -> bool:
        """Returns whether no running pod is lost by counting on what this one holds."""
        return pod.leaving or pod.uid in self.doomed or pod.uid in self.unbound

    def importance(self, pod: PodInfo) -> tuple[bool, bool, int, float, str, str]:
        """Sorts the pod to spare first to the front: by priority, and then the one that has run longest."""
        is_going = pod.leaving or pod.uid in self.doomed
        return is_going, pod.uid in self.unbound, -pod.priority, started_at(pod.started), pod.namespace, pod.name


def preempts_below(pod: Pod) -> float:
    return -math.inf if pod.spec.preemption_policy == "Never" else pod.spec.priority


def is_spared_by_kube_scheduler(state: ClusterState, waiting: Pod, running: PodInfo) -> bool:
    """Returns whether the running pod holds a claim and the waiting pod needs one. kube-scheduler frees no claims."""
    return bool(waiting.spec.resource_claims and state.claims_held_by(running.uid))


@functools.lru_cache(maxsize=1 << 14)
def started_at(start_time: str | None) -> int:
    """Returns a number that sorts as the time does: its digits, since the API server writes all times in UTC."""
    return int("".join(filter(str.isdecimal, (start_time or "")[:19])) or _NOT_STARTED)


class Budgets:
    """The cluster's PodDisruptionBudgets, read as kube-scheduler reads them."""

    def __init__(self, state: ClusterState) -> None:
        self._by_namespace: dict[str, list[PodDisruptionBudget]] = {}
        for budget in state.objects(PodDisruptionBudget).values():
            selector = budget.spec.selector
            if selector and (selector.match_labels or selector.match_expressions):
                self._by_namespace.setdefault(budget.namespace, []).append(budget)

    def violated_by(self, pods: Iterable[PodInfo]) -> set[str]:
        """Takes the pods from their budgets in order. Returns the UIDs of those that overdraw one."""
        left: dict[tuple[str, str], int] = {}
        violating = set()
        for pod in pods:
            for budget in self._covering(pod):
                allowed = budget.status.disruptions_allowed if budget.status else 0
                left[budget.key] = left.get(budget.key, allowed) - 1
                if left[budget.key] < 0:
                    violating.add(pod.uid)
        return violating

    def _covering(self, pod: PodInfo) -> list[PodDisruptionBudget]:
        """Returns the budgets that the pod's eviction would draw on."""
        return [
            budget
            for budget in self._by_namespace.get(pod.namespace, ())
            if pod.labels and budget.spec.selector and budget.spec.selector.matches(pod.labels)
            if not (budget.status and pod.name in budget.status.disrupted_pods)
        ]
