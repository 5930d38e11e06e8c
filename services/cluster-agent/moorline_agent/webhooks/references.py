"""Adds a new pod's network claims to each of its containers, so that each runs the hook. Any replica can do that."""

import contextlib
from collections.abc import Iterable
from typing import TypeVar

from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.codec import Json, plain
from moorline_model.k8s.claims import ClaimSpec
from moorline_model.k8s.meta import Key, Object
from moorline_model.k8s.pods import ClaimReference, PodClaim, PodSpec
from moorline_model.kinds import Kind
from moorline_model.network.claim_references import (
    container_sections,
    containers_without,
    reference_to,
    with_references,
)
from moorline_scheduling.resolved_pod import MAX_REQUESTS

T = TypeVar("T", bound=Object)


class ReferenceAdder:
    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client = client
        self._informer = Informer(client, [kinds.TEMPLATE, kinds.CLASS], clock)

    async def run(self) -> None:
        await self._informer.run()

    async def patch(self, namespace: str, spec: PodSpec) -> list[Json]:
        """Returns the JSON patch for a pod with this spec."""
        references = []
        for entry in spec.resource_claims[:MAX_REQUESTS]:
            if containers_without(spec, [entry.name]):
                claim = await self._claim_spec(namespace, entry)
                references.append(reference_to(entry.name, claim, self._informer.of(kinds.CLASS)))
        return references_patch(spec, references)

    async def _claim_spec(self, namespace: str, entry: PodClaim) -> ClaimSpec | None:
        if entry.resource_claim_template_name:
            key = namespace, entry.resource_claim_template_name
            template = self._informer.of(kinds.TEMPLATE).get(key) or await self._read(kinds.TEMPLATE, key)
            return template.spec.spec if template and not template.unreadable else None
        claim = await self._read(kinds.CLAIM, (namespace, entry.resource_claim_name or "-"))
        return claim.spec if claim and not claim.unreadable else None

    async def _read(self, kind: Kind[T], key: Key) -> T | None:
        with contextlib.suppress(RemoteError):
            return await self._client.get(kind, key)
        return None


def references_patch(spec: PodSpec, references: Iterable[ClaimReference | None]) -> list[Json]:
    """Returns the JSON patch that adds the references to each container that lacks them."""
    patch = []
    sections = zip(container_sections(spec), container_sections(with_references(spec, references)), strict=True)
    for (section, before), (_, after) in sections:
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            if new != old:  # the API server always sends `resources`
                path = f"/spec/{section}/{index}/resources/claims"
                patch.append({"op": "add", "path": path, "value": plain(new.resources.claims)})
    return patch
