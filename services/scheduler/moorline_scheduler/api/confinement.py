"""Keeps a confined submitter to its namespaces and clusters. NATS vouches for those, since they are in the subject."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeVar

from moorline_common.errors import Rejected
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, guarded_labels
from moorline_model.applications.records import Applied
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import Json, convert
from moorline_model.k8s.meta import ObjectMeta, comma_list
from moorline_model.k8s.pods import Pod
from moorline_scheduler.api.admission import Admitted
from moorline_scheduler.store.catalog import labels_of
from moorline_scheduler.store.lifecycle import Stored, Workload
from moorline_scheduling.fleet.ties import PodClass

Q = TypeVar("Q")
R = TypeVar("R")


class Scope(NamedTuple):
    """An empty tuple is no limit. Its checks raise Rejected."""

    namespaces: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()

    def sees(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def check_name(self, reference: Reference) -> None:
        if any(self) and not reference.home:
            raise Rejected("these credentials are confined, and it is in no namespace")
        if not self.sees(reference.home):
            raise Rejected(f"these credentials are confined to the namespaces {', '.join(self.namespaces)}")

    def check_change(self, old: Stored | None) -> None:
        """Refuses to change or delete what is, or may go, in a cluster outside the scope."""
        if not self.clusters or old is None:
            return
        homes = {old.cluster} if isinstance(old, Workload) else set(old.targets)
        if outside := sorted(home for home in homes if home and home not in self.clusters):
            raise Rejected(
                f"it is in cluster {outside[0]}, and these credentials are confined to {', '.join(self.clusters)}"
            )

    def check_deletion(self, old: Stored | None) -> None:
        self.check_change(old)
        is_namespace = isinstance(old, Applied) and old.reference.kind == objects.NAMESPACE
        if any(self) and is_namespace and isinstance(old, Applied) and (labels := guarded_labels(labels_of(old))):
            raise Rejected(f"confined credentials cannot remove the label {min(labels)}")

    def confine(self, admitted: Admitted) -> Admitted:
        """Returns the object as this submitter may store it. A bare pod is given the clusters that it may use."""
        self.check_name(admitted.reference)
        is_pod = admitted.reference.kind == kinds.POD.name
        if not any(self) or not (is_pod or admitted.reference.kind in objects.WORKLOAD_KINDS):
            return admitted
        spec = None if is_pod else WorkloadSpec(admitted.body, admitted.translated)
        pod = spec.pod if spec else convert(admitted.body, Pod)
        if PodClass(pod).other_namespaces:
            raise Rejected("with confined credentials, a required affinity can select only its own namespace's pods")
        for metadata in (pod.metadata, spec.metadata) if spec else (pod.metadata,):
            self._check_clusters(metadata)
        if spec or not self.clusters or comma_list(pod.metadata.annotations.get(names.CLUSTERS, "")):
            return admitted
        annotations = pod.metadata.annotations | {names.CLUSTERS: ",".join(self.clusters)}
        return admitted._replace(
            body=admitted.body | {"metadata": admitted.body["metadata"] | {"annotations": annotations}}
        )

    def namespace_body(self, body: Json, old: Applied | None) -> Json:
        """Returns a Namespace with the guarded labels that it has. A confined submitter may leave those out."""
        if not any(self):
            return body
        labels = body["metadata"].get("labels", {})
        kept = guarded_labels(labels_of(old)) if old and not old.deleting else {}
        if changed := sorted(key for key, _ in guarded_labels(labels).items() - kept.items()):
            raise Rejected(f"confined credentials cannot set the label {changed[0]}")
        return body | {"metadata": body["metadata"] | {"labels": labels | kept}} if kept else body

    def _check_clusters(self, metadata: ObjectMeta) -> None:
        named = [*comma_list(metadata.annotations.get(names.CLUSTERS, "")), metadata.labels.get(names.CLUSTER_LABEL)]
        if self.clusters and (outside := [name for name in named if name and name not in self.clusters]):
            raise Rejected(
                f"it names cluster {outside[0]}, and these credentials are confined to {', '.join(self.clusters)}"
            )


UNCONFINED = Scope()


def scoped(handler: Callable[[Q, Scope], Awaitable[R]]) -> Callable[[Q, str, str], Awaitable[R]]:
    """Returns the handler for a confined subject, whose names are the comma-separated namespaces and clusters."""
    return lambda request, namespaces, clusters: handler(
        request, Scope(tuple(comma_list(namespaces)), tuple(comma_list(clusters)))
    )
