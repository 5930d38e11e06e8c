"""Lists what `deploy/` installs in a cluster. A test keeps this in step with it."""

from typing import NamedTuple

from moorline_model import kinds, names
from moorline_model.names import AGENT, NODE_DRIVER

POLICIES = ("moorline-launchers", "moorline-leases", "moorline-records", "moorline-slices", "moorline-submitted-pods")
DEFINITIONS = tuple(f"{kind.plural}.moorline.dev" for kind in (kinds.SUBNET, kinds.VLAN_POOL, kinds.DEVICE_TEMPLATE))
APPLY_AGAIN = "Run `helm upgrade` with your values, or apply your overlay again."
CLASS_SELECTOR = f'device.driver == "{names.DRIVER}"'


class Right(NamedTuple):
    """One verb on one resource that RBAC must allow a ServiceAccount."""

    account: str
    verb: str
    group: str
    resource: str
    name: str = ""
    namespace: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.verb, self.resource, self.name)))


def _rights(account: str, group: str, resources: str, verbs: str, name: str = "", namespace: str = "") -> list[Right]:
    return [
        Right(account=account, verb=verb, group=group, resource=resource, name=name, namespace=namespace)
        for resource in resources.split()
        for verb in verbs.split()
    ]


_DRA = "resource.k8s.io"
_WHEREABOUTS = "whereabouts.cni.cncf.io"
_CAPI = "cluster.x-k8s.io"
_LEASES = "coordination.k8s.io"
_RBAC = "rbac.authorization.k8s.io"
_APPLYING = "get list watch create patch delete"
_WEBHOOK_CONFIGURATIONS = f"{kinds.MUTATING_WEBHOOKS.plural} {kinds.VALIDATING_WEBHOOKS.plural}"
RIGHTS = (
    *_rights(AGENT, "", "nodes persistentvolumes persistentvolumeclaims", "list watch"),
    *_rights(AGENT, "storage.k8s.io", "storageclasses csinodes csidrivers", "list watch"),
    *_rights(AGENT, "storage.k8s.io", "csistoragecapacities volumeattachments", "list watch"),
    *_rights(AGENT, "scheduling.k8s.io", "priorityclasses", "list watch"),
    *_rights(AGENT, "apps", "replicasets", "list watch"),
    *_rights(AGENT, "kubevirt.io", f"{kinds.VM.plural} {kinds.VM_INSTANCE.plural}", "get list watch"),
    *_rights(AGENT, "kubevirt.io", kinds.VM_MIGRATION.plural, "list watch"),
    *_rights(AGENT, "k8s.cni.cncf.io", "ipamclaims", "get list watch"),
    *_rights(AGENT, "k8s.cni.cncf.io", "ipamclaims/status", "patch"),
    *_rights(AGENT, "discovery.k8s.io", "endpointslices", "list watch create patch delete"),
    *_rights(AGENT, "", "persistentvolumes persistentvolumeclaims", "get patch"),
    *_rights(AGENT, _DRA, "devicetaintrules", "list watch"),
    *_rights(AGENT, _WHEREABOUTS, kinds.IP_POOL.plural, "get list watch create patch"),
    *_rights(AGENT, _WHEREABOUTS, kinds.IP_RESERVATION.plural, "get list watch create patch delete"),
    *_rights(AGENT, "admissionregistration.k8s.io", _WEBHOOK_CONFIGURATIONS, "get patch", names.WEBHOOKS),
    *_rights(AGENT, "apps", "deployments statefulsets daemonsets", _APPLYING),
    *_rights(AGENT, "batch", "jobs cronjobs", _APPLYING),
    *_rights(AGENT, "", "namespaces configmaps serviceaccounts services", _APPLYING),
    *_rights(AGENT, "", "persistentvolumeclaims", "create"),
    *_rights(AGENT, "", "secrets", "create patch delete"),
    *_rights(AGENT, "networking.k8s.io", "networkpolicies ingresses", _APPLYING),
    *_rights(AGENT, "policy", "poddisruptionbudgets", _APPLYING),
    *_rights(AGENT, "k8s.cni.cncf.io", kinds.DEFINITION.plural, _APPLYING),
    *_rights(AGENT, _DRA, "resourceclaimtemplates deviceclasses", _APPLYING),
    *_rights(AGENT, "autoscaling", "horizontalpodautoscalers", "list watch"),
    *_rights(AGENT, _RBAC, "rolebindings", "create"),
    *_rights(AGENT, _RBAC, "clusterroles", "bind", "moorline-namespace-reader"),
    *_rights(AGENT, "", "pods", "get list watch create patch delete"),
    *_rights(AGENT, "", "pods/status", "patch"),
    *_rights(AGENT, "", "pods/binding pods/eviction events", "create"),
    *_rights(AGENT, _DRA, "resourceclaims", "get list watch create update patch delete"),
    *_rights(AGENT, _DRA, "resourceclaims/status", "update patch"),
    *_rights(AGENT, _DRA, "resourceslices", "list watch create patch delete"),
    *_rights(AGENT, "moorline.dev", "leases", "allocate"),
    *_rights(AGENT, _LEASES, "leases", "create", namespace=names.NAMESPACE),
    *_rights(AGENT, _LEASES, "leases", "get patch", AGENT, names.NAMESPACE),
    *_rights(NODE_DRIVER, "", "nodes pods", "get"),
    *_rights(NODE_DRIVER, _DRA, "resourceclaims", "get"),
    *_rights(NODE_DRIVER, _DRA, "resourceslices", "list watch create patch delete"),
)
RIGHTS_FROM_1_36 = (
    *_rights(AGENT, _DRA, "resourceclaims/binding", "update patch"),
    *_rights(AGENT, _DRA, "resourceclaims/driver", "arbitrary-node:update arbitrary-node:patch", names.DRIVER),
)
SCALING_RIGHTS = (
    *_rights(AGENT, _CAPI, "machinedeployments machinesets machinepools", "get list watch"),
    *_rights(AGENT, _CAPI, "clusters", "list watch"),
    *_rights(AGENT, _CAPI, "machines", "get list watch patch"),
    *_rights(AGENT, _CAPI, "machinedeployments/scale machinesets/scale machinepools/scale", "get patch"),
    *_rights(AGENT, f"infrastructure.{_CAPI}", "*", "get"),
    *_rights(AGENT, "apps", "daemonsets", "list watch"),
    *_rights(AGENT, "moorline.dev", "devicetemplates", "list watch"),
    *_rights(AGENT, "moorline.dev", "devicetemplates/status", "patch"),
    *_rights(AGENT, "", "nodes", "get patch"),
)
