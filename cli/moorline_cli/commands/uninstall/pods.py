"""Ends the pods that depend on Moorline, as `kubectl drain` would, and frees their claims.

They cannot be left running. Without the node driver their containers could not restart, and the kubelet could never
finish deleting them.
"""

import asyncio

from moorline_cli.commands.uninstall.steps import MOST_NAMED, drop_finalizers
from moorline_cli.installation import nodes_that_are_down
from moorline_cli.terminal import CommandError, say
from moorline_cli.wording import listed
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import NOT_FOUND, THROTTLED, ApiError, KubeClient, guarded
from moorline_model import kinds, names
from moorline_model.k8s.claims import ResourceClaim
from moorline_model.k8s.pods import Pod


async def dependents(client: KubeClient) -> list[Pod]:
    """Returns the pods that have Moorline's devices, and those of a controller that the webhook has made to wait."""
    claims = filter(_has_our_devices, (await client.list(kinds.CLAIM)).objects)
    holders = {consumer.uid for claim in claims for consumer in claim.status.reserved_for}

    def depends(pod: Pod) -> bool:
        was_taken_over = any(claim.name == names.NETWORKS_ENTRY for claim in pod.spec.resource_claims)
        return pod.uid in holders or (was_taken_over and pod.controller is not None)

    return [pod for pod in (await client.list(kinds.POD)).objects if depends(pod) and not pod.finished]


def refuse_irreplaceable(pods: list[Pod]) -> None:
    """Raises CommandError if evicting one of the pods would end it for good."""
    lost = []
    for pod in pods:
        if pod.metadata.deletion_timestamp:
            continue
        if pod.controller is None:
            lost.append(f"pod {pod.namespace}/{pod.name} has no controller")
        elif pod.controller.kind == kinds.VM_INSTANCE.name:
            lost.append(f"pod {pod.namespace}/{pod.name} runs the VM {pod.controller.name}")
    if lost:
        raise CommandError(
            f"these have Moorline's networks, and an eviction would end them for good: {listed(lost, MOST_NAMED)}. "
            "Delete the pods and stop the VMs yourself, and uninstall again."
        )


async def release_pods(client: KubeClient) -> list[str]:
    """Takes Moorline's finalizer off every pod. The agent must have stopped."""
    for pod in (await client.list(kinds.POD)).objects:
        await drop_finalizers(client, kinds.POD, pod, {names.UNRECORDED_FINALIZER})
    return []


async def evict(client: KubeClient) -> list[str]:
    """Evicts every dependent pod. It waits for none on a node that is down."""
    pods = await dependents(client)
    refuse_irreplaceable(pods)  # the agent may have placed another before it stopped
    down = await nodes_that_are_down(client)
    async with task_scope() as tasks:  # together, since the client repeats a refused eviction for half a minute
        evictions = [tasks.create_task(_evict(client, pod)) for pod in pods]
        refusals = await asyncio.gather(*evictions)
    awaited = []
    for pod, refusal in zip(pods, refusals, strict=True):
        if refusal:
            awaited.append(f"pod {pod.namespace}/{pod.name} cannot be evicted ({refusal})")
        elif pod.spec.node_name and pod.spec.node_name not in down:
            awaited.append(f"pod {pod.namespace}/{pod.name} is still stopping")
    return awaited


async def release_claims(client: KubeClient) -> list[str]:
    """Frees the claims that have Moorline's devices, and deletes the unused ones that it made for the hub's pods."""
    for claim in (await client.list(kinds.CLAIM)).objects:
        if _has_our_devices(claim):
            cleared = dict.fromkeys(("allocation", "reservedFor", "devices"))
            claim = await client.update(kinds.CLAIM, claim.key, guarded(claim, {"status": cleared}), status=True)
        finalizers = {names.LEASE_FINALIZER}
        if not claim.status.allocation and names.LEASE_FINALIZER in claim.metadata.finalizers:
            finalizers.add(names.KUBERNETES_FINALIZER)
        await drop_finalizers(client, kinds.CLAIM, claim, finalizers)
        if names.MADE_FOR in claim.metadata.annotations and not claim.status.reserved_for:
            await client.delete(kinds.CLAIM, claim)
    return []


async def _evict(client: KubeClient, pod: Pod) -> str:
    """Returns why a PodDisruptionBudget refuses, if one does."""
    if pod.metadata.deletion_timestamp:
        return ""
    try:
        await client.evict(pod)
    except ApiError as error:
        if error.status == THROTTLED:
            return str(error)
        if error.status != NOT_FOUND:
            raise
    say(f"evicted pod {pod.namespace}/{pod.name}")
    return ""


def _has_our_devices(claim: ResourceClaim) -> bool:
    allocation = claim.status.allocation
    return allocation is not None and any(result.driver == names.DRIVER for result in allocation.devices.results)
