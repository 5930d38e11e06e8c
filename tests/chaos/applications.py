"""An application's life across the fleet: it is applied, scaled and updated, moved, and deleted."""

import asyncio
import time
from collections import Counter

from tests.support import objects as o
from tests.support.applications import core, deployment, reference, workload

_NETWORK = o.template("of-applications", o.network(o.macvlan("fd00:1::/120")), "default")


class Application:
    def __init__(self, traffic, checker, number, clusters):
        self._traffic, self._checker, self._number = traffic, checker, number
        self._homes = clusters[number % len(clusters)], clusters[(number + 1) % len(clusters)]
        self._web, self._set, self._job = (f"{name}{number}" for name in ("web", "single", "job"))

    async def live(self):
        first, second = self._homes
        await self._reach(replicas=4, version=1, home=first)
        await self._reach(replicas=6, version=2, home=first)
        self._checker.stayed(f"{self._set}-0")
        objects = await self._reach(replicas=3, version=3, home=second)
        await self._traffic.delete_objects(*(reference(body) for body in objects if body is not _NETWORK))

    async def _reach(self, replicas, version, home):
        """Applies one state, and waits until the clusters run exactly that."""
        secret = core("Secret", f"key{self._number}", stringData={"version": str(version)})
        uses_secret = {"imagePullSecrets": [{"name": secret["metadata"]["name"]}]}
        network = _NETWORK["metadata"]["name"]
        objects = (
            _NETWORK,
            secret,
            deployment(self._web, network, replicas=replicas, image=f"app:{version}", pod=uses_secret),
            workload("StatefulSet", self._set, network, place={"clusters": home}),
            workload("Job", self._job, network),
        )
        wanted = Counter({(self._web, f"app:{version}"): replicas, (self._set, home): 1, (self._job, "app:1"): 1})
        applied = await self._traffic.apply(*objects)
        while (found := self._running()) != wanted:
            if time.monotonic() > self._traffic.deadline:
                self._traffic.owed.add(f"{dict(wanted)}, where there is {dict(found)}")
                return objects
            if self._traffic.is_undone(applied):
                applied = await self._traffic.apply(*objects)
            await asyncio.sleep(0.2)
        self._checker.rolled_out(self._web, f"app:{version}")
        return objects

    def _running(self):
        found = Counter()
        for cluster, pods in self._checker.pods.items():
            for pod in pods:
                if (app := pod["metadata"].get("labels", {}).get("app")) in (self._web, self._set, self._job):
                    is_running = pod.get("status", {}).get("phase") == "Running"
                    detail = cluster if app == self._set else pod["spec"]["containers"][0]["image"]
                    found[app, detail if is_running and "deletionTimestamp" not in pod["metadata"] else None] += 1
        return found
