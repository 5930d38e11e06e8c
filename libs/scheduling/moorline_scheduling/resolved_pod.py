"""An ask: a pod together with the claims that it names."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod, Volume
from moorline_model.network.mentions import Mention
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Unschedulable, blocked

T = TypeVar("T", bound=Object)
MAX_REQUESTS = 128
"""The claims that one pod can have, and the requests in them all."""


class ResolvedClaim(NamedTuple):
    entry: str
    """Its name in the pod's `resourceClaims`."""
    label: str
    """How reasons name it: the same for all pods of a template."""
    claim: ResourceClaim


class ResolvedPod(NamedTuple):
    pod: Pod
    claims: tuple[ResolvedClaim, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    """Classes that travel with the pod. The cluster's own win over them."""
    mentions: tuple[Mention, ...] = ()
    """What objects that the cluster does not have name by number."""


def pod_signature(pod: Pod, claims: object = None) -> str:
    """Equal for pods that fit in the same places, as long as none of their claims is allocated."""
    spec, metadata, name = pod.spec, pod.metadata, ""
    if spec.volumes:
        spec = replace(spec, volumes=tuple(v for v in spec.volumes if v != Volume(v.name)))  # the rest have no bearing
        name = pod.name if any(volume.ephemeral for volume in spec.volumes) else ""
    annotations = metadata.annotations
    if names.FENCE in annotations:
        annotations = {key: value for key, value in annotations.items() if key != names.FENCE}
    return digest((name, metadata.namespace, metadata.labels, annotations, spec, claims))


def by_key(objects: Iterable[T]) -> dict[Key, T]:
    return {each.key: each for each in objects}


def resolve(
    pod: Pod,
    claims: Mapping[Key, ResourceClaim],
    templates: Mapping[Key, ResourceClaimTemplate],
    suffix: str = "",
) -> ResolvedPod | Unschedulable | Invalid:
    """Finds the pod's claims. One that a template is still to make gets the name `POD-ENTRY` and the suffix."""
    if len(pod.spec.resource_claims) > MAX_REQUESTS:
        return Invalid(f"the pod has {len(pod.spec.resource_claims)} claims, and can have {MAX_REQUESTS}")
    made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
    found: dict[str, ResolvedClaim] = {}
    for entry in pod.spec.resource_claims:
        source = entry.resource_claim_template_name
        if bool(source) == bool(entry.resource_claim_name):
            return Invalid(f"resourceClaims entry {entry.name!r} needs resourceClaimName or resourceClaimTemplateName")
        label = f"claim {entry.name!r} of template {source!r}" if source else f"claim {entry.resource_claim_name!r}"
        if name := entry.resource_claim_name or made.get(entry.name):
            claim = claims.get((pod.namespace, name))
            if claim is None:
                return blocked(ReasonCode.CLAIM_MISSING, f"ResourceClaim {name}")
            if source and not any(owner.uid == pod.uid for owner in claim.metadata.owner_references):
                return blocked(ReasonCode.CLAIM_IN_USE, name)
            found.setdefault(name, ResolvedClaim(entry.name, label, claim))
        elif source and entry.name not in made:
            template = templates.get((pod.namespace, source))
            if template is None:
                return blocked(ReasonCode.CLAIM_MISSING, f"ResourceClaimTemplate {source}")
            name = f"{pod.name[:170].rstrip('.-')}-{entry.name}{suffix}"
            while (pod.namespace, name) in claims:
                name += "-0"
            found[name] = ResolvedClaim(entry.name, label, template.instance(name))
    return ResolvedPod(pod, tuple(found.values()))
