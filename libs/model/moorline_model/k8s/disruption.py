"""PriorityClasses and PodDisruptionBudgets: who may displace whom, and how many at once."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from moorline_model.k8s.meta import LabelSelector, Object, ObjectMeta, Open
from moorline_model.k8s.pods import PodSpec, PreemptionPolicy


class PriorityClass(Object, frozen=True):
    UNREAD = None
    value: int = 0
    global_default: bool = False
    preemption_policy: PreemptionPolicy = "PreemptLowerPriority"


_BUILT_IN = (
    PriorityClass(ObjectMeta("system-cluster-critical"), 2_000_000_000),
    PriorityClass(ObjectMeta("system-node-critical"), 2_000_001_000),
)


def by_class_name(classes: Iterable[PriorityClass]) -> dict[str, PriorityClass]:
    """Returns the class that each `priorityClassName` stands for. The empty name has the lowest `globalDefault`."""
    named = {one.name: one for one in (*_BUILT_IN, *classes)}
    defaults = [one for one in named.values() if one.global_default]
    return named | ({"": min(defaults, key=lambda one: one.value)} if defaults else {})


def with_priority(spec: PodSpec, classes: Iterable[PriorityClass]) -> PodSpec | None:
    """Returns the spec as admission leaves it, or None if none of the classes is the pod's."""
    if (own := by_class_name(classes).get(spec.priority_class_name)) is None:
        return None
    policy: PreemptionPolicy = "Never" if spec.preemption_policy == "Never" else own.preemption_policy
    return replace(spec, priority=own.value, preemption_policy=policy)


class BudgetSpec(Open, frozen=True):
    selector: LabelSelector | None = None
    min_available: Any = None
    max_unavailable: Any = None


class BudgetStatus(Open, frozen=True):
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus | None = None
