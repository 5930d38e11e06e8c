"""Expands Deployments, StatefulSets and Jobs into the pods that their controllers would make."""

import copy
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Annotated

from msgspec import Meta, ValidationError

from moorline_manifests.validation.rules import validated
from moorline_manifests.validation.schema import conform
from moorline_manifests.yaml.documents import Document
from moorline_manifests.yaml.parser import measure
from moorline_model.applications.objects import CRON_JOB, WORKLOAD_KINDS
from moorline_model.applications.workloads import (
    MAX_REPLICAS,
    PLACEMENT_ANNOTATIONS,
    Count,
    VolumeClaimTemplate,
    WorkloadSpec,
    spec_path,
)
from moorline_model.codec import Json, convert
from moorline_model.k8s.meta import Api, Object, ObjectMeta, Open
from moorline_model.k8s.pods import PodTemplate
from moorline_model.k8s.storage import PersistentVolumeClaim
from moorline_model.nested import dig

KINDS = {("apps", "Deployment"), ("apps", "StatefulSet"), ("batch", "Job")}
MAX_REPLICATED_VALUES = 10_000_000


class _Ordinals(Open, frozen=True):
    start: Count = 0


class _Spec(Api, frozen=True):
    UNREAD = """selector strategy minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds serviceName
        podManagementPolicy updateStrategy persistentVolumeClaimRetentionPolicy activeDeadlineSeconds backoffLimit
        backoffLimitPerIndex maxFailedIndexes podFailurePolicy successPolicy manualSelector ttlSecondsAfterFinished
        completionMode podReplacementPolicy managedBy"""
    template: PodTemplate
    replicas: Count = 1
    ordinals: _Ordinals = _Ordinals()
    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()
    parallelism: Count = 1
    completions: Annotated[int, Meta(ge=0)] | None = None
    suspend: bool = False


class _Workload(Object, frozen=True, kw_only=True):
    spec: _Spec


class _JobTemplate(Api, frozen=True):
    spec: _Spec
    metadata: ObjectMeta = ObjectMeta()


class _CronSpec(Api, frozen=True):
    UNREAD = (
        "timeZone startingDeadlineSeconds concurrencyPolicy suspend successfulJobsHistoryLimit failedJobsHistoryLimit"
    )
    schedule: str
    job_template: _JobTemplate


class _CronJob(Object, frozen=True, kw_only=True):
    spec: _CronSpec


def checked(document: Document, written_template: Json | None, *, for_hub: bool) -> WorkloadSpec | None:
    """Returns the workload as it was written, or None if it is too faulty for that.

    `written_template` is its pod template from before the Multus annotation was translated, if that was.
    """
    kind = document.data["kind"]
    value = conform(document, _CronJob if kind == CRON_JOB else _Workload)
    validated(document, value)
    if document.data["apiVersion"] != WORKLOAD_KINDS[kind].api_version and for_hub:
        document.error(
            ("apiVersion",), f"{document.data['apiVersion']} is not supported: use {WORKLOAD_KINDS[kind].api_version}"
        )
    if document.origin.damage or not value.name:
        return None
    body = copy.deepcopy(document.data)
    body["metadata"]["namespace"] = value.namespace or "default"
    holder, translated = dig(body, *spec_path(kind)), None
    if written_template:
        conform(document.part(written_template, *spec_path(kind), "template"), PodTemplate)
        translated, holder["template"] = holder["template"], written_template
    try:
        spec = WorkloadSpec(body, translated)
    except ValidationError as error:
        document.error(("spec",), str(error))
        return None
    for path, problem in spec.problems() if for_hub else spec.placement_problems():
        document.error(path, problem)
    return spec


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


def expand(
    document: Document, sample: int | None = None, running: Collection[str] = (), stem: str = ""
) -> Iterator[Document]:
    """Yields the workload's pods, named `NAME-0`, `NAME-1` and so on, or else by the `stem`.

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
        name = f"{stem or workload.name}-{ordinal}"
        pod: Json = {"apiVersion": "v1", "kind": "Pod", **copy.deepcopy(document.data["spec"]["template"])}
        metadata = pod.setdefault("metadata", {})
        metadata |= {"name": name, "namespace": workload.namespace}
        # Placement annotations count on the workload too.
        own = {key: text for key, text in workload.metadata.annotations.items() if key in PLACEMENT_ANNOTATIONS}
        if own:
            metadata["annotations"] = own | metadata.get("annotations", {})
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
