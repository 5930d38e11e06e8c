"""Volumes, as far as they limit where a pod may run."""

from moorline_model.k8s.meta import Object, Open
from moorline_model.k8s.nodes import NodeSelector


class VolumeClaimSpec(Open, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str = ""


class VolumeClaimStatus(Open, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumeClaimStatus = VolumeClaimStatus()


class VolumeNodeAffinity(Open, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Open, frozen=True):
    driver: str
    volume_handle: str


class VolumeSpec(Open, frozen=True):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()


class StorageClass(Object, frozen=True):
    UNREAD = None
    volume_binding_mode: str = "Immediate"


class VolumeLimit(Open, frozen=True):
    count: int | None = None


class CsiDriver(Open, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Open, frozen=True):
    drivers: tuple[CsiDriver, ...] = ()


class CSINode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()
