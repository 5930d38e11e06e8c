"""Summarises many pods or nodes for display. It does no I/O."""

import heapq
import itertools
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common.listings import descending, window_of
from moorline_model import names
from moorline_model.codec import digest
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.slices import ResourceSlice
from moorline_model.network.devices import subnet_cidr
from moorline_model.node_support import support_in
from moorline_model.texts import cut

_MOST_REASONS = 20
_MOST_EXAMPLES = 3
_MOST_LABELS = 4
_LONGEST_REASON = 1000
_LONGEST_LABEL = 80

PodsByReason = dict[tuple[str, str], dict[Key, Mapping[str, str]]]
"""The waiting pods and their labels, by state and reason."""


def backlog(waiting: PodsByReason, cluster: str = "") -> m.Backlog:
    """Returns the number of waiting pods and their commonest reasons, cut short so that it fits one message."""
    commonest = reasons_in(waiting, m.Window(limit=_MOST_REASONS), cluster).rows
    reasons = (replace(reason, reason=cut(reason.reason, _LONGEST_REASON)) for _, reason in commonest)
    return m.Backlog(sum(map(len, waiting.values())), tuple(reasons))


def reasons_in(waiting: PodsByReason, window: m.Window, cluster: str = "") -> m.Listing[m.Waiting]:
    """Lists why pods wait in a cluster, or else at the hub. The commonest reason comes first."""

    def make_row(cause: tuple[str, str]) -> m.Waiting:
        pods = waiting[cause]
        first = heapq.nsmallest(_MOST_EXAMPLES, pods)
        examples = tuple(m.WaitingPod(key, *first_labels(pods[key])) for key in first)
        return m.Waiting(*cause, count=len(pods), examples=examples, id=_reason_id(cause, cluster), cluster=cluster)

    candidates = (
        ((descending(len(pods)), cluster, *min(pods), _reason_id(cause, cluster)), cause)
        for cause, pods in waiting.items()
        if pods
    )
    return window_of(candidates, window, make_row)


def pods_with_reason(waiting: PodsByReason, reason_id: str, cluster: str = "") -> Collection[Key]:
    """Returns the pods of the `Waiting` with that id."""
    return next((pods for cause, pods in waiting.items() if _reason_id(cause, cluster) == reason_id), ())


def _reason_id(cause: tuple[str, str], cluster: str) -> str:
    return digest((cluster, *cause))[:16]


def first_labels(labels: Mapping[str, str]) -> tuple[dict[str, str], int]:
    """Returns the first few labels, cut short, and how many are left out."""
    first = itertools.islice(labels.items(), _MOST_LABELS)
    shown = {cut(name, _LONGEST_LABEL): cut(value, _LONGEST_LABEL) for name, value in first}
    return shown, len(labels) - len(shown)


def pod_row(request: m.FindPods, entry: m.PodEntry, *, home: str, from_hub: bool) -> m.PodRow:
    """Returns a pod's row. It has all the labels only if the request names the pod."""
    labels, more_labels = (entry.labels, 0) if request.pod else first_labels(entry.labels)
    return m.PodRow(entry.report, home, from_hub, entry.workload, labels, more_labels)


def holder_reports(cluster: str, holder: m.Holder, query: m.FindHolders) -> Iterator[m.HolderReport]:
    """Yields a report for each of the holder's interfaces that matches the query."""
    namespace, claim = holder.claim
    for attachment in filter(query.matches, holder.lease.attachments):
        yield m.HolderReport(
            namespace=namespace,
            pod=holder.lease.pod,
            cluster=cluster,
            node=holder.lease.node,
            claim="" if holder.unleased or holder.kept else claim,
            interface=attachment.interface,
            parent=attachment.parent,
            vlan=attachment.vlan_in_use,
            network=attachment.network,
            addresses=tuple(leased.address for leased in attachment.addresses),
            ended=holder.ended,
            owner=str(attachment.owner or ""),
            trunk=attachment.trunk,
            kept=holder.kept,
        )


def node_entries(nodes: Iterable[Node], slices: Iterable[ResourceSlice]) -> list[m.NodeEntry]:
    """Returns the nodes on which a driver could run, sorted by name, each with its state and its number of NICs."""
    nics: Counter[str] = Counter()
    for resource_slice in slices:
        spec = resource_slice.spec
        if spec.driver == names.DRIVER:
            nics[spec.node_name] += sum(not subnet_cidr(device) for device in spec.devices)
            if (support := support_in(resource_slice)) and not spec.devices:  # definitions may still have a parent
                nics[spec.node_name] += len(support.host_nics) if support.multus or support.host_nic_plugins else 0

    def entry(node: Node) -> m.NodeEntry:
        if not node.status.node_info.kubelet_version:
            return m.NodeEntry(node.name, "no-kubelet", nics[node.name])
        return m.NodeEntry(node.name, "ready" if node.is_ready else "not-ready", nics[node.name])

    linux_nodes = (node for node in nodes if node.metadata.labels.get("kubernetes.io/os", "linux") == "linux")
    return [entry(node) for node in sorted(linux_nodes, key=lambda node: node.name)]
