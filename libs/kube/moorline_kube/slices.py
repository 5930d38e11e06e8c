"""Keeps a set of ResourceSlices as they should be, for the two services that publish some."""

from collections.abc import Iterable

from msgspec.structs import replace

from moorline_kube.cache import Cache
from moorline_kube.port import ApiError, ClusterPort, guarded
from moorline_model import kinds
from moorline_model.codec import digest, plain
from moorline_model.slices import ResourceSlice

_CONTENT = "moorline.dev/content"
"""A digest of what was sent. The stored spec cannot be compared: the server strips fields whose gate is off."""


async def publish(
    port: ClusterPort, cache: Cache, wanted: Iterable[ResourceSlice], present: Iterable[ResourceSlice]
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
                cache.put(kinds.SLICE, await port.create(kinds.SLICE, body))
            elif old.metadata.annotations.get(_CONTENT) != content:
                body["spec"] = {"allNodes": None, "nodeSelector": None, "devices": None} | body["spec"]
                body["spec"]["pool"]["generation"] = old.spec.pool.generation + 1
                cache.put(kinds.SLICE, await port.update(kinds.SLICE, old.key, guarded(old, body)))
        except ApiError as error:
            refusal = error
    for old in stale.values():
        await port.delete(kinds.SLICE, old)
        cache.drop(kinds.SLICE, old)
    if refusal:
        raise refusal
