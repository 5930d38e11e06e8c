"""StatefulSets, as far as they say which members exist, and which are to be updated."""

from moorline_model.k8s.meta import Object, Open


class Ordinals(Open, frozen=True):
    start: int = 0


class RollingUpdate(Open, frozen=True):
    partition: int = 0


class UpdateStrategy(Open, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate | None = None


class StatefulSetSpec(Open, frozen=True):
    replicas: int = 1
    ordinals: Ordinals = Ordinals()
    update_strategy: UpdateStrategy = UpdateStrategy()


class StatefulSetStatus(Open, frozen=True):
    update_revision: str = ""


class StatefulSet(Object, frozen=True):
    spec: StatefulSetSpec = StatefulSetSpec()
    status: StatefulSetStatus = StatefulSetStatus()

    @property
    def members_to_update(self) -> int:
        """Returns how many members the set's controller brings to a new revision by itself."""
        strategy = self.spec.update_strategy
        held_back = strategy.rolling_update.partition if strategy.rolling_update else 0
        return 0 if strategy.type == "OnDelete" else max(0, self.spec.replicas - held_back)

    def has_member(self, pod_name: str) -> bool:
        """Returns whether the set's controller wants a pod of this name."""
        ordinal = ordinal_of(pod_name, self.name)
        return ordinal is not None and 0 <= ordinal - self.spec.ordinals.start < self.spec.replicas


def ordinal_of(pod_name: str, set_name: str) -> int | None:
    """Returns the number in a member's name, or None if no member of that set has such a name."""
    stem, _, number = pod_name.rpartition("-")
    return int(number) if stem == set_name and number.isdecimal() else None
