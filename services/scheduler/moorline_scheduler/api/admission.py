"""Checks a submitted object, and strips it of what only a cluster may set."""

import base64
import binascii
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.api.bundles import MAX_OBJECT_BYTES
from moorline_model.applications import objects
from moorline_model.applications.objects import BUILT_IN_KINDS, is_system_namespace, kind_id
from moorline_model.applications.workloads import WorkloadSpec
from moorline_model.codec import Json, convert, encode, without_nulls
from moorline_model.field_errors import field_name
from moorline_model.k8s.meta import Key, Object, Open, check_name
from moorline_scheduler.store.dependencies import DEPENDENCY_KINDS

_SPEC_ONLY = {kind.name: kind for kind in (kinds.POD, kinds.NAMESPACE, *DEPENDENCY_KINDS.values())}
_DROPPED_ANNOTATIONS = (
    names.WORKLOAD,
    names.POD_OF,
    names.MADE_FOR,
    names.FENCE,
    names.INTERFACES,
    names.OWN_IPAM,
    names.NETWORK_STATUS,
    names.OLDER_NETWORK_STATUS,
    "kubectl.kubernetes.io/last-applied-configuration",
)


class _ServiceSpec(Open, frozen=True):
    selector: dict[str, str] = {}


class _Service(Object, frozen=True):
    spec: _ServiceSpec = _ServiceSpec()


class _Secret(Object, frozen=True):
    data: dict[str, str] = {}
    string_data: dict[str, str] = {}


_TYPES: dict[str, type[Object]] = {
    objects.SERVICE: _Service,
    objects.SECRET: _Secret,
    **{
        kind.name: kind.type
        for kind in (kinds.CONFIG_MAP, kinds.VOLUME_CLAIM, kinds.DISRUPTION_BUDGET, kinds.DEFINITION)
    },
    **{kind_id(kind.api_version, kind.name): kind.type for kind in (kinds.STORAGE_CLASS, kinds.PRIORITY_CLASS)},
    **{name: kind.type for name, kind in _SPEC_ONLY.items()},
}
"""What the hub or an agent reads of each kind. The cluster checks the rest."""


class Admitted(NamedTuple):
    reference: m.Reference
    body: Json
    translated: Json | None = None

    @property
    def key(self) -> Key:
        return self.reference.key


def admit(submitted: Json, further_kinds: Mapping[str, bool]) -> Admitted | m.Receipt:
    """Returns the object as it is to be stored, or the receipt that refuses it."""
    name = str(submitted.get("kind"))
    api_version = _SPEC_ONLY[name].api_version if name in _SPEC_ONLY else ""
    api_version = str(submitted.get("apiVersion", api_version))
    reference = m.Reference(kind=kind_id(api_version, name), namespace="", name="")
    try:
        if b"null" in encode(submitted):
            submitted = without_nulls(submitted)
        reference = m.Reference(reference.kind, *convert(submitted, Object).key)
        admitted = Admitted(reference, _cleaned(reference.kind, submitted, further_kinds))
        if reference.kind in objects.WORKLOAD_KINDS:
            admitted = admitted._replace(translated=submitted.get(m.TRANSLATED_TEMPLATE))
            for path, problem in WorkloadSpec(admitted.body, admitted.translated).problems():
                raise ValueError(f"{field_name(path)}: {problem}")
        if (size := max(len(encode(admitted.body)), len(encode(admitted.translated)))) > MAX_OBJECT_BYTES:
            raise ValueError(f"it has {size} bytes, and the most is {MAX_OBJECT_BYTES}")
    except (ValueError, msgspec.ValidationError) as error:
        return m.Receipt(reference, "refused", str(error))
    return admitted


def _cleaned(kind: str, submitted: Json, further_kinds: Mapping[str, bool]) -> Json:
    """Raises ValueError for an object that the hub cannot take."""
    known = _SPEC_ONLY.get(kind) or BUILT_IN_KINDS.get(kind)
    if known is None and kind not in further_kinds:
        raise ValueError("the hub does not take this kind, and no site's agent has it in --allow-kind")
    value = convert(submitted, _TYPES.get(kind, Object))
    if known or not value.name:
        check_name(value.name)
    is_namespaced = known.namespaced if known else further_kinds[kind]
    if is_namespaced != bool(value.namespace and check_name(value.namespace, dots=False)):
        raise ValueError("it needs a namespace" if is_namespaced else "it cannot have a namespace")
    if kind == kinds.POD.name and submitted["spec"].get("nodeName"):
        raise ValueError("it names its node, so there is nothing to decide")
    finalizers = value.metadata.finalizers if kind == kinds.POD.name else ()
    metadata = {
        "name": value.name,
        "namespace": value.namespace,
        "labels": {key: text for key, text in value.metadata.labels.items() if key != names.APPLIED},
        "annotations": {
            key: text for key, text in value.metadata.annotations.items() if key not in _DROPPED_ANNOTATIONS
        },
        "finalizers": [name for name in finalizers if name != names.UNRECORDED_FINALIZER],
    }
    metadata = {key: item for key, item in metadata.items() if item}
    if kind in _SPEC_ONLY:
        return _SPEC_ONLY[kind].body({"metadata": metadata, "spec": submitted.get("spec", {})})
    if not isinstance(submitted.get("apiVersion"), str) or (known and submitted["apiVersion"] != known.api_version):
        raise ValueError(f"its apiVersion must be {known.api_version if known else 'given'}")
    if is_system_namespace(value.namespace):
        raise ValueError(f"nothing can be applied in the system namespace {value.namespace}")
    body = {key: item for key, item in submitted.items() if key not in ("status", "stringData", m.TRANSLATED_TEMPLATE)}
    return body | {"metadata": metadata} | ({"data": _data_of(value)} if isinstance(value, _Secret) else {})


def _data_of(secret: _Secret) -> dict[str, str]:
    """Returns `data` with `stringData` folded in, as the API server does. An error never quotes a value."""
    if names.REDACTED in secret.metadata.annotations:
        raise ValueError("`moorline get` has left out its data, so applying this copy would empty it")
    for key, text in secret.data.items():
        try:
            base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
        except (binascii.Error, ValueError):
            raise ValueError(f"data.{key} is not base64: use stringData for plain text") from None
    return secret.data | {key: base64.b64encode(text.encode()).decode() for key, text in secret.string_data.items()}
