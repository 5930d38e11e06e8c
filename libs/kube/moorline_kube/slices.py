"""Keeps a set of ResourceSlices as they should be, for the two services that publish some."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_kube.client import ApiError, KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.codec import digest, plain
from moorline_model.k8s.slices import ResourceSlice

_CONTENT = "moorline.dev/content"
"""A digest of what was sent. The stored spec cannot be compared: the server strips fields whose gate is off."""


async def publish(
    client: KubeClient, informer: Informer, wanted: Iterable[ResourceSlice], present: Iterable[ResourceSlice]
) -> None:
    """Makes `present`, the slices that the caller answers for, into `wanted`. One that is refused holds up no other."""
    refusal = None
    stale = {each.name: each for each in present}
    for new in wanted:
        old, content = stale.pop(new.name, None), digest(new)
        body = plain(
            replace(new, metadata=replace(new.metadata, annotations=new.metadata.annotations | {_CONTENT: content}))
        )
        try:
            if old is None:
                informer.put(kinds.SLICE, await client.create(kinds.SLICE, body))
            elif old.metadata.annotations.get(_CONTENT) != content:
                body["spec"] = {"allNodes": None, "nodeSelector": None, "devices": None} | body["spec"]
                body["spec"]["pool"]["generation"] = old.spec.pool.generation + 1
                informer.put(kinds.SLICE, await client.update(kinds.SLICE, old.key, guarded(old, body)))
        except ApiError as error:
            refusal = error
    for old in stale.values():
        await client.delete(kinds.SLICE, old)
        informer.drop(kinds.SLICE, old)
    if refusal:
        raise refusal
