"""The kinds that the reader knows, and what it says about a document of any other."""

import re
import unicodedata

from moorline_manifests import admission, workloads
from moorline_manifests.dialects import whereabouts
from moorline_manifests.dialects.conversion import POD_PATHS
from moorline_manifests.dialects.definitions import DEFINITION
from moorline_manifests.node_groups import type_for
from moorline_manifests.yaml.documents import Document
from moorline_model import kinds, names
from moorline_model.field_errors import suggestion
from moorline_model.k8s import clusterapi
from moorline_model.nested import dig

KINDS_BY_TYPE = {
    (kind.api_version.rpartition("/")[0], kind.name): kind
    for kind in (*kinds.PLACEMENT_INPUTS, kinds.TAINT_RULE, kinds.SUBNET, kinds.VLAN_POOL, kinds.CLUSTER)
    if kind not in kinds.POLICIES
}
_OUR_GROUP = names.API_VERSION.partition("/")[0]
_KNOWN_TYPES = (
    *KINDS_BY_TYPE,
    *workloads.KINDS,
    *admission.POLICIES,
    *((clusterapi.API_GROUP, kind) for kind in clusterapi.GROUP_KINDS),
    *(DEFINITION, whereabouts.POOL, (_OUR_GROUP, kinds.DEVICE_TEMPLATE.name)),
)


def type_of(document: Document) -> tuple[str, str]:
    """Returns the document's API group and kind."""
    return document.data["apiVersion"].rpartition("/")[0], document.data["kind"]


def key_of(document: Document) -> tuple[str, str]:
    return str(dig(document.data, "metadata", "namespace") or "default"), str(dig(document.data, "metadata", "name"))


def is_namespaced(key: tuple[str, str]) -> bool:
    if key in KINDS_BY_TYPE:
        return KINDS_BY_TYPE[key].namespaced
    return (
        key in (*POD_PATHS, DEFINITION, ("", "LimitRange"), ("policy", "PodDisruptionBudget"))
        or type_for(*key) is not None
    )


def report_unknown(document: Document) -> None:
    """Reports a document of an unknown kind. It is someone else's, unless it is one of Moorline's, misspelt."""
    group, kind = type_of(document)
    group_kinds = [name for api_group, name in _KNOWN_TYPES if api_group == group]
    normalised = re.sub(r"\W", "", unicodedata.normalize("NFKC", kind).lower())
    if meant := next((name for name in group_kinds if name.lower() == normalised), None):
        document.error(("kind",), f"did you mean {meant!r}?")
        return
    hint = suggestion(kind, group_kinds, 0.8)
    other_groups = [
        api_group or "v1" for api_group, name in _KNOWN_TYPES if name == kind and kind not in ("Cluster", "IPPool")
    ]
    text = f"skipping unknown kind {kind} of {document.data['apiVersion']}"
    if group == _OUR_GROUP:
        document.error(("kind",), f"{group} has no such kind{hint}")
    elif other_groups:
        document.warn(("apiVersion",), f"{text}; Moorline reads the {kind} of {other_groups[0]}")
    elif hint:
        document.warn(("kind",), text + hint)
    else:
        document.report("skipped", (), text)
