"""What placement reads of a Deployment, StatefulSet, DaemonSet, Job or CronJob."""

import functools
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, TypeAlias, get_args

from msgspec import Meta
from msgspec.structs import replace

from moorline_model import names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference, application_of, named_by_pod, named_in, reference_of
from moorline_model.codec import Json, convert, digest
from moorline_model.field_errors import FieldPath
from moorline_model.k8s.deployments import DeploymentSpec
from moorline_model.k8s.gangs import gang_markers
from moorline_model.k8s.meta import LabelSelector, Object, ObjectMeta, Open, parse_selector
from moorline_model.k8s.pods import ClaimedVolume, Pod, PodTemplate, Volume
from moorline_model.k8s.stateful_sets import Ordinals
from moorline_model.k8s.storage import PersistentVolumeClaim, VolumeClaimSpec
from moorline_model.multus.managed_pods import DEFAULT_SCHEDULER
from moorline_model.nested import dig

Placement: TypeAlias = Literal["together", "divided", "each"]
MAX_REPLICAS = 200_000
_SCHEDULE = re.compile(r"@.+|\S+(\s+\S+){4}")
Count: TypeAlias = Annotated[int, Meta(ge=0, le=MAX_REPLICAS)]
PLACEMENT_ANNOTATIONS = (
    names.PLACEMENT,
    names.CLUSTERS,
    names.CLUSTER_SELECTOR,
    names.PREFERRED_CLUSTERS,
    names.PREFERRED_CLUSTER_SELECTOR,
)


class VolumeClaimTemplate(Open, frozen=True):
    metadata: ObjectMeta
    spec: VolumeClaimSpec = VolumeClaimSpec()


class _Spec(Open, frozen=True):
    selector: LabelSelector | None = None
    replicas: Count = 1
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[VolumeClaimTemplate, ...] = ()
    parallelism: Count = 1
    completions: Annotated[int, Meta(ge=0)] | None = None


def spec_path(kind: str) -> tuple[str, ...]:
    """Returns the path of the spec that has a workload's `template`."""
    return ("spec", "jobTemplate", "spec") if kind == objects.CRON_JOB else ("spec",)


def without_placement(template: Json) -> Json:
    """Returns a pod template without the annotations that only the hub reads, so that changing them rolls no pod."""
    metadata = template.get("metadata", {})
    kept = {key: text for key, text in metadata.get("annotations", {}).items() if key not in PLACEMENT_ANNOTATIONS}
    return template | {"metadata": metadata | {"annotations": kept}}


class WorkloadSpec:
    """One version of a workload."""

    def __init__(self, body: Json, translated: Json | None = None) -> None:
        """`translated` is the pod template with claims in place of its Multus annotation. Raises ValidationError."""
        self.body = body
        self.translated = translated
        self.reference = reference_of(body)
        self.kind = self.reference.kind
        self.metadata = convert(body, Object).metadata
        self.application = application_of(self.metadata.labels)
        self._spec = convert(dig(body, *spec_path(self.kind)), _Spec)
        self.template: Json = dig(body, *spec_path(self.kind), "template")
        convert(self.template, PodTemplate)
        self.pod = self.pod_from(translated or self.template)
        self.deployment = convert(body["spec"], DeploymentSpec) if self.kind == objects.DEPLOYMENT else None

    def pod_from(self, template: Json) -> Pod:
        """Returns the pod that a template describes, with the placement annotations of the workload too."""
        parsed = convert(template, PodTemplate)
        written = self.metadata.annotations | (dig(self.template, "metadata", "annotations") or {})
        own = {key: text for key, text in written.items() if key in PLACEMENT_ANNOTATIONS}
        labels = parsed.metadata.labels
        if self.kind == objects.JOB:
            labels = labels | dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), self.reference.name)
        annotations = own | parsed.metadata.annotations
        metadata = ObjectMeta(self.reference.name, self.reference.namespace, labels=labels, annotations=annotations)
        return Pod(metadata, spec=parsed.spec)

    @property
    def count(self) -> int:
        """The pods that run at once. A DaemonSet counts as one."""
        spec = self._spec
        if self.kind in (objects.JOB, objects.CRON_JOB):
            return min(spec.parallelism, MAX_REPLICAS if spec.completions is None else spec.completions)
        return 1 if self.kind == objects.DAEMON_SET else spec.replicas

    @functools.cached_property
    def revision(self) -> str:
        """A digest that changes when the pods have to be replaced."""
        return digest([without_placement(template) for template in (self.template, self.translated or {})])

    @functools.cached_property
    def names(self) -> frozenset[Reference]:
        """The objects that its pods need."""
        namespace = self.reference.namespace
        of_volumes = named_in(self.body["spec"].get("volumeClaimTemplates"), namespace)
        of_claims = named_by_pod(self.translated, namespace) if self.translated else ()
        return named_by_pod(self.template, namespace).union(of_claims, of_volumes)

    @property
    def placement(self) -> str | None:
        """The placement that the workload asks for itself. Without one, its application decides."""
        if written := self.pod.metadata.annotations.get(names.PLACEMENT):
            return written
        if self.kind == objects.DAEMON_SET:
            return "each"
        return "divided" if self._spreads_over_clusters() else None

    @functools.cached_property
    def held_by(self) -> str:
        """What keeps the workload whole in one cluster, and has it stop there before it starts elsewhere."""
        if self.kind != objects.DEPLOYMENT:
            return f"it is a {self.kind}"
        if self.deployment and self.deployment.strategy.type == "Recreate":
            return "it has the Recreate strategy"
        claims = sorted(named for named in self.names if named.kind in (objects.VOLUME_CLAIM, objects.CLAIM))
        return f"it uses {claims[0]}" if claims else ""

    @property
    def has_volumes(self) -> bool:
        volumes = (volume.persistent_volume_claim or volume.ephemeral for volume in self.pod.spec.volumes)
        return bool(self._spec.volume_claim_templates) or any(volumes)

    def pod_name(self, number: int) -> str:
        """Returns a name for a replica that has no pod yet. For a StatefulSet it is the real one."""
        return f"{self.reference.name}-{self._spec.ordinals.start + number}"

    def replica(self, pod: Pod, number: int) -> tuple[Pod, list[PersistentVolumeClaim]]:
        """Returns one replica of `pod`, with the volume claims that a StatefulSet's controller would make for it."""
        name = self.pod_name(number)
        claims = []
        volumes = []
        for template in self._spec.volume_claim_templates:
            metadata = replace(template.metadata, name=f"{template.metadata.name}-{name}", namespace=pod.namespace)
            claims.append(PersistentVolumeClaim(metadata, template.spec))
            volumes.append(Volume(template.metadata.name, ClaimedVolume(metadata.name)))
        entries = tuple(
            replace(entry, resource_claim_name=f"{name}-networks") if entry.name == names.NETWORKS_ENTRY else entry
            for entry in pod.spec.resource_claims
        )
        spec = replace(pod.spec, volumes=(*pod.spec.volumes, *volumes), resource_claims=entries)
        uid = f"{self.kind}/{pod.namespace}/{name}"
        return Pod(replace(pod.metadata, name=name, uid=uid), spec=spec), claims

    def placement_problems(self) -> Iterator[tuple[FieldPath, str]]:
        """Yields each field that asks for a placement which cannot be."""
        template_at = (*spec_path(self.kind), "template")
        for path, metadata in (((), self.metadata), (template_at, convert(self.template, PodTemplate).metadata)):
            yield from (((*path, "metadata", "annotations", key), text) for key, text in _placement_problems(metadata))
        written = self.metadata.annotations.get(names.PLACEMENT)
        if written not in (None, self.placement):
            yield ("metadata", "annotations", names.PLACEMENT), f"the pod template says {self.placement}"
        if self.kind == objects.DAEMON_SET and self.placement == "divided":
            yield ("metadata", "annotations", names.PLACEMENT), "a DaemonSet cannot be divided: use each or together"
        if self._spreads_over_clusters() and (self.held_by or self.placement == "together"):
            why = self.held_by or "it is placed together"
            yield (*template_at, "spec"), f"its pods cannot be spread over {names.CLUSTER_LABEL}, since {why}"

    def problems(self) -> Iterator[tuple[FieldPath, str]]:
        """Yields each field for which the fleet cannot run the workload as it is written."""
        template_at = (*spec_path(self.kind), "template")
        yield from self.placement_problems()
        if marker := next(gang_markers(self.pod), None):
            yield template_at, f"{marker} (gang scheduling) is not supported"
        scheduler = dig(self.template, "spec", "schedulerName")
        if scheduler not in (None, "", DEFAULT_SCHEDULER, names.SCHEDULER):
            yield (*template_at, "spec", "schedulerName"), f"Moorline schedules the fleet's pods, so {scheduler} cannot"
        if self.pod.spec.node_name:
            yield (*template_at, "spec", "nodeName"), "a node's name means nothing to the fleet: use a nodeSelector"
        if dig(self.body, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete":
            path = ("spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted")
            yield path, "Delete is not supported: a move to another cluster would delete the volume claims"
        if self.kind == objects.CRON_JOB and not _SCHEDULE.fullmatch(str(dig(self.body, "spec", "schedule")).strip()):
            yield ("spec", "schedule"), "expected five fields, as in `0 3 * * *`, or a word such as @daily"
        if self.kind not in (objects.JOB, objects.CRON_JOB):
            selector = self._spec.selector
            if not selector or selector == LabelSelector() or not selector.matches(self.pod.metadata.labels):
                yield ("spec", "selector"), "is required, and must match the labels of the pod template"
        elif dig(self.template, "spec", "restartPolicy") not in ("Never", "OnFailure"):
            yield (*template_at, "spec", "restartPolicy"), "must be Never or OnFailure"

    def _spreads_over_clusters(self) -> bool:
        """Returns whether a required rule keeps the workload's own pods in different clusters."""
        spec = self.pod.spec
        required = (rule for rule in spec.topology_spread_constraints if rule.when_unsatisfiable == "DoNotSchedule")
        rules: list[Any] = [*required, *spec.affinity.pod_anti_affinity.required]
        selectors = (rule.label_selector for rule in rules if rule.topology_key == names.CLUSTER_LABEL)
        is_many = self.count > 1 or self.kind == objects.DEPLOYMENT
        return is_many and any(selector and selector.matches(self.pod.metadata.labels) for selector in selectors)


def _placement_problems(metadata: ObjectMeta) -> Iterator[tuple[str, str]]:
    if metadata.annotations.get(names.PLACEMENT, "each") not in get_args(Placement):
        yield names.PLACEMENT, "expected together, divided or each"
    for key in (names.CLUSTER_SELECTOR, names.PREFERRED_CLUSTER_SELECTOR):
        try:
            parse_selector(metadata.annotations.get(key, ""))
        except ValueError as error:
            yield key, str(error)
