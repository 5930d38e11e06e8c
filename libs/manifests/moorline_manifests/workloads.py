"""Expands Deployments, StatefulSets and Jobs into the pods that their controllers would make."""

import copy
from collections.abc import Iterable, Iterator
from typing import Annotated

from msgspec import Meta

from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document, dig
from moorline_manifests.yaml.parser import measure
from moorline_model.codec import Json
from moorline_model.k8s.meta import Api, Object, ObjectMeta, Open
from moorline_model.k8s.pods import PodTemplate

KINDS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}
MAX_REPLICAS = 200_000
MAX_REPLICATED_VALUES = 10_000_000
_Count = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]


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


def _count(kind: str, spec: _Spec) -> int:
    if kind != "Job":
        return spec.replicas
    return 0 if spec.suspend else min(spec.parallelism, MAX_REPLICAS if spec.completions is None else spec.completions)


def check_total(workloads: Iterable[Document]) -> None:
    """Before any is expanded: a few lines can ask for more pods than fit in memory."""
    values = 0
    for document in workloads:
        key = "parallelism" if document.data["kind"] == "Job" else "replicas"
        count = str(dig(document.data, "spec", key)).removesuffix(".0")
        if count.isascii() and count.isdigit() and len(count) < 20 and int(count) <= MAX_REPLICAS:
            made = measure([dig(document.data, "spec", part) for part in ("template", "volumeClaimTemplates")])[0]
            values += int(count) * made
        if values > MAX_REPLICATED_VALUES:
            document.error(("spec", key), f"the files' workloads expand past {MAX_REPLICATED_VALUES:,} values")
            return


def expand(document: Document, sample: int | None = None) -> Iterator[Document]:
    """The pods are named `NAME-0`, `NAME-1` and so on. A sample has the last ones, and is never empty."""
    workload, kind = conform(document, _Workload), document.data["kind"]
    spec = workload.spec
    ordinals = range(spec.ordinals.start, spec.ordinals.start + _count(kind, spec))
    for ordinal in (ordinals[-sample:] or [0]) if sample else ordinals:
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
        made = document.part(pod, "spec", "template")
        made.blame({("metadata", key): document.written(("metadata", key)) for key in ("name", "namespace")})
        yield made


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
