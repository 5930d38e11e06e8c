"""Expands Deployments, StatefulSets and Jobs into the pods that their controllers would make."""

import copy
from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from moorline_manifests.conforming import conform
from moorline_manifests.dialects.beta import dig
from moorline_manifests.documents import Document
from moorline_model.codec import Json
from moorline_model.meta import Api, Object, ObjectMeta, Open
from moorline_model.pods import PodTemplate

KINDS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}
_Count = Annotated[int, Meta(ge=0, le=200_000)]


class _Ordinals(Open, frozen=True):
    start: _Count = 0


class _Named(Open, frozen=True):
    metadata: ObjectMeta


class _Spec(Api, frozen=True):
    UNREAD = """selector strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds serviceName
        podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy activeDeadlineSeconds backoffLimit
        backoffLimitPerIndex maxFailedIndexes podFailurePolicy successPolicy manualSelector ttlSecondsAfterFinished
        completionMode podReplacementPolicy managedBy"""
    template: PodTemplate
    replicas: _Count = 1
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[_Named, ...] = ()
    parallelism: _Count = 1
    completions: int | None = None
    suspend: bool = False


class _Workload(Object, frozen=True, kw_only=True):
    spec: _Spec


def expand(document: Document) -> Iterator[Document]:
    """The pods are named `NAME-0`, `NAME-1` and so on. Raises FieldError."""
    workload, kind = conform(document, _Workload), document.data["kind"]
    spec, count = workload.spec, workload.spec.replicas
    if kind == "Job":
        count = (
            0
            if spec.suspend
            else min(spec.parallelism, spec.parallelism if spec.completions is None else spec.completions)
        )
    for ordinal in range(spec.ordinals.start, spec.ordinals.start + count):
        name = f"{workload.name}-{ordinal}"
        pod: Json = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(document.data["spec"]["template"])}
        metadata = pod.setdefault("metadata", {})
        metadata |= {"name": name, "namespace": workload.namespace}
        if kind == "Job":
            metadata.setdefault("labels", {}).update(
                dict.fromkeys(["job-name", "batch.kubernetes.io/job-name"], workload.name)
            )
        elif kind == "StatefulSet":
            identity = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
            metadata.setdefault("labels", {}).update(identity)
            for volume in (template.metadata.name for template in spec.volume_claim_templates):
                source = {"name": volume, "persistentVolumeClaim": {"claimName": f"{volume}-{name}"}}
                pod["spec"].setdefault("volumes", []).append(source)
        yield document.part(pod, "spec", "template")


def has_pods(workload: Document, everything: list[Document]) -> bool:
    """Whether this is a live workload, as `kubectl get` prints it, together with its pods."""
    metadata, selector = workload.data.get("metadata"), dig(workload.data, "spec", "selector", "matchLabels")
    if not dig(metadata, "uid") or not isinstance(selector, dict):
        return False
    pods = (other.data.get("metadata") for other in everything if other.data["kind"] == "Pod")
    return any(
        dig(pod, "namespace") == dig(metadata, "namespace")
        and all(dig(pod, "labels", key) == value for key, value in selector.items())
        for pod in pods
    )
