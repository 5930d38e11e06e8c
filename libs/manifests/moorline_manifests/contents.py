"""What the reader makes of a set of files."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moorline_manifests.node_groups import NodeGroupObjects
from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.applications.objects import Reference
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import Json
from moorline_model.k8s.meta import Object
from moorline_model.k8s.storage import PersistentVolumeClaim
from moorline_model.kinds import Kind


class Item(NamedTuple):
    """One checked object, with the document that it came from."""

    kind: Kind[Any]
    value: Any
    document: Document
    workload: Reference | None = None
    """For a pod that a workload stands for."""

    @property
    def cluster(self) -> str | None:
        label: str | None = self.value.metadata.labels.get(names.CLUSTER_LABEL)
        return label

    @property
    def body(self) -> Json:
        return self.document.data


class WorkloadItem(NamedTuple):
    spec: WorkloadSpec
    document: Document
    running: Counter[str]
    """By cluster, its pods that are in the files."""


@dataclass
class Manifests:
    """Everything that was read from a set of files."""

    items: list[Item] = field(default_factory=list)
    """The objects in file order, with Subnets that are only implied last."""
    workloads: list[WorkloadItem] = field(default_factory=list)
    others: list[Document] = field(default_factory=list)
    """The supporting objects that are no items, the policies, and the objects of unknown kinds."""
    namespace: str = "default"
    """For those of the `others` that need one, and name none."""
    policies: list[Object] = field(default_factory=list)
    volume_claims: list[PersistentVolumeClaim] = field(default_factory=list)
    """Those that the StatefulSets' controller would make."""
    scaling: NodeGroupObjects = field(default_factory=NodeGroupObjects)
    plain: list[Json] = field(default_factory=list)
    """Everything as kubectl takes it: translated, not expanded, and with the kinds that are otherwise skipped."""
    notices: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Notices of unknown kinds."""
    is_converted: bool = True
    """False if a conversion has left a pod on Multus, because it would have behaved differently."""

    def of(self, kind: Kind[Any]) -> list[Item]:
        return [item for item in self.items if item.kind is kind]
