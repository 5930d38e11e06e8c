"""Has unbound volume claims bound as kube-scheduler does, and says how far that is. Its writes are never undone."""

from collections.abc import Iterable

from moorline_agent.cluster import Cluster
from moorline_kube.client import CONFLICT, api_error
from moorline_model import kinds
from moorline_model.k8s.storage import BOUND_BY_CONTROLLER, SELECTED_NODE, PersistentVolume, PersistentVolumeClaim
from moorline_scheduling.cache.volumes import VolumeBinding
from moorline_scheduling.storage.claims import bound_volume, class_of
from moorline_scheduling.storage.free_volumes import can_bind


class VolumeBinder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    async def write(self, bindings: Iterable[VolumeBinding]) -> None:
        """Points each chosen volume at its claim, and gives each other claim its node. Raises RemoteError."""
        for binding in bindings:
            claim = self._claim(binding)
            if claim is None or not self._awaits_us(claim) or self._is_written(binding, claim):
                continue
            if not binding.volume:
                patch = {"metadata": {"annotations": {SELECTED_NODE: binding.node}}}
                await self._cluster.update(kinds.VOLUME_CLAIM, claim, patch)
                continue
            volume = self._volume(binding)
            if volume is None or not can_bind(volume, claim, volume.class_name):
                raise api_error(CONFLICT, f"PersistentVolume {binding.volume} is no longer available")
            target = {"apiVersion": "v1", "kind": kinds.VOLUME_CLAIM.name, "namespace": claim.namespace}
            spec = {"claimRef": target | {"name": claim.name, "uid": claim.uid}}
            marks = {"annotations": {BOUND_BY_CONTROLLER: "yes"}}
            await self._cluster.update(kinds.VOLUME, volume, {"metadata": marks, "spec": spec})

    def are_made(self, bindings: Iterable[VolumeBinding]) -> bool:
        """Returns whether all the claims exist. Those of a fleet pod's ephemeral volumes come after the pod."""
        return all(map(self._claim, bindings))

    def are_bound(self, bindings: Iterable[VolumeBinding]) -> bool:
        return all(claim and bound_volume(self._cluster.state, claim) for claim in map(self._claim, bindings))

    def failure(self, bindings: Iterable[VolumeBinding]) -> str | None:
        """Says which of the writes has been taken back. A provisioner does that to ask for another node."""
        for binding in bindings:
            claim = self._claim(binding)
            if claim and self._awaits_us(claim) and not self._is_written(binding, claim):
                cause = f"PersistentVolume {binding.volume}" if binding.volume else f"a volume for node {binding.node}"
                return f"volume claim {claim.name} did not get {cause}"
        return None

    def _awaits_us(self, claim: PersistentVolumeClaim) -> bool:
        storage_class = class_of(self._cluster.state, claim)
        return not claim.spec.volume_name and storage_class is not None and storage_class.waits_for_consumer

    def _is_written(self, binding: VolumeBinding, claim: PersistentVolumeClaim) -> bool:
        if not binding.volume:
            return claim.metadata.annotations.get(SELECTED_NODE) == binding.node
        volume = self._volume(binding)
        return volume is not None and volume.points_at(claim)

    def _claim(self, binding: VolumeBinding) -> PersistentVolumeClaim | None:
        return self._cluster.informer.of(kinds.VOLUME_CLAIM).get(binding.claim)

    def _volume(self, binding: VolumeBinding) -> PersistentVolume | None:
        return self._cluster.informer.of(kinds.VOLUME).get(("", binding.volume))
