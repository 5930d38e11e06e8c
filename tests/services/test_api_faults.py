"""The agent against a real API server whose answers a proxy spoils."""

import asyncio
import contextlib
import json
import math
import random
import ssl
import time
from collections import Counter

import aiohttp
from aiohttp import web

from tests.services.test_real_clusters import NET, bound, leases
from tests.support import objects as o
from tests.support.planning import codes
from tests.support.waiting import eventually


class Spoiler:
    """While `share` is above zero it answers that share of requests with an error, and ends watches early."""

    def __init__(self, plane):
        self.share, self.spoiled, self.asked, self.token = 0.0, Counter(), Counter(), "first"
        self.kubeconfig, self._dice = plane.folder / "spoiled", random.Random(0)
        self._settings = json.loads(plane.kubeconfig.read_text())

    @contextlib.asynccontextmanager
    async def running(self):
        server, user = self._settings["clusters"][0]["cluster"], self._settings["users"][0]["user"]
        connector = aiohttp.TCPConnector(
            ssl=ssl.create_default_context(cafile=server["certificate-authority"]), limit=0
        )
        headers = {"Authorization": f"Bearer {user['token']}"}
        runner = web.ServerRunner(web.Server(self._pass, handler_cancellation=True), shutdown_timeout=0)
        async with aiohttp.ClientSession(server["server"], connector=connector, headers=headers) as self._session:
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self._settings["clusters"][0]["cluster"] = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
            self.issue("first")
            try:
                yield self
            finally:
                await runner.cleanup()

    def issue(self, token):
        """The token before it has expired."""
        self.token = self._settings["users"][0]["user"]["token"] = token
        self.kubeconfig.write_text(json.dumps(self._settings))

    def _error(self, status, name=None):
        self.spoiled[name or status] += 1
        return web.json_response({"kind": "Status", "code": status, "message": "spoiled"}, status=status)

    async def _pass(self, request):
        self.asked[request.method, request.path] += 1
        watch, spoil = "watch" in request.query, self._dice.random() < self.share
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return self._error(401)
        fault = self._dice.choice(
            [429, 500, *([410] * 2 if watch else [] if request.method == "GET" else [409, "lost"])]
        )
        if (spoil or (watch and self.share and not self.spoiled[410] and (fault := 410))) and fault != "lost":
            return self._error(fault)
        body, kind = await request.read(), {"Content-Type": request.content_type}
        async with self._session.request(request.method, request.rel_url, data=body, headers=kind) as answer:
            if not watch:
                content = await answer.read()
                return self._error(500, "lost") if spoil else web.Response(status=answer.status, body=content)
            response = web.StreamResponse(status=answer.status)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                if self._dice.random() < self.share / 2:
                    self.spoiled["dropped watch"] += 1
                    await response.write(chunk[: len(chunk) // 2])
                    break
                await response.write(chunk)
            return response


async def test_errors_lost_answers_dropped_watches_and_an_expired_token_cost_no_promise(plane, fleet_of):
    plane.apply(*o.host("n1"), *o.host("n2"), o.template("net", o.network(o.macvlan(NET))))
    subnet = o.subnet("net", NET, rangeEnd="10.1.0.40")
    async with Spoiler(plane).running() as spoiler, fleet_of(subnet, real={"site": spoiler.kubeconfig}) as fleet:
        spoiler.share = 0.1
        await fleet.apply(o.pods(20, "net"))
        spoiler.issue("second")
        await asyncio.to_thread(plane.apply, *o.pods(20, "net", prefix="own", schedulerName="moorline"))
        await eventually(lambda: spoiler.spoiled.keys() == {401, 409, 410, 429, 500, "lost", "dropped watch"})

        async def most_are_bound():
            return len(await asyncio.to_thread(bound, plane)) >= 35

        await eventually(most_are_bound, 120)
        spoiler.share = 0

        async def settled():
            pods, held = await asyncio.to_thread(lambda: (bound(plane), leases(plane)))
            return len(pods) == 40 and pods == {name: each["node"] for name, each in held.items()} and held

        held = await eventually(settled, 120)
        assert len({each["attachments"][0]["addresses"][0]["address"] for each in held.values()}) == 40
        await fleet.running_pods(20)
        await eventually(lambda: len(plane.get("resourceclaims")) == 40)


async def test_a_quota_refusal_is_reported_and_tried_ever_more_rarely(plane, fleet_of):
    plane.apply(o.node("n1"), o.make("v1", "ResourceQuota", "none", spec={"hard": {"pods": "0"}}))
    await eventually(lambda: plane.get("resourcequota", "none").get("status"))
    async with Spoiler(plane).running() as spoiler, fleet_of(real={"site": spoiler.kubeconfig}) as fleet:
        started, creating = time.monotonic(), ("POST", "/api/v1/namespaces/default/pods")
        await fleet.apply(o.pod("p"))
        await fleet.when(lambda pods: codes(pods["p"]) == {"cluster-refused"} and "exceeded quota" in pods["p"].reason)
        await eventually(lambda: spoiler.asked[creating] >= 3)
        assert spoiler.asked[creating] <= 1 + math.log2(1 + time.monotonic() - started)
        plane.kubectl("delete", "resourcequota", "none")
        await fleet.running_pods(1)
