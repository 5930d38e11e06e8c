"""Asks a real kube-scheduler on which nodes pods would fit, and which pods it would preempt for them.

An extender is shown the nodes that passed every built-in filter. This one notes them and lets none through, so nothing
is ever bound, and all pods are judged against the same cluster. It is also shown each node's victims. The scheduler
picks among those nodes by itself, and has no permission to delete the victims.
"""

import contextlib
import dataclasses
import json
from typing import NamedTuple

from aiohttp import web

from moorline_kube.client import CONFLICT, NOT_FOUND, ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds
from tests.support import objects as o
from tests.support.waiting import eventually

GATES = "DRAConsumableCapacity=true,DRAPartitionableDevices=true,DRADeviceTaints=true"
_RULE = dataclasses.replace(kinds.TAINT_RULE, api_version="resource.k8s.io/v1alpha3")
KINDS = {kind.name: kind for kind in (_RULE, *kinds.PLACEMENT_INPUTS)}
_PREEMPTING = "preempting"
"""The profile that preempts, and the user as whom the scheduler runs."""


class Answer(NamedTuple):
    feasible: list
    words: str
    nominated: str = ""
    victims: list = []


def _confined(plane):
    """Returns a kubeconfig with which a scheduler can report and nominate, but not delete."""
    plane.kubectl("create", "clusterrole", "reader", "--verb=get,list,watch", "--resource=*.*")
    plane.kubectl("create", "clusterrole", "reporter", "--verb=patch,update", "--resource=pods/status")
    for role in ("reader", "reporter"):
        plane.kubectl("create", "clusterrolebinding", role, "--clusterrole", role, "--user", _PREEMPTING)
    settings = json.loads(plane.kubeconfig.read_text())
    settings["users"][0]["user"]["as"] = _PREEMPTING
    (path := plane.folder / "confined").write_text(json.dumps(settings))
    return path


class Oracle:
    def __init__(self, plane, port):
        self._plane, self._port = plane, port
        self._shown, self._candidates = {}, {}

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
            application.router.add_post("/preempt", oracle._preempt)
            runner = web.AppRunner(application, shutdown_timeout=0.1)
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            extender = {"urlPrefix": f"http://127.0.0.1:{runner.addresses[0][1]}", "filterVerb": "filter"}
            settings = {
                "apiVersion": "kubescheduler.config.k8s.io/v1",
                "kind": "KubeSchedulerConfiguration",
                "leaderElection": {"leaderElect": False},
                "clientConnection": {"kubeconfig": str(_confined(plane)), "qps": 1000, "burst": 1000},
                "profiles": [
                    {"schedulerName": "default-scheduler", "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}},
                    {"schedulerName": _PREEMPTING},
                ],
                "extenders": [extender | {"nodeCacheCapable": True, "preemptVerb": "preempt"}],
            }
            (plane.folder / "scheduler.json").write_text(json.dumps(settings))
            try:
                yield oracle
            finally:
                await runner.cleanup()

    async def answers(self, objects, probes, preemptors=()):
        """Returns an Answer by pod name. The preemptors come one at a time, since a nomination affects the others."""
        self._shown, self._candidates = {}, {}
        for body in sorted([*objects, *probes], key=lambda body: list(KINDS).index(body["kind"])):
            await self._create(body)
        # Started only now, so that it has listed everything before it looks at a pod.
        self._plane.spawn(
            "kube-scheduler", config=self._plane.folder / "scheduler.json", secure_port=0, feature_gates=GATES
        )
        try:
            judged = await eventually(lambda: self._judged({probe["metadata"]["name"] for probe in probes}))
            for body in preemptors:
                pod = await self._create(body | {"spec": body["spec"] | {"schedulerName": _PREEMPTING}})
                judged += await eventually(lambda pod=pod: self._judged({pod.name}))
                await self._port.delete(kinds.POD, pod, force=True)
            pod_names = {pod.uid: pod.name for pod in (await self._port.list(kinds.POD)).objects}
            return {pod.name: self._answer(pod, pod_names) for pod in judged}
        finally:
            self._plane.kill("kube-scheduler")
            await self._clear()

    def _answer(self, pod, pod_names):
        answer = Answer(self._shown.get(pod.name, []), pod.status.conditions[0].message)
        if node := pod.status.nominated_node_name:
            victims = sorted(pod_names[victim["UID"]] for victim in self._candidates[pod.name][node]["Pods"])
            return answer._replace(nominated=node, victims=victims)
        return answer

    async def _preempt(self, request):
        asked = await request.json()
        self._candidates.setdefault(asked["Pod"]["metadata"]["name"], asked["NodeNameToMetaVictims"])
        return web.json_response({"NodeNameToMetaVictims": asked["NodeNameToMetaVictims"]})

    async def _filter(self, request):
        asked = await request.json()
        self._shown.setdefault(asked["Pod"]["metadata"]["name"], sorted(asked["NodeNames"]))
        return web.json_response({"NodeNames": []})

    async def _judged(self, probes):
        scheduler = self._plane.children["kube-scheduler"]
        if scheduler.process.poll() is not None:
            raise RuntimeError(f"kube-scheduler ended: {scheduler.log.read_text()[-3000:]}")
        pods = [pod for pod in (await self._port.list(kinds.POD)).objects if pod.name in probes]
        return all(pod.status.conditions for pod in pods) and pods

    async def _create(self, body):
        kind, metadata = KINDS[body["kind"]], body["metadata"]
        if kind is kinds.NAMESPACE:
            await self._port.update(kind, ("", metadata["name"]), {"metadata": metadata})
            return None
        created = await self._port.create(kind, body)
        for volume in body["spec"].get("volumes", ()) if kind is kinds.POD else ():
            if "ephemeral" in volume:
                await self._make_claim(created, volume)
        if kind is kinds.NODE:  # admission adds the not-ready taint
            await self._port.update(kind, created.key, {"spec": {"taints": body["spec"].get("taints")}})
        elif "status" in body:
            await self._port.update(kind, created.key, {"status": body["status"]}, status=True)
        return created

    async def _make_claim(self, pod, volume):
        """Does what the controller of ephemeral volumes would."""
        spec = volume["ephemeral"]["volumeClaimTemplate"]["spec"]
        claim = o.make(
            "v1", "PersistentVolumeClaim", f"{pod.name}-{volume['name']}", namespace=pod.namespace, spec=spec
        )
        owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid, "controller": True}
        claim["metadata"]["ownerReferences"] = [owner]
        await self._port.create(kinds.VOLUME_CLAIM, claim)

    async def _clear(self):
        for kind in set(KINDS.values()) - {kinds.NAMESPACE}:
            for each in (await self._port.list(kind)).objects:
                if each.name.startswith("system-"):
                    continue
                try:
                    await self._port.delete(kind, each, force=True)
                    if each.metadata.finalizers:
                        await self._port.update(kind, each.key, {"metadata": {"finalizers": None}})
                except ApiError as error:
                    assert error.status in (NOT_FOUND, CONFLICT), error
