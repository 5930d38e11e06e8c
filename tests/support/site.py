"""Looks at a real cluster as its user would."""

import json

from tests.support.waiting import eventually

HELD = "example.com/held"
"""A finalizer, which keeps a victim terminating for as long as a test likes."""


def pods(plane, *selector):
    return {pod["metadata"]["name"]: pod for pod in plane.get("pods", "-A", *selector)}


def condition(pod, kind):
    return next((each for each in pod["status"].get("conditions", ()) if each["type"] == kind), {})


def is_ready(pod):
    return condition(pod, "Ready").get("status") == "True" and not is_leaving(pod)


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def held(pod):
    pod["metadata"]["finalizers"] = [HELD]
    return pod


def let_go(plane, name):
    plane.kubectl("patch", "pod", name, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": None}}))


async def running(plane, *names):
    """Returns each pod's node, once all these pods are Ready."""

    def check():
        found = pods(plane)
        for name in names:
            assert name in found and is_ready(found[name]), (name, found.get(name, {}).get("status"))
        return [found[name]["spec"]["nodeName"] for name in names]

    return await eventually(check)


async def waiting(plane, name, words):
    """Returns the pod, once its reason has these words."""

    def check():
        pod = pods(plane).get(name)
        assert pod and words in condition(pod, "PodScheduled").get("message", ""), pod and pod["status"]
        return pod

    return await eventually(check)


async def explained(fleet, name):
    result = await fleet.command("explain", name, "-o", "json")
    return json.loads(result.stdout), (await fleet.command("explain", name)).stdout


def restart_agent(fleet, plane, cluster="site"):
    """Kills the agent and starts another, which need not wait for the Lease."""
    fleet.kill(f"agent-{cluster}")
    plane.kubectl("delete", "lease", "-n", "moorline-system", "moorline-agent")
    fleet.child(f"agent-{cluster}").start()
