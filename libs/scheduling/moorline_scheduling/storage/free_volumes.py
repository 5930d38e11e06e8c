"""The volumes that claims of one shape could be bound to, by the nodes that reach them."""

import bisect
from collections.abc import Container

import numpy as np

from moorline_model.codec import encode
from moorline_model.k8s.storage import PersistentVolume, PersistentVolumeClaim
from moorline_scheduling.cache.node_table import Integers
from moorline_scheduling.cache.state import ClusterState


def can_bind(volume: PersistentVolume, claim: PersistentVolumeClaim, class_name: str) -> bool:
    """Returns whether the volume suits the claim, wherever it is."""
    wanted, spec = claim.spec, volume.spec
    if volume.metadata.deletion_timestamp or volume.size < claim.size or spec.volume_mode != wanted.volume_mode:
        return False
    if spec.volume_attributes_class_name != wanted.volume_attributes_class_name:
        return False
    if volume.class_name != class_name:
        return False
    if spec.claim_ref:
        return volume.points_at(claim)
    return (
        volume.status.phase in ("Available", "")
        and set(wanted.access_modes) <= set(spec.access_modes)
        and (wanted.selector is None or wanted.selector.matches(volume.metadata.labels))
    )


class FreeVolumes:
    """Some volumes. Those with the same node affinity, as in one zone, share a list."""

    def __init__(self, state: ClusterState) -> None:
        self.unseen: set[str] = set()
        """The volumes that may have to be added or removed."""
        self.counts: Integers = np.zeros(len(state.table), np.int64)
        """By row, how many of them the node reaches."""
        self._state = state
        self._lists: dict[bytes, list[tuple[int, str]]] = {}
        """By node affinity: each volume's size and name, in order."""
        self._lists_of: dict[int, list[list[tuple[int, str]]]] = {}
        self._members: dict[str, PersistentVolume] = {}

    @staticmethod
    def suiting(state: ClusterState, claim: PersistentVolumeClaim, class_name: str) -> "FreeVolumes":
        """Returns the volumes that suit the claim, and that are neither reserved nor meant for any claim."""
        volumes = state.objects(PersistentVolume)
        spec = claim.spec
        shape = claim.size, spec.volume_mode, spec.volume_attributes_class_name, spec.access_modes, spec.selector
        key = encode((class_name, shape))

        def begin() -> FreeVolumes:
            new = FreeVolumes(state)
            new.unseen.update(name for _, name in volumes)
            state.storage.follow_volumes(key, new.unseen)
            return new

        free = state.storage.derived(key, PersistentVolume, begin)
        while free.unseen:
            state.budget.check()
            name = free.unseen.pop()
            free.discard(name)
            volume = volumes.get(("", name))
            is_free = volume and not volume.spec.claim_ref and not state.volumes.is_taken(name)
            if volume and is_free and can_bind(volume, claim, class_name):
                free.add(volume)
        return free

    def add(self, volume: PersistentVolume) -> None:
        required = volume.spec.node_affinity.required
        rows = self._state.storage.rows_of(required)
        if (reach := encode(required)) not in self._lists:
            self._lists[reach] = []
            for row in rows.tolist():
                self._lists_of.setdefault(row, []).append(self._lists[reach])
        bisect.insort(self._lists[reach], (volume.size, volume.name))
        self._members[volume.name] = volume
        self.counts[rows] += 1

    def discard(self, name: str) -> None:
        if volume := self._members.pop(name, None):
            required = volume.spec.node_affinity.required
            self._lists[encode(required)].remove((volume.size, name))
            self.counts[self._state.storage.rows_of(required)] -= 1

    def smallest_on(self, row: int, taken: Container[str]) -> str:
        """Returns the smallest volume that the node reaches and that is not `taken`, or else an empty name."""
        heads = (next((one for one in own if one[1] not in taken), None) for own in self._lists_of.get(row, ()))
        return min(filter(None, heads), default=(0, ""))[1]
