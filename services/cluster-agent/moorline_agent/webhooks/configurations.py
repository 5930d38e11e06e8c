"""The webhook configurations. `deploy/cluster/webhooks.yaml` has the same ones, which a test checks."""

from collections.abc import Callable

from moorline_kube.client import FIELD_MANAGER
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.multus.managed_pods import DEFAULT_SCHEDULER

NETWORKS, REFERENCES, BINDINGS, ALLOCATIONS = "networks", "claim-references", "bindings", "allocations"
"""Each is a webhook's path, and the start of its name."""
_OWN_NAMESPACES = [names.NAMESPACE, names.HUB_NAMESPACE]
_NOT_OURS = {
    "name": "another-scheduler",
    "expression": f"request.?options.?fieldManager.orValue('') != '{FIELD_MANAGER}'",
}


def webhooks(kind: kinds.Kind[kinds.WebhookConfiguration], client_config: Callable[[str], Json]) -> list[Json]:
    """Returns the webhooks of the mutating or the validating configuration. `client_config` gets each one's path."""
    settings = {NETWORKS: _NETWORKS, REFERENCES: _REFERENCES} if kind is kinds.MUTATING_WEBHOOKS else _ARBITRATION
    return [
        {"name": f"{path}.moorline.dev", "clientConfig": client_config(f"/{path}"), "admissionReviewVersions": ["v1"]}
        | own
        for path, own in settings.items()
    ]


def _rule(group: str, operation: str, *resources: str) -> Json:
    return {"apiGroups": [group], "apiVersions": ["v1"], "operations": [operation], "resources": list(resources)}


_ELSEWHERE = {
    "matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": _OWN_NAMESPACES}]
}
_FAILS_CLOSED = {"failurePolicy": "Fail", "reinvocationPolicy": "IfNeeded", "sideEffects": "None", "timeoutSeconds": 10}
_NETWORKS = {
    "rules": [_rule("", "CREATE", "pods")],
    "namespaceSelector": {"matchLabels": {names.MANAGED: "true"}} | _ELSEWHERE,
    "matchConditions": [
        {
            "name": "has-networks",
            "expression": f"object.metadata.?annotations[?'{names.MULTUS_NETWORKS}'].orValue('') != ''",
        },
        {
            "name": "no-other-scheduler",
            "expression": f"object.spec.?schedulerName.orValue('') in ['', '{DEFAULT_SCHEDULER}', '{names.SCHEDULER}']",
        },
        {"name": "own-network", "expression": "!object.spec.?hostNetwork.orValue(false)"},
        {"name": "not-static", "expression": f"!object.metadata.?annotations[?'{names.MIRROR}'].hasValue()"},
    ],
} | _FAILS_CLOSED
_REFERENCES = {
    "rules": [_rule("", "CREATE", "pods")],
    "namespaceSelector": _ELSEWHERE,
    "matchConditions": [
        {"name": "ours", "expression": f"object.spec.?schedulerName.orValue('') == '{names.SCHEDULER}'"},
        {"name": "has-claims", "expression": "object.spec.?resourceClaims.orValue([]).size() > 0"},
    ],
} | _FAILS_CLOSED
_FAILS_OPEN = {"failurePolicy": "Ignore", "sideEffects": "NoneOnDryRun", "timeoutSeconds": 3}
_ARBITRATION = {
    BINDINGS: {"rules": [_rule("", "CREATE", "pods/binding", "bindings")], "matchConditions": [_NOT_OURS]}
    | _FAILS_OPEN,
    ALLOCATIONS: {
        "rules": [_rule("resource.k8s.io", "UPDATE", "resourceclaims/status")],
        "matchConditions": [
            _NOT_OURS,
            {
                "name": "allocates",
                "expression": "object.?status.?allocation.hasValue() && !oldObject.?status.?allocation.hasValue()",
            },
        ],
    }
    | _FAILS_OPEN,
}
