"""Turns a bundle from the hub into a resolved pod for the engine, and into the pod that the cluster is given."""

from collections import ChainMap, OrderedDict
from collections.abc import Hashable

from msgspec.structs import replace

from moorline_model import names
from moorline_model.api.bundles import PodBundle
from moorline_model.codec import Json, convert
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.disruption import PriorityClass, with_priority
from moorline_model.k8s.pods import Pod, PodSpec
from moorline_model.network.claim_references import reference_to, with_claim_lists, with_references
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Verdict, blocked
from moorline_scheduling.cache.node_table import remember
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.resolved_pod import ResolvedPod, by_key, resolve

_TEMPLATES: OrderedDict[Hashable, ResourceClaimTemplate] = OrderedDict()


def _shared(template: ResourceClaimTemplate) -> ResourceClaimTemplate:
    """Returns one object for equal templates. Each pod brings a copy, and its claims would keep that copy alive."""
    if _TEMPLATES.get(template.key) != template:
        remember(_TEMPLATES, template.key, template)
    return _TEMPLATES[template.key]


def resolve_bundle(state: ClusterState, bundle: PodBundle, workload: str) -> ResolvedPod | Verdict:
    """Finds the pod's claims. A submitted template wins over the cluster's, and a claim there over an equal one."""
    pod = convert(bundle.pod, Pod)
    pod = replace(pod, metadata=replace(pod.metadata, uid=workload), spec=_with_cluster_priority(state, pod.spec))
    present = state.objects(ResourceClaim)
    for claim in bundle.claims:
        if claim.key in present and present[claim.key].spec != claim.spec:
            return blocked(ReasonCode.CLUSTER_REFUSED, f"{state.name} has a different ResourceClaim named {claim.name}")
    own = state.objects(ResourceClaimTemplate)
    sent = by_key(map(_shared, bundle.templates))
    claims = ChainMap(present, by_key(bundle.claims)) if bundle.claims else present
    resolved = resolve(pod, claims, ChainMap(sent, own) if own else sent, f"-{workload[:5]}")
    if not isinstance(resolved, ResolvedPod):
        return resolved
    if state.runs_containers and resolved.claims:
        classes = by_key(bundle.classes) | state.objects(DeviceClass)
        references = (reference_to(entry, claim.spec, classes) for entry, _, claim in resolved.claims)
        pod = replace(pod, spec=with_references(pod.spec, references))
    return ResolvedPod(pod=pod, claims=resolved.claims, classes=bundle.classes, mentions=bundle.mentions)


def _with_cluster_priority(state: ClusterState, spec: PodSpec) -> PodSpec:
    """A real cluster gives a pod its class's priority and no other. A simulated one needs no PriorityClass."""
    admitted = with_priority(spec, state.objects(PriorityClass).values())
    return admitted or (replace(spec, priority=0) if state.runs_containers and spec.priority else spec)


def pod_body(state: ClusterState, bundle: PodBundle, resolved: ResolvedPod, workload: str) -> Json:
    """Returns the pod to create. It names its claims directly, so that no controller has to be waited for."""
    metadata = bundle.pod["metadata"]
    spec = bundle.pod["spec"] | {"schedulerName": names.SCHEDULER}
    if state.runs_containers:  # admission works these out from the class, and refuses any other values
        spec = {key: value for key, value in spec.items() if key not in ("priority", "preemptionPolicy")}
    if resolved.claims:
        made = {entry: claim.name for entry, _, claim in resolved.claims}
        spec["resourceClaims"] = [
            {"name": entry.name, "resourceClaimName": entry.resource_claim_name or made[entry.name]}
            for entry in resolved.pod.spec.resource_claims
        ]
        spec = with_claim_lists(spec, resolved.pod.spec)
    marks = {
        "annotations": metadata.get("annotations", {}) | {names.WORKLOAD: workload},
        "finalizers": [*metadata.get("finalizers", ()), names.UNRECORDED_FINALIZER],
    }
    return {"metadata": metadata | marks, "spec": spec}
