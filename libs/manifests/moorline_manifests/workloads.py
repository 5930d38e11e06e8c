"""Expands Deployments, StatefulSets and Jobs into the pods that their controllers would make."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated

from msgspec import Meta

from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document
from moorline_manifests.yaml.parser import measure
from moorline_model.codec import Json, convert
from moorline_model.k8s.meta import Api, Object, ObjectMeta, Open
from moorline_model.k8s.pods import PodTemplate
from moorline_model.k8s.storage import PersistentVolumeClaim, VolumeClaimSpec
from moorline_model.nested import dig

KINDS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}
MAX_REPLICAS = 200_000
MAX_REPLICATED_VALUES = 10_000_000
_Count = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]


class _Ordinals(Open, frozen=True):
    start: _Count = 0


class _ClaimTemplate(Open, frozen=True):
    metadata: ObjectMeta
    spec: VolumeClaimSpec = VolumeClaimSpec()


class _Spec(Api, frozen=True):
    UNREAD = """selector strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds serviceName
        podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy activeDeadlineSeconds backoffLimit
        backoffLimitPerIndex maxFailedIndexes podFailurePolicy successPolicy manualSelector ttlSecondsAfterFinished
        completionMode podReplacementPolicy managedBy"""
    template: PodTemplate
    replicas: _Count = 1
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[_ClaimTemplate, ...] = ()
    parallelism: _Count = 1
    completions: Annotated[int, Meta(ge=0)] | None = None
    suspend: bool = False


class _Workload(Object, frozen=True, kw_only=True):
    spec: _Spec


def _pod_count(kind: str, spec: _Spec) -> int:
    if kind != "Job":
        return spec.replicas
    if spec.suspend:
        return 0
    return min(spec.parallelism, MAX_REPLICAS if spec.completions is None else spec.completions)


def check_total(workloads: Iterable[Document]) -> None:
    """Reports an error if the workloads would expand too far. A few lines can ask for more pods than fit in memory."""
    values = 0
    for document in workloads:
        key = "parallelism" if document.data["kind"] == "Job" else "replicas"
        count = str(dig(document.data, "spec", key)).removesuffix(".0")
        if count.isascii() and count.isdigit() and len(count) < 20 and int(count) <= MAX_REPLICAS:
            pod_values, _ = measure([dig(document.data, "spec", part) for part in ("template", "volumeClaimTemplates")])
            values += int(count) * pod_values
        if values > MAX_REPLICATED_VALUES:
            document.error(("spec", key), f"the files' workloads expand past {MAX_REPLICATED_VALUES:,} values")
            return


def expand(document: Document, sample: int | None = None, running: Collection[str] = ()) -> Iterator[Document]:
    """Yields the workload's pods, named `NAME-0`, `NAME-1` and so on.

    It leaves out those that the `running` pods stand for. A sample has the last ones, and one even of zero replicas.
    """
    workload = conform(document, _Workload)
    kind = document.data["kind"]
    spec = workload.spec
    ordinals: Sequence[int] = range(spec.ordinals.start, spec.ordinals.start + _pod_count(kind, spec))
    if kind == "StatefulSet" and running:
        ordinals = [ordinal for ordinal in ordinals if f"{workload.name}-{ordinal}" not in running]
    else:
        ordinals = ordinals[len(running) :]
    if sample:
        ordinals = ordinals[-sample:] or range(0 if running else 1)
    for ordinal in ordinals:
        name = f"{workload.name}-{ordinal}"
        pod: Json = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(document.data["spec"]["template"])}
        metadata = pod.setdefault("metadata", {})
        metadata |= {"name": name, "namespace": workload.namespace}
        if kind == "Job":
            identity = {"job-name": workload.name, "batch.kubernetes.io/job-name": workload.name}
            metadata.setdefault("labels", {}).update(identity)
        elif kind == "StatefulSet":
            identity = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
            metadata.setdefault("labels", {}).update(identity)
            for volume in (template.metadata.name for template in spec.volume_claim_templates):
                source = {"name": volume, "persistentVolumeClaim": {"claimName": f"{volume}-{name}"}}
                pod["spec"].setdefault("volumes", []).append(source)
        pod_document = document.part(pod, "spec", "template")
        pod_document.blame({("metadata", key): document.written(("metadata", key)) for key in ("name", "namespace")})
        yield pod_document


def volume_claims(document: Document, pod_name: str) -> Iterator[PersistentVolumeClaim]:
    """Yields the claims that a StatefulSet's controller makes for one of its pods."""
    workload = convert(document.data, _Workload)
    for template in workload.spec.volume_claim_templates:
        name = f"{template.metadata.name}-{pod_name}"
        metadata = ObjectMeta(name, workload.namespace or "default", annotations=template.metadata.annotations)
        yield PersistentVolumeClaim(metadata, template.spec)
