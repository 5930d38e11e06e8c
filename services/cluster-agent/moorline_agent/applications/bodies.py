"""Turns what a user has applied into the object that this cluster is to have."""

from typing import Any

from moorline_agent.cluster import Cluster
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.applications import objects
from moorline_model.applications.objects import Reference
from moorline_model.applications.records import Share, Version
from moorline_model.applications.workloads import WorkloadSpec, spec_path, without_placement
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod
from moorline_model.multus.managed_pods import is_managed
from moorline_model.nested import dig
from moorline_model.network.claim_references import reference_to, with_claim_lists, with_references


def pods_key(workload: Reference) -> Key:
    """Returns the key under which `workload_of` files the workload's pods."""
    return workload.namespace, f"{workload.kind}/{workload.name}"


def workload_of(pod: Pod) -> Reference | None:
    kind, _, name = pod.metadata.annotations.get(names.POD_OF, "").partition("/")
    return Reference(kind, pod.namespace, name) if kind in objects.WORKLOAD_KINDS else None


def serves_annotation(cluster: Cluster, namespace: Object | None) -> bool:
    """Returns whether the namespace's pods can keep their Multus annotation, since the webhook adopts them."""
    return is_managed(namespace) and cluster.has(kinds.DEFINITION) and cluster.config.webhooks is not None


def pod_template(workload: WorkloadSpec, *, keeps_annotation: bool) -> Json:
    """Returns the workload's pod template for this cluster. It rests on no other object, so it stays the same."""
    template = without_placement(workload.template if keeps_annotation else workload.translated or workload.template)
    parsed = workload.pod_from(template).spec
    listing = with_references(parsed, (reference_to(entry.name, None, {}) for entry in parsed.resource_claims))
    spec = with_claim_lists(template["spec"], listing) | {"schedulerName": names.SCHEDULER}
    annotation = ("metadata", "annotations", names.POD_OF)
    return _with(template | {"spec": spec}, annotation, pods_key(workload.reference)[1])


def body_for(cluster: Cluster, order: m.Order, version: Version) -> Json:
    body = _with(version.body, ("metadata", "labels", names.APPLIED), "true")
    kind, share = order.object.kind, order.share
    if kind == objects.BUDGET and share.min_available is not None:
        return _with(body, ("spec", "minAvailable"), share.min_available)
    if kind == objects.BUDGET and share.max_unavailable is not None:
        return _with(body, ("spec", "maxUnavailable"), share.max_unavailable)
    if kind not in objects.WORKLOAD_KINDS:
        return body
    workload = WorkloadSpec(version.body, version.translated)
    namespace = cluster.informer.of(kinds.NAMESPACE).get(("", order.object.namespace))
    template = pod_template(workload, keeps_annotation=serves_annotation(cluster, namespace))
    body = _with(body, (*spec_path(kind), "template"), template)
    if kind in (objects.DEPLOYMENT, objects.STATEFUL_SET):
        body = _with(body, ("spec", "replicas"), share.replicas)
    return _with_unavailability(body, workload, share)


def suspended(job: Json) -> Json:
    return _with(job, ("spec", "suspend"), True)


def with_own_replicas(body: Json, live: objects.LiveObject) -> Json:
    """Returns the body with the replicas that the object has, for as long as it has them.

    Leaving the field out would reset it to 1 wherever Moorline is still its only manager.
    """
    guarded = _with(body, ("metadata", "resourceVersion"), live.metadata.resource_version)
    return _with(guarded, ("spec", "replicas"), dig(live.spec, "replicas"))


def _with_unavailability(body: Json, workload: WorkloadSpec, share: Share) -> Json:
    """Gives a divided Deployment the whole workload's limit, since only one cluster rolls at a time."""
    spec = workload.deployment
    if spec is None or spec.strategy.type == "Recreate" or share.replicas >= workload.count:
        return body
    limit = spec.may_lack if share.max_unavailable is None else share.max_unavailable
    return _with(body, ("spec", "strategy", "rollingUpdate", "maxUnavailable"), limit)


def _with(value: Json, path: tuple[str, ...], item: Any) -> Json:
    key, *rest = path
    return value | {key: _with(value.get(key) or {}, tuple(rest), item) if rest else item}
