"""The names by which Moorline marks things in a cluster. They are stored there, so none may change."""

SCHEDULER = "moorline"
API_VERSION = "moorline.dev/v1alpha1"
NAMESPACE = "moorline-system"
DEFAULT_CLUSTER = "default"

DRIVER = "cni.dra.networking.x-k8s.io"
DEVICE_CLASS = "cni.networking.x-k8s.io"
WHEREABOUTS_DOMAIN = "whereabouts.k8s.cni.cncf.io"

LEASE_FINALIZER = "moorline.dev/lease"
SUBNET_FINALIZER = "moorline.dev/subnet"
KUBERNETES_FINALIZER = "resource.kubernetes.io/delete-protection"

CLUSTER_LABEL = "moorline.dev/cluster"
PUBLISHER_LABEL = "moorline.dev/publisher"
"""On a ResourceSlice: the part of Moorline that keeps it."""

WORKLOAD = "moorline.dev/workload"
"""Annotation on a pod that a fleet commit created: the workload's id."""
MADE_FOR = "moorline.dev/made-for"
"""Annotation on a claim that a fleet commit created: the name of its pod."""
IMPLIED = "moorline.dev/implied"
"""Annotation on a Subnet that was declared only by a range or a subnet device."""
FENCE = "moorline.dev/fence"
"""Annotation rewritten to move an object's resourceVersion, so that a write still on its way fails."""
SUBNET_SPEC = "moorline.dev/subnet"
SIMULATED_LINKS = "moorline.dev/simulated-links"

CLUSTERS = "moorline.dev/clusters"
CLUSTER_SELECTOR = "moorline.dev/cluster-selector"
PREFERRED_CLUSTERS = "moorline.dev/preferred-clusters"
PREFERRED_CLUSTER_SELECTOR = "moorline.dev/preferred-cluster-selector"

MULTUS_NETWORKS = "k8s.v1.cni.cncf.io/networks"
POLARIS = "polaris-slo-cloud.github.io/"
