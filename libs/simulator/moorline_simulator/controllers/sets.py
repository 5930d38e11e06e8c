"""StatefulSets and DaemonSets. Both replace one pod at a time, and make a missing pod from the newest template."""

import contextlib

from moorline_common.errors import Conflict
from moorline_common.runtime.controller import Requeue
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject
from moorline_model.codec import convert, plain
from moorline_model.k8s.nodes import Node
from moorline_model.k8s.pods import DaemonSet, Pod
from moorline_model.nested import dig
from moorline_simulator.controllers.objects import REVISION_LABEL, ClusterObjects, active, labelled, template_hash

_STATEFUL_SET = objects.WORKLOAD_KINDS[objects.STATEFUL_SET]
_DAEMON_SET = objects.WORKLOAD_KINDS[objects.DAEMON_SET]


async def sync_stateful_set(cluster: ClusterObjects, workload: LiveObject) -> Requeue | None:
    spec = workload.spec
    start = dig(spec, "ordinals", "start") or 0
    ordinals = range(start, start + spec.get("replicas", 1))
    pods = {int(pod.name.rpartition("-")[2]): pod for pod in cluster.owned(kinds.POD, _STATEFUL_SET.name, workload.key)}
    available = {pod.uid for pod in cluster.available(active(pods.values()), workload)}
    await cluster.set_status(
        _STATEFUL_SET,
        workload,
        observedGeneration=workload.metadata.generation,
        replicas=len(pods),
        updatedReplicas=sum(_is_updated(pod, workload) for pod in active(pods.values())),
        readyReplicas=sum(pod.is_ready for pod in active(pods.values())),
        availableReplicas=len(available),
    )
    await cluster.delete(kinds.POD, [pod for pod in pods.values() if pod.finished])
    is_ordered = spec.get("podManagementPolicy") != "Parallel"
    lacking = [ordinal for ordinal in ordinals if ordinal not in pods or pods[ordinal].uid not in available]
    for ordinal in lacking[:1] if is_ordered else lacking:
        if ordinal not in pods:
            await _make_member(cluster, workload, ordinal)
    surplus = [pods[ordinal] for ordinal in sorted(pods, reverse=True) if ordinal not in ordinals]
    await cluster.delete(kinds.POD, ([] if lacking else surplus[:1]) if is_ordered else surplus)
    if not (lacking or surplus) and dig(spec, "updateStrategy", "type") != "OnDelete":
        rolled = ordinals[dig(spec, "updateStrategy", "rollingUpdate", "partition") or 0 :]
        await cluster.delete(kinds.POD, [pods[one] for one in rolled if not _is_updated(pods[one], workload)][-1:])
    return Requeue(1) if lacking else None


async def _make_member(cluster: ClusterObjects, workload: LiveObject, ordinal: int) -> None:
    name = f"{workload.name}-{ordinal}"
    labels = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(ordinal)}
    template = labelled(workload.spec["template"], labels | {REVISION_LABEL: template_hash(workload)})
    volumes = {volume["name"]: volume for volume in template["spec"].get("volumes", ())}
    for claim in workload.spec.get("volumeClaimTemplates", ()):
        volume = claim["metadata"]["name"]
        metadata = {"name": f"{volume}-{name}", "namespace": workload.namespace}
        volumes[volume] = {"name": volume, "persistentVolumeClaim": {"claimName": metadata["name"]}}
        with contextlib.suppress(Conflict):
            await cluster.client.create(kinds.VOLUME_CLAIM, {"metadata": metadata, "spec": claim.get("spec", {})})
    identity = {"hostname": name, "subdomain": workload.spec.get("serviceName", ""), "volumes": list(volumes.values())}
    await cluster.make(kinds.POD, _STATEFUL_SET, workload, template | {"spec": template["spec"] | identity}, name)


async def sync_daemon_set(cluster: ClusterObjects, workload: LiveObject) -> Requeue | None:
    daemon = convert({"spec": workload.spec}, DaemonSet).pod
    nodes = {node.name for node in cluster.informer.of(kinds.NODE).values() if _runs_on(daemon, node)}
    pods = {_node_of(pod): pod for pod in cluster.owned(kinds.POD, _DAEMON_SET.name, workload.key)}
    running = active(pod for node, pod in pods.items() if node in nodes)
    available = cluster.available(running, workload)
    await cluster.set_status(
        _DAEMON_SET,
        workload,
        observedGeneration=workload.metadata.generation,
        desiredNumberScheduled=len(nodes),
        updatedNumberScheduled=sum(_is_updated(pod, workload) for pod in running),
        numberAvailable=len(available),
    )
    await cluster.delete(kinds.POD, [pod for node, pod in pods.items() if node not in nodes or pod.finished])
    template = labelled(workload.spec["template"], {REVISION_LABEL: template_hash(workload)})
    for node in sorted(nodes - pods.keys()):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        tied = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
        additions = {
            "affinity": template["spec"].get("affinity", {}) | tied,
            "tolerations": plain(daemon.spec.tolerations),
        }
        await cluster.make(kinds.POD, _DAEMON_SET, workload, template | {"spec": template["spec"] | additions})
    if dig(workload.spec, "updateStrategy", "type") != "OnDelete":
        outdated = [pod for pod in running if not _is_updated(pod, workload)]
        broken = [pod for pod in outdated if not pod.is_ready]
        await cluster.delete(kinds.POD, outdated[:1] if len(available) == len(nodes) else broken)
    return None if len(available) == len(nodes) else Requeue(1)


def _runs_on(daemon: Pod, node: Node) -> bool:
    spec = daemon.spec
    required = spec.affinity.node_affinity.required
    is_selected = spec.node_selector.items() <= node.metadata.labels.items() and (
        not required or required.matches(node)
    )
    barring = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
    return is_selected and all(any(toleration.tolerates(taint) for toleration in spec.tolerations) for taint in barring)


def _node_of(pod: Pod) -> str:
    required = pod.spec.affinity.node_affinity.required
    return (required and required.only_node) or ""


def _is_updated(pod: Pod, workload: LiveObject) -> bool:
    return pod.metadata.labels.get(REVISION_LABEL) == template_hash(workload)
