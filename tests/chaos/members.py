"""The only member of a StatefulSet that is made inside a cluster."""

import asyncio
import contextlib
import time

from moorline_common.errors import RemoteError
from moorline_model import kinds
from tests.chaos.arena import NETS
from tests.support import objects as o


class Member:
    def __init__(self, arena, traffic, checker, cluster, name):
        self._traffic, self._checker, self._cluster = traffic, checker, cluster
        self._port = arena.ports[cluster]
        self._name, self._lives = f"{name}-0", 0
        self._devices = o.network(o.macvlan(*NETS))
        self._set = o.workload("StatefulSet", name, "member", replicas=1, serviceName=name)
        self._set["metadata"]["namespace"] = "default"

    async def start(self):
        """Returns once the member's next pod is bound."""
        traffic, cluster = self._traffic, self._cluster
        await traffic.create_in(cluster, o.template("member", self._devices, "default"))
        await traffic.create_in(cluster, self._set)
        self._lives += 1
        while len(self._checker.runs.get(self._name, ())) < self._lives:
            if time.monotonic() > traffic.deadline:
                traffic.owed.add(f"pod {self._lives} of {self._name}")
                return
            await asyncio.sleep(0.1)

    async def stop(self, *, force, for_good):
        traffic, cluster = self._traffic, self._cluster
        pod = await traffic.find_in(cluster, o.pod(self._name))
        if for_good:
            self._checker.disowned(self._name)
            await traffic.delete_in(cluster, self._set)
        while pod:
            with contextlib.suppress(RemoteError):
                if (now := await self._port.get(kinds.POD, pod.key)) is None or now.uid != pod.uid:
                    break
                await self._port.delete(kinds.POD, pod, force=force)
            await asyncio.sleep(0.2)
