"""Edits a ResourceClaim in protobuf, for one that no JSON patch can change.

The API server compares a claim's opaque configs byte for byte, and a JSON patch rewrites them in Go's spelling. So the
patch is refused if they were posted in another, as Python's json module does. Protobuf carries them as bytes.
"""

from moorline_kube.protos import claim_pb2
from moorline_model.codec import Json, convert
from moorline_model.k8s.claims import Consumer

MEDIA_TYPE = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"


def can_apply(patch: Json) -> bool:
    return patch.keys() <= {"metadata", "status"} and patch.get("status", {}).keys() <= {"reservedFor"}


def applied(stored: bytes, patch: Json) -> bytes:
    """The claim with a merge patch of its version, annotations, finalizers or consumers applied."""
    envelope = claim_pb2.Envelope.FromString(stored.removeprefix(_MAGIC))
    claim = claim_pb2.Claim.FromString(envelope.raw)
    metadata = patch.get("metadata", {})
    claim.metadata.resource_version = metadata.get("resourceVersion", claim.metadata.resource_version)
    claim.metadata.annotations.update(metadata.get("annotations", {}))
    if "finalizers" in metadata:
        claim.metadata.finalizers[:] = metadata["finalizers"]
    if "status" in patch:
        del claim.status.reserved_for[:]
        for each in convert(patch["status"]["reservedFor"], tuple[Consumer, ...]):
            claim.status.reserved_for.add(
                api_group=each.api_group, resource=each.resource, name=each.name, uid=each.uid
            )
    envelope.raw = claim.SerializeToString()
    return _MAGIC + envelope.SerializeToString()
