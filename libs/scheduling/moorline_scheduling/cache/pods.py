"""The pods that hold resources on nodes, bound or assumed, indexed for the rules that look at other pods."""

from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

from moorline_model import names
from moorline_model.codec import encode
from moorline_model.k8s.pods import Affinity, Pod
from moorline_scheduling.cache.node_table import remember
from moorline_scheduling.cache.resources import requests_of

SCORED_CPU = "scored cpu"
SCORED_MEMORY = "scored memory"
"""Columns for scoring, in which a pod that asks for nothing still counts for a little, as in kube-scheduler."""
_ABOVE_ALL = 2**63
"""The priority of a static pod, which nothing can preempt."""


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str

    @property
    def name(self) -> str:
        return f"{self.port}/{self.protocol}"

    def clashes(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or "0.0.0.0" in (self.address, other.address)
        return same_address and (self.protocol, self.port) == (other.protocol, other.port)


class PodInfo(NamedTuple):
    uid: str
    namespace: str
    name: str
    node: str
    labels: dict[str, str]
    requests: dict[str, int]
    ports: tuple[HostPort, ...]
    affinity: Affinity
    volume_claims: tuple[str, ...]
    leaving: bool
    priority: int
    started: str | None
    assumed: bool

    @staticmethod
    def of(pod: Pod, node: str = "", *, assumed: bool = False) -> "PodInfo":
        spec = pod.spec
        metadata = pod.metadata
        status = pod.status
        sizing = spec.containers, spec.init_containers, spec.resources, spec.overhead, spec.host_network
        statuses = (*status.container_statuses, *status.init_container_statuses)
        resizes = [(one.name, one.resources, one.allocated_resources) for one in statuses]
        held = status.resources, status.allocated_resources, status.node_allocatable_resource_claim_statuses
        key = encode((sizing, resizes, held, bool(statuses or status.resources) and pod.is_resize_infeasible))
        if (footprint := _FOOTPRINTS.get(key)) is None:
            footprint = _footprint(pod)
            remember(_FOOTPRINTS, key, footprint, 4096)
        requests, ports = footprint
        volume_claims = volume_claims_of(pod) if spec.volumes else ()
        leaving = metadata.deletion_timestamp is not None
        return PodInfo(  # by position, which is faster: this runs for every pod event
            metadata.uid,
            metadata.namespace,
            metadata.name,
            node,
            metadata.labels,
            requests,
            ports,
            spec.affinity,
            volume_claims,
            leaving,
            _ABOVE_ALL if names.MIRROR in metadata.annotations else spec.priority,
            status.start_time,
            assumed,
        )

    def takes_the_same(self, other: "PodInfo") -> bool:
        """Returns whether the two are equal in all but `started` and `assumed`."""
        return self[:-2] == other[:-2]

    @property
    def has_pod_terms(self) -> bool:
        affinity = self.affinity.pod_affinity
        anti_affinity = self.affinity.pod_anti_affinity
        return bool(affinity.required or affinity.preferred or anti_affinity.required or anti_affinity.preferred)


_FOOTPRINTS: OrderedDict[Hashable, tuple[dict[str, int], tuple[HostPort, ...]]] = OrderedDict()
"""Cached requests and host ports. Equal pods share an entry, so it must never be changed."""


def volume_claims_of(pod: Pod) -> tuple[str, ...]:
    """Returns the names of the pod's PersistentVolumeClaims, with those of its ephemeral volumes."""
    return tuple(
        volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else f"{pod.name}-{volume.name}"
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim or volume.ephemeral
    )


def _footprint(pod: Pod) -> tuple[dict[str, int], tuple[HostPort, ...]]:
    spec = pod.spec
    requests = requests_of(pod)
    requests |= {SCORED_CPU: requests.get("cpu") or 100, SCORED_MEMORY: requests.get("memory") or 200 << 20}
    long_running = (*spec.containers, *(c for c in spec.init_containers if c.restart_policy == "Always"))
    return requests, tuple(
        HostPort(port.protocol, number, port.host_ip or "0.0.0.0")
        for container in long_running
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )


class PodIndex:
    def __init__(self) -> None:
        self.by_uid: dict[str, PodInfo] = {}
        self.namespaces: set[str] = set()
        """Those that have pods."""
        self._groups: dict[Hashable, dict[str, PodInfo]] = {}
        self._nodes_by_priority: dict[int, dict[str, int]] = {}
        """For each priority, how many of its pods each node has."""
        self._label_keys: set[str] = set()
        """Only the labels that a selector has asked for are indexed."""

    def add(self, pod_info: PodInfo) -> None:
        """Adds a pod, or replaces one that takes the same."""
        if pod_info.uid not in self.by_uid:
            nodes = self._nodes_by_priority.setdefault(pod_info.priority, {})
            nodes[pod_info.node] = nodes.get(pod_info.node, 0) + 1
        self.by_uid[pod_info.uid] = pod_info
        self.namespaces.add(pod_info.namespace)
        for group in self._groups_of(pod_info):
            self._groups.setdefault(group, {})[pod_info.uid] = pod_info

    def pop(self, uid: str) -> PodInfo | None:
        pod_info = self.by_uid.pop(uid, None)
        if pod_info is None:
            return None
        for group in self._groups_of(pod_info):
            del self._groups[group][uid]
            if not self._groups[group]:
                del self._groups[group]
        if not self.in_namespace(pod_info.namespace):
            self.namespaces.remove(pod_info.namespace)
        nodes = self._nodes_by_priority[pod_info.priority]
        nodes[pod_info.node] -= 1
        if not nodes[pod_info.node]:
            del nodes[pod_info.node]
        if not nodes:
            del self._nodes_by_priority[pod_info.priority]
        return pod_info

    def has_any_below(self, priority: float) -> bool:
        return any(lower < priority for lower in self._nodes_by_priority)

    def nodes_below(self, priority: float) -> Iterator[tuple[int, list[str]]]:
        """Yields each lower priority that a pod has, lowest first, with the nodes of its pods."""
        for lower in sorted(one for one in self._nodes_by_priority if one < priority):
            yield lower, list(self._nodes_by_priority[lower])

    def on_node(self, node: str) -> Iterable[PodInfo]:
        return self._group("node", node)

    def in_namespace(self, namespace: str) -> Mapping[str, PodInfo]:
        """Returns a namespace's pods, by UID."""
        return self._groups.get(("namespace", namespace), {})

    def labelled(self, key: str, value: str) -> Mapping[str, PodInfo]:
        """Returns the pods that have this label, by UID."""
        if key not in self._label_keys:
            self._label_keys.add(key)
            for uid, pod_info in self.by_uid.items():
                if key in pod_info.labels:
                    self._groups.setdefault(("label", key, pod_info.labels[key]), {})[uid] = pod_info
        return self._groups.get(("label", key, value), {})

    def with_port(self, port: HostPort) -> Iterable[PodInfo]:
        return self._group("port", port.protocol, port.port)

    def with_volume_claim(self, namespace: str, name: str) -> Iterable[PodInfo]:
        return self._group("volume", namespace, name)

    def _group(self, *key: Hashable) -> Iterable[PodInfo]:
        return self._groups.get(key, {}).values()

    def _groups_of(self, pod_info: PodInfo) -> list[Hashable]:
        groups: list[Hashable] = [("node", pod_info.node), ("namespace", pod_info.namespace)]
        if pod_info.ports or pod_info.volume_claims:
            groups += {("port", port.protocol, port.port) for port in pod_info.ports}
            groups += {("volume", pod_info.namespace, name) for name in pod_info.volume_claims}
        if self._label_keys:
            groups += [("label", key, value) for key, value in pod_info.labels.items() if key in self._label_keys]
        return groups
