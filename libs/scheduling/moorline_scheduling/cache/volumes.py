"""The volumes that reservations have chosen for unbound claims, before the API server shows that."""

from collections import Counter
from collections.abc import Callable, Iterator

from moorline_model.codec import Record
from moorline_model.k8s.meta import Key
from moorline_scheduling.cache.change_log import ChangeLog


class VolumeBinding(Record, frozen=True):
    """How one unbound PersistentVolumeClaim is to get its volume."""

    claim: Key
    node: str
    volume: str = ""
    """The PersistentVolume to bind. Without one, a volume is provisioned for the node."""
    provisioner: str = ""


class AssumedVolumes:
    """Pods that share a claim each hold the same binding."""

    def __init__(self, changes: ChangeLog, on_volume: Callable[[str], None]) -> None:
        """`on_volume` is called with each volume that is taken or freed."""
        self._on_volume = on_volume
        self._holds: Counter[str] = Counter()
        self._changes = changes
        self._by_claim: dict[Key, list[VolumeBinding]] = {}

    def __iter__(self) -> Iterator[VolumeBinding]:
        return (holds[0] for holds in self._by_claim.values())

    def count(self, binding: VolumeBinding, sign: int) -> None:
        """Adds a hold if `sign` is +1, and removes one if it is -1."""
        self._changes.on_undo(self.count, binding, -sign)
        if binding.volume:
            self._holds[binding.volume] += sign
            if not self._holds[binding.volume]:
                del self._holds[binding.volume]
            self._on_volume(binding.volume)
        holds = self._by_claim.setdefault(binding.claim, [])
        if sign > 0:
            holds.append(binding)
        else:
            holds.remove(binding)
        if not holds:
            del self._by_claim[binding.claim]

    def of(self, claim: Key) -> VolumeBinding | None:
        return self._by_claim[claim][0] if claim in self._by_claim else None

    def is_taken(self, volume: str) -> bool:
        return volume in self._holds
