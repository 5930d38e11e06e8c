"""Checks a submitted object, and strips it of what only a cluster may set."""

from typing import NamedTuple

import msgspec

from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.api.bundles import MAX_OBJECT_BYTES
from moorline_model.codec import Json, convert, encode, without_nulls
from moorline_model.k8s.meta import Key, Object, check_name
from moorline_scheduler.store.dependencies import DEPENDENCY_KINDS

_KINDS = {kinds.POD.name: kinds.POD, **DEPENDENCY_KINDS}
_DROPPED_ANNOTATIONS = (
    names.WORKLOAD,
    names.MADE_FOR,
    names.FENCE,
    names.INTERFACES,
    names.OWN_IPAM,
    names.NETWORK_STATUS,
    names.OLDER_NETWORK_STATUS,
    "kubectl.kubernetes.io/last-applied-configuration",
)


class Admitted(NamedTuple):
    reference: m.Reference
    body: Json

    @property
    def key(self) -> Key:
        return self.reference.namespace, self.reference.name


def admit(submitted: Json) -> Admitted | m.Receipt:
    """Returns the object as it is to be stored, or the receipt that refuses it."""
    reference = m.Reference(kind=str(submitted.get("kind")), namespace="", name="")
    try:
        if b"null" in encode(submitted):
            submitted = without_nulls(submitted)
        reference = m.Reference(reference.kind, *convert(submitted, Object).key)
        return Admitted(reference, _cleaned(reference.kind, submitted))
    except (ValueError, msgspec.ValidationError) as error:
        return m.Receipt(reference, "refused", str(error))


def _cleaned(kind_name: str, submitted: Json) -> Json:
    """Raises ValueError for an object that the hub cannot take."""
    if (kind := _KINDS.get(kind_name)) is None:
        raise ValueError("the hub does not take this kind")
    value = convert(submitted, kind.type)
    check_name(value.name)
    if kind.namespaced != bool(value.namespace and check_name(value.namespace, dots=False)):
        raise ValueError("it needs a namespace" if kind.namespaced else "it cannot have a namespace")
    if kind is kinds.POD and submitted["spec"].get("nodeName"):
        raise ValueError("it names its node, so there is nothing to decide")
    finalizers = value.metadata.finalizers if kind is kinds.POD else ()
    metadata = {
        "name": value.name,
        "namespace": value.namespace,
        "labels": value.metadata.labels,
        "annotations": {
            key: text for key, text in value.metadata.annotations.items() if key not in _DROPPED_ANNOTATIONS
        },
        "finalizers": [name for name in finalizers if name != names.UNRECORDED_FINALIZER],
    }
    metadata = {key: item for key, item in metadata.items() if item}
    body = kind.body({"metadata": metadata, "spec": submitted.get("spec", {})})
    if (size := len(encode(body))) > MAX_OBJECT_BYTES:
        raise ValueError(f"it has {size} bytes, and the most is {MAX_OBJECT_BYTES}")
    return body
