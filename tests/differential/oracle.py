"""Asks a real kube-scheduler on which nodes pods would fit.

An extender is shown the nodes that passed every built-in filter. This one notes them and lets none through, so nothing
is ever bound, and all pods are judged against the same cluster.
"""

import contextlib
import dataclasses
import json

from aiohttp import web

from moorline_kube.client import CONFLICT, NOT_FOUND, ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds
from tests.support.waiting import eventually

GATES = "DRAConsumableCapacity=true,DRAPartitionableDevices=true,DRADeviceTaints=true"
_RULE = dataclasses.replace(kinds.TAINT_RULE, api_version="resource.k8s.io/v1alpha3")
KINDS = {kind.name: kind for kind in (_RULE, *kinds.PLACEMENT_INPUTS)}


class Oracle:
    def __init__(self, plane, port):
        self._plane, self._port = plane, port
        self._shown = {}

    @staticmethod
    @contextlib.asynccontextmanager
    async def on(plane, namespaces):
        for name in set(namespaces) - {"default"}:
            plane.kubectl("create", "namespace", name)
            await eventually(lambda name=name: plane.answers("get", "serviceaccount", "default", "-n", name))
        plane.kill("kube-controller-manager")  # it would tidy up what the worlds set out on purpose
        async with RestClient.open(plane.kubeconfig) as port:
            oracle, application = Oracle(plane, port), web.Application()
            application.router.add_post("/filter", oracle._filter)
            runner = web.AppRunner(application, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            extender = {"urlPrefix": f"http://127.0.0.1:{runner.addresses[0][1]}", "filterVerb": "filter"}
            settings = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "leaderElection": {"leaderElect": False},
                "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 1000, "burst": 1000},
                "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
                "extenders": [extender | {"nodeCacheCapable": True}],
            }
            (plane.folder / "scheduler.json").write_text(json.dumps(settings))
            try:
                yield oracle
            finally:
                await runner.cleanup()

    async def feasible(self, objects, probes):
        """By pod name: the nodes, and the scheduler's own words."""
        self._shown = {}
        for body in sorted([*objects, *probes], key=lambda body: list(KINDS).index(body["kind"])):
            await self._create(body)
        # Started only now, so that it has listed everything before it looks at a pod.
        self._plane.spawn(
            "kube-scheduler", config=self._plane.folder / "scheduler.json", secure_port=0, feature_gates=GATES
        )
        try:
            words = await eventually(lambda: self._verdicts({probe["metadata"]["name"] for probe in probes}))
        finally:
            self._plane.kill("kube-scheduler")
            await self._clear()
        return {name: (self._shown.get(name, []), text) for name, text in words.items()}

    async def _filter(self, request):
        asked = await request.json()
        self._shown.setdefault(asked["Pod"]["metadata"]["name"], sorted(asked["NodeNames"]))
        return web.json_response({"NodeNames": []})

    async def _verdicts(self, probes):
        scheduler = self._plane.children["kube-scheduler"]
        if scheduler.process.poll() is not None:
            raise RuntimeError(f"kube-scheduler ended: {scheduler.log.read_text()[-3000:]}")
        pods = [pod for pod in (await self._port.list(kinds.POD)).objects if pod.name in probes]
        return all(pod.status.conditions for pod in pods) and {
            pod.name: pod.status.conditions[0].message for pod in pods
        }

    async def _create(self, body):
        kind, metadata = KINDS[body["kind"]], body["metadata"]
        if kind is kinds.NAMESPACE:
            await self._port.update(kind, ("", metadata["name"]), {"metadata": metadata})
            return
        created = await self._port.create(kind, body)
        if kind is kinds.NODE:  # admission adds the not-ready taint
            await self._port.update(kind, created.key, {"spec": {"taints": body["spec"].get("taints")}})
        elif "status" in body:
            await self._port.update(kind, created.key, {"status": body["status"]}, status=True)

    async def _clear(self):
        for kind in set(KINDS.values()) - {kinds.NAMESPACE}:
            for each in (await self._port.list(kind)).objects:
                try:
                    await self._port.delete(kind, each, force=True)
                    if each.metadata.finalizers:
                        await self._port.update(kind, each.key, {"metadata": {"finalizers": None}})
                except ApiError as error:
                    assert error.status in (NOT_FOUND, CONFLICT), error
