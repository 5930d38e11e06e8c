"""The kinds of object that travel from the hub to clusters, and how one object names another."""

from collections.abc import Iterator, Mapping
from typing import Any

from moorline_model import names
from moorline_model.codec import Json, Record
from moorline_model.field_errors import FieldError
from moorline_model.k8s.meta import Key, Object, ObjectMeta
from moorline_model.kinds import DRA, Kind
from moorline_model.multus.annotation import selections_in
from moorline_model.nested import dig, mappings


class Reference(Record, frozen=True, order=True):
    """Names an object. A kind that only a site's operator has allowed is written as `Role.GROUP`."""

    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> Key:
        return self.namespace, self.name

    @property
    def home(self) -> str:
        """The namespace that it belongs to. A Namespace belongs to itself."""
        return self.name if self.kind == NAMESPACE else self.namespace

    @property
    def path(self) -> str:
        return "/".join(filter(None, (self.kind, self.namespace, self.name)))

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class LiveMeta(ObjectMeta, frozen=True):
    managed_fields: tuple[Json, ...] = ()


class LiveObject(Object, frozen=True):
    """An object of any kind, as a cluster has it."""

    metadata: LiveMeta = LiveMeta()
    spec: Any = None
    status: Any = None
    data: Any = None


def live_kind(name: str, api_version: str, plural: str, *, namespaced: bool = True) -> Kind[LiveObject]:
    """Returns a kind whose lists and watches have only the objects that Moorline has applied."""
    return Kind(name, api_version, plural, namespaced, LiveObject, selector=names.APPLIED)


DEPLOYMENT, STATEFUL_SET, DAEMON_SET, JOB, CRON_JOB = "Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"
NAMESPACE, CONFIG_MAP, SECRET, ACCOUNT, SERVICE = "Namespace", "ConfigMap", "Secret", "ServiceAccount", "Service"
VOLUME_CLAIM, NETWORK_POLICY, BUDGET = "PersistentVolumeClaim", "NetworkPolicy", "PodDisruptionBudget"
CLAIM, TEMPLATE, DEVICE_CLASS = "ResourceClaim", "ResourceClaimTemplate", "DeviceClass"
DEFINITION = "NetworkAttachmentDefinition"

WORKLOAD_KINDS = {
    kind.name: kind
    for kind in (
        live_kind(DEPLOYMENT, "apps/v1", "deployments"),
        live_kind(STATEFUL_SET, "apps/v1", "statefulsets"),
        live_kind(DAEMON_SET, "apps/v1", "daemonsets"),
        live_kind(JOB, "batch/v1", "jobs"),
        live_kind(CRON_JOB, "batch/v1", "cronjobs"),
    )
}
BUILT_IN_KINDS = WORKLOAD_KINDS | {
    kind.name: kind
    for kind in (
        live_kind(NAMESPACE, "v1", "namespaces", namespaced=False),
        live_kind(CONFIG_MAP, "v1", "configmaps"),
        live_kind(SECRET, "v1", "secrets"),
        live_kind(ACCOUNT, "v1", "serviceaccounts"),
        live_kind(SERVICE, "v1", "services"),
        live_kind(VOLUME_CLAIM, "v1", "persistentvolumeclaims"),
        live_kind(NETWORK_POLICY, "networking.k8s.io/v1", "networkpolicies"),
        live_kind(BUDGET, "policy/v1", "poddisruptionbudgets"),
        live_kind("Ingress", "networking.k8s.io/v1", "ingresses"),
        live_kind(DEFINITION, "k8s.cni.cncf.io/v1", "network-attachment-definitions"),
        live_kind(TEMPLATE, DRA, "resourceclaimtemplates"),
        live_kind(CLAIM, DRA, "resourceclaims"),
        live_kind(DEVICE_CLASS, DRA, "deviceclasses", namespaced=False),
    )
}
CLAIM_SOURCES = (TEMPLATE, CLAIM, DEVICE_CLASS)
"""A bare pod carries these in its bundle. For a workload they are made in the cluster."""

_NAMED_BY_TEXT = {
    "secretName": SECRET,
    "claimName": VOLUME_CLAIM,
    "serviceAccountName": ACCOUNT,
    "serviceAccount": ACCOUNT,
    "resourceClaimName": CLAIM,
    "resourceClaimTemplateName": TEMPLATE,
    "deviceClassName": DEVICE_CLASS,
    "storageClassName": "StorageClass.storage.k8s.io",
    "priorityClassName": "PriorityClass.scheduling.k8s.io",
    "runtimeClassName": "RuntimeClass.node.k8s.io",
}
_NAMED_BY_MAPPING = {
    **dict.fromkeys(("secret", "secrets", "secretRef", "secretKeyRef", "nodePublishSecretRef"), SECRET),
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), CONFIG_MAP),
    "imagePullSecrets": SECRET,
}


def kind_id(api_version: str, kind: str) -> str:
    """Returns how a Reference names the kind."""
    group = api_version.rpartition("/")[0]
    known = BUILT_IN_KINDS.get(kind)
    is_built_in = known is not None and known.api_version.rpartition("/")[0] == group
    return kind if is_built_in or not group else f"{kind}.{group}"


def reference_of(body: Json) -> Reference:
    metadata = body["metadata"]
    return Reference(kind_id(body["apiVersion"], body["kind"]), metadata.get("namespace", ""), metadata["name"])


def application_of(labels: Mapping[str, str]) -> str:
    """Returns the name of the application that an object belongs to within its namespace, which may be empty."""
    return labels.get(names.APPLICATION) or labels.get("app.kubernetes.io/instance", "")


def is_system_namespace(name: str) -> bool:
    """Returns whether a pod there could reach the credentials of the cluster or of Moorline."""
    return name.startswith("kube-") or name in (names.NAMESPACE, names.HUB_NAMESPACE)


def guarded_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Returns those of a Namespace's labels that decide what its pods may do."""
    return {
        key: value for key, value in labels.items() if key.startswith(("pod-security.kubernetes.io/", "moorline.dev/"))
    }


def named_in(value: Any, namespace: str) -> Iterator[Reference]:
    """Yields the objects that some part of a manifest names, by the keys that Kubernetes uses for that."""
    for _, mapping in mappings([value] if isinstance(value, dict) else value):
        for key, item in mapping.items():
            if isinstance(item, str) and item and (kind := _NAMED_BY_TEXT.get(key)):
                is_namespaced = kind in BUILT_IN_KINDS and BUILT_IN_KINDS[kind].namespaced
                yield Reference(kind, namespace if is_namespaced else "", item)
            elif isinstance(item, dict | list) and key not in ("metadata", "parameters"):
                for _, entry in mappings([item] if isinstance(item, dict) else item):
                    if key in _NAMED_BY_MAPPING and isinstance(name := entry.get("name"), str):
                        yield Reference(_NAMED_BY_MAPPING[key], namespace, name)
                    yield from named_in(entry, namespace)


def named_by_pod(pod: Json, namespace: str) -> frozenset[Reference]:
    """Returns the objects that a pod or pod template needs in its cluster, its Namespace too."""
    found = {Reference(NAMESPACE, "", namespace), *named_in(pod.get("spec"), namespace)}
    if not any(reference.kind == ACCOUNT for reference in found):
        found.add(Reference(ACCOUNT, namespace, "default"))
    try:
        selections = selections_in(dig(pod, "metadata", "annotations", names.MULTUS_NETWORKS) or "", namespace)
    except (FieldError, ValueError):  # the cluster says what is wrong with it
        selections = []
    return frozenset(found.union(Reference(DEFINITION, *selection.definition) for selection in selections))
