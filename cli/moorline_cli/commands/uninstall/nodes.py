"""Replaces the node drivers by pods that take Moorline's files and links off their nodes, and then removes those."""

import dataclasses

from moorline_cli.installation import DAEMON_SET, Untyped, nodes_that_are_down
from moorline_cli.terminal import say
from moorline_kube.client import KubeClient
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.pods import Pod

_CLEANUP = "moorline-cleanup"
_NAME_LABEL = "app.kubernetes.io/name"
_HELD_BACK = "moorline.dev/driver-has-stopped"
"""A label that no node has. The cleanup selects it for as long as a driver may run."""


async def clean(client: KubeClient) -> list[str]:
    """Takes the next step: makes the cleanup's DaemonSet, stops the drivers, starts the cleanup, or deletes it."""
    driver = await client.get(DAEMON_SET, (names.NAMESPACE, names.NODE_DRIVER))
    cleanup = await client.get(DAEMON_SET, (names.NAMESPACE, _CLEANUP))
    if driver:
        if cleanup:  # of an earlier run, after which Moorline was installed again
            await client.delete(DAEMON_SET, cleanup)
        await client.create(DAEMON_SET, _cleanup_for(driver))
        await client.delete(DAEMON_SET, driver)
        return ["the node drivers have yet to stop"]
    if cleanup is None:
        return await still_running(client, _CLEANUP)
    if _HELD_BACK in cleanup.spec["template"]["spec"].get("nodeSelector", {}):
        if drivers := await still_running(client, names.NODE_DRIVER):
            return drivers
        patch = {"spec": {"template": {"spec": {"nodeSelector": {_HELD_BACK: None}}}}}
        cleanup = await client.update(DAEMON_SET, cleanup.key, patch)
    return await _await_cleanup(client, cleanup)


async def still_running(client: KubeClient, *workloads: str) -> list[str]:
    """Names each pod of these workloads of Moorline's that may still run."""
    down = await nodes_that_are_down(client)
    bound = [pod for pod in await _pods_of(client, *workloads) if pod.spec.node_name]
    pods = [pod for pod in bound if pod.spec.node_name not in down and not pod.finished]
    return [f"pod {pod.namespace}/{pod.name} is still stopping" for pod in pods]


async def _await_cleanup(client: KubeClient, cleanup: Untyped) -> list[str]:
    pods = [pod for pod in await _pods_of(client, _CLEANUP) if pod.controller and pod.controller.uid == cleanup.uid]
    is_counted = cleanup.status.get("observedGeneration") == cleanup.metadata.generation
    if not is_counted or sum(bool(pod.spec.node_name) for pod in pods) < cleanup.status["desiredNumberScheduled"]:
        return [f"DaemonSet {_CLEANUP} has no pod on some nodes"]
    down = await nodes_that_are_down(client)
    unfinished = [pod for pod in pods if not pod.is_ready]
    if awaited := [pod for pod in unfinished if pod.spec.node_name not in down]:
        return [f"pod {pod.namespace}/{pod.name} has not cleaned node {pod.spec.node_name}" for pod in awaited]
    for pod in unfinished:
        say(f"node {pod.spec.node_name} is down, so it keeps Moorline's files")
    await client.delete(DAEMON_SET, cleanup)
    return [f"DaemonSet {_CLEANUP} has yet to stop"]


async def _pods_of(client: KubeClient, *workloads: str) -> list[Pod]:
    selected = dataclasses.replace(kinds.POD, selector=f"{_NAME_LABEL} in ({','.join(workloads)})")
    return [
        pod for pod in (await client.list(selected)).objects if pod.namespace in (names.NAMESPACE, names.HUB_NAMESPACE)
    ]


def _cleanup_for(driver: Untyped) -> Json:
    """Returns a DaemonSet with the driver's image, nodes and paths. A pod of it is ready once its node is clean.

    It needs no Secret and no token, so it also runs where the driver never could.
    """
    pod = driver.spec["template"]["spec"]
    container = next(each for each in pod["containers"] if each["name"] == "node-driver")
    volumes = [volume for volume in pod["volumes"] if "hostPath" in volume]
    image = {key: container[key] for key in ("image", "imagePullPolicy")}
    uninstall = image | {
        "name": "uninstall",
        "args": [*container["args"], "--uninstall"],
        "env": [variable for variable in container.get("env", ()) if variable["name"].endswith("_DIR")],
        "envFrom": container.get("envFrom", ()),
        "securityContext": container["securityContext"],
        "volumeMounts": [
            mount for mount in container["volumeMounts"] if any(mount["name"] == one["name"] for one in volumes)
        ],
    }
    inherited = ("affinity", "tolerations", "imagePullSecrets", "priorityClassName", "hostNetwork")
    spec = {key: pod[key] for key in inherited if key in pod} | {
        "nodeSelector": pod.get("nodeSelector", {}) | {_HELD_BACK: "true"},
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "initContainers": [uninstall],
        "containers": [image | {"name": "done", "command": ["sleep", "1000d"]}],
        "volumes": volumes,
    }
    labels = {_NAME_LABEL: _CLEANUP}
    return {
        "metadata": {"namespace": names.NAMESPACE, "name": _CLEANUP},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}},
    }
