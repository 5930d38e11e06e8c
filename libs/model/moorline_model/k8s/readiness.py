"""The status that each of Moorline's custom resources has, in the form that `kubectl wait`, Helm and Flux read."""

from moorline_model.codec import Json, plain
from moorline_model.k8s.meta import Condition, Object, Open


class ReadyCondition(Condition, frozen=True):
    observed_generation: int = 0


class ResourceStatus(Open, frozen=True):
    observed_generation: int = 0
    conditions: tuple[ReadyCondition, ...] = ()


def ready_status(value: Object, old: ResourceStatus, *, is_ready: bool, reason: str, message: str, now: str) -> Json:
    """Returns the status for this generation of the object. The condition keeps its time until its truth changes."""
    truth = str(is_ready)
    since = next((condition.last_transition_time for condition in old.conditions if condition.status == truth), now)
    generation = value.metadata.generation
    ready = ReadyCondition("Ready", truth, reason, message, since, generation)
    status: Json = plain(ResourceStatus(generation, (ready,)))
    return status
