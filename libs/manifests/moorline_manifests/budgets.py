"""What Kubernetes' disruption controller would write into a PodDisruptionBudget that comes without a status."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_model.k8s.deployments import scaled
from moorline_model.k8s.disruption import BudgetStatus, PodDisruptionBudget
from moorline_model.k8s.pods import Pod


def with_status(budget: PodDisruptionBudget, bound: Iterable[Pod]) -> PodDisruptionBudget:
    """Counts the bound pods in the files. One that shows no `Ready` condition is taken to be healthy."""
    spec = budget.spec
    if budget.status or spec.selector is None:
        return budget
    pods = [pod for pod in bound if pod.namespace == budget.namespace and not pod.finished]
    pods = [pod for pod in pods if spec.selector.matches(pod.metadata.labels)]
    healthy = sum((pod.is_ready or not pod.condition("Ready")) and not pod.metadata.deletion_timestamp for pod in pods)
    needed = scaled(spec.min_available, len(pods), round_up=True)
    if spec.max_unavailable is not None:
        needed = len(pods) - scaled(spec.max_unavailable, len(pods), round_up=True)
    return replace(budget, status=BudgetStatus(disruptions_allowed=max(0, healthy - needed)))
