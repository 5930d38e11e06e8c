"""Reads a cluster's dump together with the manifests that it was made from, so that each object counts once."""

from collections.abc import Hashable

from moorline_manifests.yaml.documents import Document
from moorline_model import names
from moorline_model.codec import Json
from moorline_model.nested import dig, mappings

_STATEFUL = {"Pod", "Node", "ResourceClaim", "PersistentVolume", "PersistentVolumeClaim", "PodDisruptionBudget", "Job"}
"""What the cluster has made of these counts for more than what a manifest asks for."""


def is_stored(data: Json) -> bool:
    """Returns whether the object is as `kubectl get` prints it."""
    return bool(dig(data, "metadata", "uid") or dig(data, "metadata", "resourceVersion"))


def without_doubles(documents: list[Document]) -> list[Document]:
    """Keeps one of each object that is there both as stored and as written. Applying the latter would replace it."""
    stored: dict[Hashable, list[Document]] = {}
    for document in filter(lambda document: is_stored(document.data), documents):
        stored.setdefault(_identity(document.data), []).append(document)
    dropped: set[int] = set()
    for written in documents:
        copies = () if is_stored(written.data) else stored.get(_identity(written.data), ())
        copies = [copy for copy in copies if _cluster(written.data) in (None, _cluster(copy.data))]
        if copies and written.data["kind"] in _STATEFUL:
            dropped.add(id(written))
        elif copies and any(_cluster(copy.data) == _cluster(written.data) for copy in copies):
            dropped.update(id(copy) for copy in copies if _cluster(copy.data) == _cluster(written.data))
    return [document for document in documents if id(document) not in dropped]


def pods_of(workload: Json, documents: list[Document]) -> list[Json]:
    """Returns the metadata of those pods in the files that the workload's controller has made."""
    namespace = dig(workload, "metadata", "namespace") or "default"
    pods = (other.data for other in documents if other.data["kind"] == "Pod")
    return [
        pod["metadata"]
        for pod in pods
        if (dig(pod, "metadata", "namespace") or "default") == namespace and _is_pod_of(workload, pod)
    ]


def _is_pod_of(workload: Json, pod: Json) -> bool:
    kind, name = workload["kind"], dig(workload, "metadata", "name")
    if kind != "Job" and dig(pod, "status", "phase") in ("Succeeded", "Failed"):
        return False
    owners = [(owner.get("kind"), owner.get("name")) for _, owner in mappings(dig(pod, "metadata", "ownerReferences"))]
    if kind == "Deployment":
        kind, name = "ReplicaSet", f"{name}-{dig(pod, 'metadata', 'labels', 'pod-template-hash')}"
    selector = dig(workload, "spec", "selector", "matchLabels")
    is_selected = isinstance(selector, dict) and all(
        dig(pod, "metadata", "labels", key) == value for key, value in selector.items()
    )
    return (kind, name) in owners or (is_selected and is_stored(workload))


def _identity(data: Json) -> Hashable:
    namespace = dig(data, "metadata", "namespace") or "default"
    return data["apiVersion"].rpartition("/")[0], data["kind"], str(namespace), str(dig(data, "metadata", "name"))


def _cluster(data: Json) -> object:
    return dig(data, "metadata", "labels", names.CLUSTER_LABEL)
