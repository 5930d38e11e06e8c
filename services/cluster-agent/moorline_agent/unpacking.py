"""Turns a bundle from the hub into an ask for the engine, and into the pod that the cluster is given."""

from collections import ChainMap, OrderedDict
from collections.abc import Hashable

from msgspec.structs import replace

from moorline_model import names
from moorline_model.bundles import Bundle
from moorline_model.claims import ResourceClaim, ResourceClaimTemplate
from moorline_model.codec import Json, convert
from moorline_model.pods import Pod
from moorline_model.shortages import Invalid, NoFit, blocked
from moorline_placement.asks import Ask, by_key, resolve
from moorline_placement.state import ClusterState
from moorline_placement.table import remember

_TEMPLATES: OrderedDict[Hashable, ResourceClaimTemplate] = OrderedDict()


def _shared(template: ResourceClaimTemplate) -> ResourceClaimTemplate:
    """Each pod brings a copy of its template, and its claims would keep that copy alive."""
    if _TEMPLATES.get(template.key) != template:
        remember(_TEMPLATES, template.key, template)
    return _TEMPLATES[template.key]


def ask_for(state: ClusterState, bundle: Bundle, workload: str) -> Ask | NoFit | Invalid:
    """A submitted template wins over the cluster's. A claim that the cluster has is used, if it is the same claim."""
    pod = convert(bundle.pod, Pod)
    pod = replace(pod, metadata=replace(pod.metadata, uid=workload))
    present = state.objects(ResourceClaim)
    for claim in bundle.claims:
        if claim.key in present and present[claim.key].spec != claim.spec:
            return blocked("cluster-refused", f"{state.name} has a different ResourceClaim named {claim.name}")
    own, sent = state.objects(ResourceClaimTemplate), by_key(map(_shared, bundle.templates))
    claims = ChainMap(present, by_key(bundle.claims)) if bundle.claims else present
    ask = resolve(pod, claims, ChainMap(sent, own) if own else sent, f"-{workload[:5]}")
    return Ask(ask.pod, ask.claims, bundle.classes, bundle.mentions) if isinstance(ask, Ask) else ask


def pod_body(bundle: Bundle, ask: Ask, workload: str) -> Json:
    """Unbound, and naming its claims directly, so that no controller has to be waited for."""
    metadata, spec = bundle.pod["metadata"], bundle.pod["spec"] | {"schedulerName": names.SCHEDULER}
    spec.pop("priority", None)  # admission works it out from the class, and refuses any other value
    if ask.claims:
        made = {asked.entry: asked.claim.name for asked in ask.claims}
        spec["resourceClaims"] = [
            {"name": entry.name, "resourceClaimName": entry.resource_claim_name or made[entry.name]}
            for entry in ask.pod.spec.resource_claims
        ]
    marks = {
        "annotations": metadata.get("annotations", {}) | {names.WORKLOAD: workload},
        "finalizers": [*metadata.get("finalizers", ()), names.UNRECORDED_FINALIZER],
    }
    return {"metadata": metadata | marks, "spec": spec}
