"""Volumes, as far as they limit where a pod may run."""

from moorline_model.k8s.meta import LabelSelector, Object, ObjectMeta, Open
from moorline_model.k8s.nodes import NodeRequirement, NodeSelector, NodeSelectorTerm
from moorline_model.k8s.quantity import Quantity

SELECTED_NODE = "volume.kubernetes.io/selected-node"
"""Annotation on a PersistentVolumeClaim: the node for which its volume is to be provisioned."""
BOUND_BY_CONTROLLER = "pv.kubernetes.io/bound-by-controller"
_BETA_CLASS = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = (
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_NOTHING = Quantity(0)


class VolumeResources(Open, frozen=True):
    requests: dict[str, Quantity] = {}


class VolumeClaimSpec(Open, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_name: str = ""
    resources: VolumeResources = VolumeResources()
    selector: LabelSelector | None = None
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class VolumeStatus(Open, frozen=True):
    phase: str = ""


class PersistentVolumeClaim(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def class_name(self) -> str | None:
        """Returns None if the claim leaves its class to the cluster's default."""
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return self.spec.resources.requests.get("storage", _NOTHING).units

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and self.status.phase not in ("Pending", "Lost")


class VolumeClaimTemplate(Open, frozen=True):
    metadata: ObjectMeta = ObjectMeta()
    spec: VolumeClaimSpec = VolumeClaimSpec()


class VolumeNodeAffinity(Open, frozen=True):
    required: NodeSelector | None = None


class CsiSource(Open, frozen=True):
    driver: str
    volume_handle: str


class ClaimRef(Open, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""


class VolumeSpec(Open, frozen=True):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()
    csi: CsiSource | None = None
    access_modes: tuple[str, ...] = ()
    capacity: dict[str, Quantity] = {}
    claim_ref: ClaimRef | None = None
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: VolumeStatus = VolumeStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_BETA_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return self.spec.capacity.get("storage", _NOTHING).units

    def points_at(self, claim: PersistentVolumeClaim) -> bool:
        """Returns whether the volume's `claimRef` is to this claim."""
        target = self.spec.claim_ref
        return target is not None and (target.namespace, target.name) == claim.key and target.uid in ("", claim.uid)


class TopologyRequirement(Open, frozen=True):
    key: str
    values: tuple[str, ...] = ()


class TopologyTerm(Open, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True):
    UNREAD = None
    volume_binding_mode: str = "Immediate"
    provisioner: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def can_provision(self) -> bool:
        return self.provisioner not in ("", _NO_PROVISIONER)

    @property
    def is_default(self) -> bool:
        return any(self.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS)

    @property
    def allowed_nodes(self) -> NodeSelector | None:
        """Returns `allowedTopologies` as a selector, or None if all nodes are allowed."""
        terms = (
            NodeSelectorTerm(tuple(NodeRequirement(one.key, "In", one.values) for one in term.match_label_expressions))
            for term in self.allowed_topologies
        )
        return NodeSelector(tuple(terms)) if self.allowed_topologies else None


class CsiDriverSpec(Open, frozen=True):
    storage_capacity: bool = False


class CSIDriver(Object, frozen=True):
    spec: CsiDriverSpec = CsiDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None

    def has_room_for(self, size: int) -> bool:
        limit = self.capacity if self.maximum_volume_size is None else self.maximum_volume_size
        return limit is not None and limit.units >= size


class VolumeLimit(Open, frozen=True):
    count: int | None = None


class CsiNodeDriver(Open, frozen=True):
    name: str
    allocatable: VolumeLimit = VolumeLimit()


class CsiNodeSpec(Open, frozen=True):
    drivers: tuple[CsiNodeDriver, ...] = ()


class CSINode(Object, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class AttachmentSource(Open, frozen=True):
    persistent_volume_name: str = ""


class VolumeAttachmentSpec(Open, frozen=True):
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Object, frozen=True):
    """It takes one of its node's slots until the volume is detached, which may be long after its pod has gone."""

    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()
