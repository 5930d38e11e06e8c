"""Hands Moorline a new pod that has the Multus annotation, in a managed namespace. Any replica can do that.

The pod gets Moorline as its scheduler, the name of a claim that the agent makes later, and a request for each
`resourceName` of its definitions. Its annotation stays as it is.
"""

import contextlib
from collections import Counter

from moorline_agent.webhooks.references import references_patch
from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds, names
from moorline_model.codec import Json, digest, plain
from moorline_model.k8s.meta import Key
from moorline_model.k8s.multus import NetworkAttachmentDefinition
from moorline_model.k8s.pods import ClaimReference, Pod, PodClaim
from moorline_model.multus.managed_pods import (
    asks_for_networks,
    has_own_claims,
    lacking_resources,
    readable_selections,
    why_left_alone,
)

_DISCOVERY_SECONDS = 5
_NODES_SECONDS = 2
"""How long a list of the nodes is used. It must not outlast the wait before a pod that lacks a request is replaced."""
_LONGEST_PREFIX = 200


class NetworksAdopter:
    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._informer = Informer(client, [kinds.DEFINITION], clock)
        self._advertised: tuple[float, set[str]] | None = None

    async def run(self) -> None:
        """Follows the definitions, from when the cluster has their CRD."""
        while True:
            with contextlib.suppress(RemoteError):
                if await self._client.served(kinds.DEFINITION):
                    break
            await self._clock.sleep(_DISCOVERY_SECONDS)
        await self._informer.run()

    async def patch(self, pod: Pod, generate_name: str, request_uid: str) -> list[Json]:
        """Returns the JSON patch for a pod. One that is a copy of another pod gets a claim of its own."""
        if not asks_for_networks(pod) or why_left_alone(pod):
            return []
        prefix = (pod.name or generate_name)[:_LONGEST_PREFIX].rstrip(".-") or "pod"
        entry = PodClaim(names.NETWORKS_ENTRY, resource_claim_name=f"{prefix}-networks-{digest(request_uid)[:8]}")
        others = (other for other in pod.spec.resource_claims if other.name != entry.name)
        patch = [
            {"op": "add", "path": "/spec/schedulerName", "value": names.SCHEDULER},
            {"op": "add", "path": "/spec/resourceClaims", "value": plain([*others, entry])},
            *references_patch(pod.spec, [ClaimReference(entry.name)]),
            *_requests_patch(pod, await self._lacking_resources(pod)),
        ]
        for key in sorted(pod.metadata.annotations.keys() & {names.INTERFACES, names.OWN_IPAM}):
            patch.append({"op": "remove", "path": f"/metadata/annotations/{_escaped(key)}"})
        return patch

    async def _lacking_resources(self, pod: Pod) -> Counter[str]:
        keys = [selection.definition for selection in readable_selections(pod)]
        definitions = {key: await self._definition(key) for key in dict.fromkeys(keys)}
        used = [one for one in map(definitions.get, keys) if one and one.resource_name]
        advertised = await self._advertised_resources() if used and has_own_claims(pod.spec) else ()
        return lacking_resources(pod.spec, used, advertised)

    async def _definition(self, key: Key) -> NetworkAttachmentDefinition | None:
        """Reads past the cache if that lacks it, since a chart makes a definition just before its pods."""
        if cached := self._informer.of(kinds.DEFINITION).get(key):
            return cached
        with contextlib.suppress(RemoteError):
            return await self._client.get(kinds.DEFINITION, key) if key[1] else None
        return None

    async def _advertised_resources(self) -> set[str]:
        now = self._clock.monotonic()
        if self._advertised is None or now - self._advertised[0] > _NODES_SECONDS:
            with contextlib.suppress(RemoteError):
                nodes = (await self._client.list(kinds.NODE)).objects
                self._advertised = now, {resource for node in nodes for resource in node.allocatable}
        return self._advertised[1] if self._advertised else set()


def _requests_patch(pod: Pod, lacking: Counter[str]) -> list[Json]:
    """Adds the resources to the first container, as the network-resources-injector does."""
    resources = pod.spec.containers[0].resources
    patch: list[Json] = []
    for section, present in (("requests", resources.requests), ("limits", resources.limits)):
        path = f"/spec/containers/0/resources/{section}"
        if lacking and not present:
            patch.append({"op": "add", "path": path, "value": {}})
        for resource, count in lacking.items():
            patch.append({"op": "add", "path": f"{path}/{_escaped(resource)}", "value": str(count)})
    return patch


def _escaped(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")
