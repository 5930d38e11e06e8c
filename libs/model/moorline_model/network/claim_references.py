"""Has every container of a pod list its network claims, since the hook runs only for a container that does.

That list cannot change once the pod exists. So the agent writes it into the pods that it creates, and its admission
webhook into all others.
"""

from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from moorline_model import names
from moorline_model.codec import Json, plain
from moorline_model.k8s.claims import ClaimSpec, Config, DeviceClass
from moorline_model.k8s.meta import Key
from moorline_model.k8s.pods import ClaimReference, Container, PodSpec

_NO_REQUEST = "moorline"
"""A request that a claim is unlikely to have. It gets a container the hook, and none of another driver's devices."""


def reference_to(entry: str, claim: ClaimSpec | None, classes: Mapping[Key, DeviceClass]) -> ClaimReference | None:
    """Returns how a container is to list one of its pod's claims, or None if the claim makes no interface.

    A claim or class that does not exist yet may turn out to make one.
    """
    if claim is None:
        return ClaimReference(entry, _NO_REQUEST)
    requests = claim.devices.requests
    ours = [
        request.name
        for request in requests
        if all(exactly.device_class_name == names.DEVICE_CLASS for _, exactly in request.alternatives)
    ]
    if ours:
        return ClaimReference(entry, "" if len(ours) == len(requests) else ours[0])
    found = [classes.get(("", name)) for name in claim.class_names]
    if _has_ours(claim.devices.config) or any(one is None or _has_ours(one.spec.config) for one in found):
        return ClaimReference(entry, _NO_REQUEST)
    return None


def _has_ours(configs: Iterable[Config]) -> bool:
    return any(config.opaque and config.opaque.driver == names.DRIVER for config in configs)


def with_references(spec: PodSpec, references: Iterable[ClaimReference | None]) -> PodSpec:
    """Returns the spec with each reference in each container that does not list that claim yet."""
    wanted = list(filter(None, references))

    def completed(container: Container) -> Container:
        listed = container.resources.claims
        missing = [reference for reference in wanted if all(other.name != reference.name for other in listed)]
        return replace(container, resources=replace(container.resources, claims=(*listed, *missing)))

    if not wanted:
        return spec
    init_containers = tuple(map(completed, spec.init_containers))
    return replace(spec, containers=tuple(map(completed, spec.containers)), init_containers=init_containers)


def with_claim_lists(written: Json, spec: PodSpec) -> Json:
    """Returns a pod's spec as it was written, with the claims that its containers list in `spec`."""

    def completed(section: Json, container: Container) -> Json:
        claims = {"claims": plain(container.resources.claims)}
        return section | {"resources": (section.get("resources") or {}) | claims} if claims["claims"] else section

    sections = container_sections(spec)
    return written | {key: list(map(completed, written[key], containers)) for key, containers in sections}


def containers_without(spec: PodSpec, entries: Collection[str]) -> list[str]:
    """Returns the names of the containers that list none of these entries of the pod's `resourceClaims`."""
    return [
        container.name
        for container in (*spec.init_containers, *spec.containers)
        if not any(reference.name in entries for reference in container.resources.claims)
    ]


def container_sections(spec: PodSpec) -> list[tuple[str, tuple[Container, ...]]]:
    """Returns the lists of containers that the spec has, each under its key in the manifest."""
    sections = ("initContainers", spec.init_containers), ("containers", spec.containers)
    return [(key, containers) for key, containers in sections if containers]
