"""A resolved pod: a pod together with the claims that it names."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s.claims import DeviceClass, ResourceClaim, ResourceClaimTemplate
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import Pod, PodClaim, Volume
from moorline_model.network.allocations import HeldInterface
from moorline_model.network.leases import Owner
from moorline_model.network.mentions import Mention
from moorline_model.reasons.codes import ReasonCode
from moorline_model.reasons.verdicts import Invalid, Unschedulable, Verdict, blocked

T = TypeVar("T", bound=Object)
MAX_REQUESTS = 128
"""The limit on one pod's claims, and also on the total of their requests."""


NETWORKS_LABEL = "the networks annotation"
"""How reasons name the claim that the agent makes from a pod's NetworkAttachmentDefinitions."""


class ResolvedClaim(NamedTuple):
    entry: str
    """Its name in the pod's `resourceClaims`."""
    label: str
    """How reasons name it: the same for all pods of a template."""
    claim: ResourceClaim


class MigrationSource(NamedTuple):
    """The pod that a migrating VM runs in. Its UID is empty if it holds nothing that Moorline counts."""

    uid: str
    node: str
    by_multus: bool


class Ownership(NamedTuple):
    """Who keeps a pod's addresses and MACs beyond its life, and what they have kept so far."""

    workload: Owner | None
    """The StatefulSet member or the VM."""
    ipam_claims: dict[str, Owner]
    """By interface."""
    kept: tuple[HeldInterface, ...] = ()
    source: MigrationSource | None = None

    @property
    def owners(self) -> list[Owner]:
        return list(dict.fromkeys(filter(None, (self.workload, *self.ipam_claims.values()))))

    def of_interface(self, name: str) -> Owner | None:
        return self.ipam_claims.get(name, self.workload)


class ResolvedPod(NamedTuple):
    pod: Pod
    claims: tuple[ResolvedClaim, ...] = ()
    classes: tuple[DeviceClass, ...] = ()
    """DeviceClasses that were submitted with the pod. A class of the same name in the cluster takes precedence."""
    mentions: tuple[Mention, ...] = ()
    """The VLAN ids and addresses that are named by objects which the cluster does not have."""
    claimed_resources: frozenset[str] = frozenset()
    """The extended resources that one of the claims stands for."""
    ownership: Ownership | None = None


Resolver: TypeAlias = Callable[[], ResolvedPod | Verdict]
"""Finds a pod's claims as they are when it is called."""


def pod_signature(pod: Pod, claims: object = None) -> str:
    """Returns a key that is equal for pods that fit on the same nodes, while none of their claims is allocated."""
    spec = pod.spec
    metadata = pod.metadata
    name = ""  # matters only with an ephemeral volume, whose claim is named after the pod
    if spec.volumes:
        # A volume of a type that scheduling ignores decodes to its name alone.
        spec = replace(spec, volumes=tuple(volume for volume in spec.volumes if volume != Volume(volume.name)))
        name = pod.name if any(volume.ephemeral for volume in spec.volumes) else ""
    if spec.resource_claims and pod.networks_claim:  # each pod's has a name of its own
        others = (entry for entry in spec.resource_claims if entry.name != names.NETWORKS_ENTRY)
        spec = replace(spec, resource_claims=(*others, PodClaim(names.NETWORKS_ENTRY)))
    annotations = metadata.annotations
    if names.FENCE in annotations:
        annotations = {key: value for key, value in annotations.items() if key != names.FENCE}
    return digest((name, metadata.namespace, metadata.labels, annotations, spec, claims))


def by_key(objects: Iterable[T]) -> dict[Key, T]:
    return {value.key: value for value in objects}


def resolve(
    pod: Pod,
    claims: Mapping[Key, ResourceClaim],
    templates: Mapping[Key, ResourceClaimTemplate],
    suffix: str = "",
    networks: ResourceClaim | None = None,
) -> ResolvedPod | Unschedulable | Invalid:
    """Finds the pod's claims. A claim yet to be created from a template is named `POD-ENTRY`, plus the suffix.

    `networks` is the claim that stands for the pod's Multus annotation.
    """
    if len(pod.spec.resource_claims) > MAX_REQUESTS:
        return Invalid(f"the pod has {len(pod.spec.resource_claims)} claims, and can have {MAX_REQUESTS}")
    generated = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
    found: dict[str, ResolvedClaim] = {}
    for entry in pod.spec.resource_claims:
        if networks and entry.name == names.NETWORKS_ENTRY:
            found[networks.name] = ResolvedClaim(entry.name, NETWORKS_LABEL, networks)
            continue
        template_name = entry.resource_claim_template_name
        if bool(template_name) == bool(entry.resource_claim_name):
            return Invalid(f"resourceClaims entry {entry.name!r} needs resourceClaimName or resourceClaimTemplateName")
        label = (
            f"claim {entry.name!r} of template {template_name!r}"
            if template_name
            else f"claim {entry.resource_claim_name!r}"
        )
        if name := entry.resource_claim_name or generated.get(entry.name):
            claim = claims.get((pod.namespace, name))
            if claim is None:
                return blocked(ReasonCode.CLAIM_MISSING, f"ResourceClaim {name}")
            if template_name and not any(owner.uid == pod.uid for owner in claim.metadata.owner_references):
                return blocked(ReasonCode.CLAIM_IN_USE, name)
            found.setdefault(name, ResolvedClaim(entry.name, label, claim))
        elif template_name and entry.name not in generated:
            template = templates.get((pod.namespace, template_name))
            if template is None:
                return blocked(ReasonCode.CLAIM_MISSING, f"ResourceClaimTemplate {template_name}")
            name = f"{pod.name[:170].rstrip('.-')}-{entry.name}{suffix}"
            while (pod.namespace, name) in claims:
                name += "-0"
            found[name] = ResolvedClaim(entry.name, label, template.instance(name))
    return ResolvedPod(pod, tuple(found.values()))
