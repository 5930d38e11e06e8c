"""Deployments and their ReplicaSets. A Deployment that is scaled in the middle of a rollout grows only its new set."""

import asyncio

from moorline_common.runtime.controller import Requeue
from moorline_model import kinds
from moorline_model.applications import objects
from moorline_model.applications.objects import LiveObject
from moorline_model.codec import Json, convert
from moorline_model.k8s.deployments import REVISION, DeploymentSpec, scaled
from moorline_model.k8s.pods import Pod
from moorline_model.nested import dig
from moorline_simulator.controllers.objects import (
    REPLICA_SET,
    ClusterObjects,
    active,
    labelled,
    seconds_of,
    template_hash,
)

_KIND = objects.WORKLOAD_KINDS[objects.DEPLOYMENT]
_KEPT_REVISIONS = 10
_MADE_AT_ONCE = 64
_PROGRESS = ("observedGeneration", "updatedReplicas", "availableReplicas")


async def sync_replica_set(cluster: ClusterObjects, replica_set: LiveObject) -> None:
    pods = active(cluster.owned(kinds.POD, REPLICA_SET.name, replica_set.key))
    wanted = replica_set.spec["replicas"]
    for missing in range(wanted - len(pods), 0, -_MADE_AT_ONCE):
        template, count = replica_set.spec["template"], min(missing, _MADE_AT_ONCE)
        await asyncio.gather(*(cluster.make(kinds.POD, REPLICA_SET, replica_set, template) for _ in range(count)))
    await cluster.delete(kinds.POD, sorted(pods, key=_worth)[wanted:])


async def sync_deployment(cluster: ClusterObjects, deployment: LiveObject) -> Requeue | None:
    spec = convert(deployment.spec, DeploymentSpec)
    sets = sorted(cluster.owned(REPLICA_SET, _KIND.name, deployment.key), key=_revision)
    new = sets[-1] if spec.paused and sets else await _newest_set(cluster, deployment, sets)
    old = [one for one in sets if one.uid != new.uid]
    pods = {one.uid: cluster.owned(kinds.POD, REPLICA_SET.name, one.key) for one in (*old, new)}
    available = {uid: len(cluster.available(active(own), deployment)) for uid, own in pods.items()}
    sizes = {one.uid: one.spec["replicas"] for one in (*old, new)}

    if spec.strategy.type == "Recreate":
        sizes = dict.fromkeys(sizes, 0) | {new.uid: 0 if any(pods[one.uid] for one in old) else spec.replicas}
    else:
        sizes = _rolled(spec, sizes, available, new.uid)
    for one in (*old, new):
        if sizes[one.uid] != one.spec["replicas"]:
            await cluster.update(REPLICA_SET, one, {"spec": {"replicas": sizes[one.uid]}})
    await cluster.delete(REPLICA_SET, [one for one in old[:-_KEPT_REVISIONS] if not pods[one.uid]])

    is_current = new.name.endswith(template_hash(deployment))
    status = {
        "observedGeneration": deployment.metadata.generation,
        "replicas": sum(len(active(own)) for own in pods.values()),
        "updatedReplicas": len(active(pods[new.uid])) if is_current else 0,
        "readyReplicas": sum(pod.is_ready for own in pods.values() for pod in active(own)),
        "availableReplicas": sum(available.values()),
    }
    is_complete = status["replicas"] == status["updatedReplicas"] == status["availableReplicas"] == spec.replicas
    condition = _progressing(cluster, deployment, status, is_complete=is_complete)
    await cluster.set_status(_KIND, deployment, **status, conditions=[condition])
    if is_complete or deployment.spec.get("minReadySeconds"):
        return None if is_complete else Requeue(1)
    left = seconds_of(condition["lastUpdateTime"]) + _deadline(deployment) - cluster.clock.time()
    return Requeue(left + 1) if left >= 0 else None


def _deadline(deployment: LiveObject) -> int:
    return int(deployment.spec.get("progressDeadlineSeconds", 600))


async def _newest_set(cluster: ClusterObjects, deployment: LiveObject, sets: list[LiveObject]) -> LiveObject:
    """Returns the ReplicaSet of the present template, which it gives the highest revision."""
    name = f"{deployment.name}-{template_hash(deployment)}"
    found = next((one for one in sets if one.name == name), None)
    if found and found is sets[-1]:
        return found
    metadata = {"annotations": {REVISION: str(_revision(sets[-1]) + 1 if sets else 1)}}
    if found:
        return await cluster.update(REPLICA_SET, found, {"metadata": metadata})
    template = labelled(deployment.spec["template"], {"pod-template-hash": template_hash(deployment)})
    body = {"metadata": metadata, "spec": {"replicas": 0, "template": template}}
    return await cluster.make(REPLICA_SET, _KIND, deployment, body, name)


def _rolled(spec: DeploymentSpec, sizes: dict[str, int], available: dict[str, int], new: str) -> dict[str, int]:
    """Returns the ReplicaSets' sizes after one step of a rolling update."""
    sizes = dict(sizes)
    surge = scaled(spec.strategy.rolling_update.max_surge, spec.replicas, round_up=True)
    sizes[new] = min(spec.replicas, sizes[new] + max(0, spec.replicas + surge - sum(sizes.values())))
    available = {uid: min(count, sizes[uid]) for uid, count in available.items()}
    floor = max(0, spec.replicas - spec.may_lack)
    budget = sum(sizes.values()) - floor - (sizes[new] - available[new])
    spare = sum(available.values()) - floor
    for uid in (uid for uid in sizes if uid != new):
        broken = max(0, min(budget, sizes[uid] - available[uid]))
        healthy = max(0, min(budget - broken, spare, available[uid]))
        sizes[uid] -= broken + healthy
        budget -= broken + healthy
        spare -= healthy
    return sizes


def _progressing(cluster: ClusterObjects, deployment: LiveObject, status: dict[str, int], *, is_complete: bool) -> Json:
    before = deployment.status or {}
    (last,) = before.get("conditions") or [{}]
    has_moved = any(status[key] > before.get(key, 0) for key in _PROGRESS)
    since = cluster.clock.timestamp() if has_moved else last["lastUpdateTime"]
    condition = {"type": "Progressing", "status": "True", "lastUpdateTime": since}
    if is_complete or (last.get("reason") == "NewReplicaSetAvailable" and not has_moved):
        return condition | {"reason": "NewReplicaSetAvailable"}
    if cluster.clock.time() - seconds_of(since) <= _deadline(deployment):
        return condition | {"reason": "ReplicaSetUpdated"}
    message = f'ReplicaSet "{deployment.name}-{template_hash(deployment)}" has timed out progressing.'
    return condition | {"status": "False", "reason": "ProgressDeadlineExceeded", "message": message}


def _revision(replica_set: LiveObject) -> int:
    return int(dig(replica_set.metadata.annotations, REVISION))


def _worth(pod: Pod) -> tuple[bool, bool, str, str]:
    """Sorts the pods that a ReplicaSet keeps longest to the front."""
    return not pod.spec.node_name, not pod.is_ready, pod.metadata.creation_timestamp or "", pod.name
