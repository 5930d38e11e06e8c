"""Extended resources that a DeviceClass backs. Where no device plugin offers one, the pod gets a claim for it."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s.claims import ClaimSpec, DeviceClaim, DeviceClass, Exactly, Request, ResourceClaim
from moorline_model.k8s.meta import ObjectMeta, OwnerReference
from moorline_model.k8s.pods import ExtendedClaimStatus, Pod, RequestMapping
from moorline_scheduling.cache.node_table import Mask
from moorline_scheduling.cache.resources import asked_by
from moorline_scheduling.cache.state import ClusterState
from moorline_scheduling.resolved_pod import ResolvedClaim, ResolvedPod

_BY_CLASS_NAME = "deviceclass.resource.kubernetes.io/"
_MARK = "resource.kubernetes.io/extended-resource-claim"
_ENTRY = "extended resources"
"""No entry of a pod's own can have this name."""


class _Use(NamedTuple):
    mapping: RequestMapping
    amount: int


def backing_classes(state: ClusterState, resolved: ResolvedPod) -> dict[str, str]:
    """Returns the class of each extended resource of the pod that has one. Of several, the newest counts."""
    spec = resolved.pod.spec
    containers = (*spec.init_containers, *spec.containers)
    asked = {name for one in containers for name, amount in asked_by(one).items() if "/" in name and amount.nanos}
    if not asked:
        return {}
    classes = sorted((*resolved.classes, *state.objects(DeviceClass).values()), key=lambda one: one.name, reverse=True)
    classes.sort(key=lambda one: one.metadata.creation_timestamp or "")
    named = {one.spec.extended_resource_name: one.name for one in classes}
    implicit = {name: name.removeprefix(_BY_CLASS_NAME) for name in asked if name.startswith(_BY_CLASS_NAME)}
    return implicit | {name: named[name] for name in asked if name in named}


def variants(
    state: ClusterState, resolved: ResolvedPod, classes: dict[str, str], nodes: Mask
) -> list[tuple[Mask, ResolvedPod]]:
    """Splits the nodes by the resources that they lack a device plugin for, and gives the pod a claim for those."""
    if not nodes.any():
        return [(nodes, resolved)]
    resources = sorted(classes)
    existing = state.objects(ResourceClaim).get((resolved.pod.namespace, _claim_name(resolved.pod)))
    if existing and existing.status.allocation:
        return [(nodes, _with_claim(resolved, existing, _resources_in(resolved.pod, existing)))]
    lacking = np.transpose([state.table.total(resource) == 0 for resource in resources])
    found = []
    for pattern in np.unique(lacking[nodes], axis=0):
        backed = {name: classes[name] for name, lacks in zip(resources, pattern, strict=True) if lacks}
        variant = _with_claim(resolved, _claim(resolved.pod, backed, existing), backed) if backed else resolved
        found.append((nodes & (lacking == pattern).all(axis=1), variant))
    return found


def claim_status(pod: Pod, claims: Collection[ResourceClaim]) -> ExtendedClaimStatus | None:
    """Returns what the pod's status is to say, if one of its claims stands for extended resources."""
    claim = next((claim for claim in claims if _MARK in claim.metadata.annotations), None)
    if claim is None:
        return None
    return ExtendedClaimStatus(claim.name, tuple(use.mapping for use in _uses(pod, _resources_in(pod, claim))))


def _claim_name(pod: Pod) -> str:
    return f"{pod.name[:200].rstrip('.-')}-extended-resources-{digest(pod.uid)[:5]}"


def _with_claim(resolved: ResolvedPod, claim: ResourceClaim, resources: Collection[str]) -> ResolvedPod:
    entry = ResolvedClaim(_ENTRY, f"extended resource {', '.join(sorted(resources))}", claim)
    return resolved._replace(claims=(*resolved.claims, entry), claimed_resources=frozenset(resources))


def _claim(pod: Pod, classes: dict[str, str], existing: ResourceClaim | None) -> ResourceClaim:
    """Returns the claim for these resources. One that an earlier attempt left is used if it asks for the same."""
    requests = {
        mapping.request_name: Request(mapping.request_name, Exactly(classes[mapping.resource_name], count=amount))
        for mapping, amount in _uses(pod, classes)
    }
    spec = ClaimSpec(DeviceClaim(tuple(requests.values())))
    if existing and existing.spec == spec:
        return existing
    owner = OwnerReference(kind="Pod", name=pod.name, uid=pod.uid, controller=True, api_version="v1")
    annotations = {_MARK: "true", names.MADE_FOR: pod.name}
    metadata = ObjectMeta(_claim_name(pod), pod.namespace, annotations=annotations, owner_references=(owner,))
    return ResourceClaim(metadata, spec)


def _resources_in(pod: Pod, claim: ResourceClaim) -> set[str]:
    requests = {request.name for request in claim.spec.devices.requests}
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    asked = {name for container in containers for name in asked_by(container)}
    return {use.mapping.resource_name for use in _uses(pod, asked) if use.mapping.request_name in requests}


def _uses(pod: Pod, resources: Collection[str]) -> Iterator[_Use]:
    """Yields each container's use of each resource. An init container that ends takes another's devices if it can."""
    containers = (*pod.spec.init_containers, *pod.spec.containers)
    reusable: dict[tuple[str, int], str] = {}
    for index, container in reversed(list(enumerate(containers))):
        ends_first = index < len(pod.spec.init_containers) and container.restart_policy != "Always"
        for position, (name, amount) in enumerate(sorted(asked_by(container).items())):
            if name in resources and amount.units:
                own = f"container-{index}-request-{position}"
                shared = reusable.setdefault((name, amount.units), own)
                yield _Use(RequestMapping(container.name, name, shared if ends_first else own), amount.units)
