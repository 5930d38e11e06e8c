"""Builds workloads, and looks at them through the hub and in their clusters, real or simulated."""

import contextlib

from moorline_common.errors import Unavailable
from moorline_common.messages import Reference
from moorline_kube.rest import RestClient
from moorline_model import kinds
from moorline_model.applications.objects import BUILT_IN_KINDS, live_kind
from tests.chaos.links import Link
from tests.support import objects as o
from tests.support.waiting import eventually

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"


def workload(kind, name, *templates, namespace="default", image="app:1", labels=None, place=None, pod=None, **spec):
    """A workload as a chart has it, which does not name Moorline. `place` has the placement annotations."""
    restart = {"restartPolicy": "Never"} if kind in ("Job", "CronJob") else {}
    inner = o.pod(name, *templates, **restart, **(pod or {}))["spec"]
    inner["containers"][0]["image"] = image
    template = {"template": {"metadata": {"labels": {"app": name}}, "spec": inner}}
    spec |= {"jobTemplate": {"spec": template}} if kind == "CronJob" else template
    spec |= {} if restart else {"selector": {"matchLabels": {"app": name}}}
    annotations = {f"moorline.dev/{key}": text for key, text in (place or {}).items()}
    return o.make("batch/v1" if restart else "apps/v1", kind, name, labels, annotations, namespace, spec=spec)


def deployment(name, *templates, **settings):
    return workload("Deployment", name, *templates, **settings)


def core(kind, name, namespace="default", labels=None, **fields):
    return o.make("v1", kind, name, labels, namespace=None if kind == "Namespace" else namespace, **fields)


def service(name, namespace="default", labels=None):
    return core("Service", name, namespace, labels, spec={"selector": {"app": name}, "ports": [{"port": 80}]})


def required(rule, key, app):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {rule: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread(key, app):
    rule = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": app}}}]}


def reference(body):
    return Reference(body["kind"], body["metadata"].get("namespace", ""), body["metadata"]["name"])


def shares(report):
    return {share.cluster: share.replicas for share in report.clusters}


class Sites:
    """A fleet with a client for each of its clusters."""

    def __init__(self, fleet, ports):
        self.fleet, self.ports = fleet, ports

    @staticmethod
    @contextlib.asynccontextmanager
    async def running(fleet_of, *objects, planes=None, failover=300, reschedule=20, **settings):
        real = {name: plane.kubeconfig for name, plane in (planes or {}).items()}
        flags = ["--failover-seconds", str(failover), "--reschedule-seconds", str(reschedule)]
        async with contextlib.AsyncExitStack() as undo:
            fleet = await undo.enter_async_context(fleet_of(*objects, real=real, scheduler_flags=flags, **settings))
            ports = {name: fleet.cluster(name) for name in fleet.stack.clusters}
            ports |= {name: await undo.enter_async_context(RestClient.open(path)) for name, path in real.items()}
            yield Sites(fleet, ports)

    async def apply(self, *objects):
        receipts = await self.fleet.apply(*objects)
        assert "refused" not in [receipt.result for receipt in receipts], receipts
        return receipts

    async def delete(self, *objects):
        receipts = await self.fleet.hub.delete([reference(body) for body in objects])
        assert {receipt.result for receipt in receipts} == {"deleted"}, receipts

    async def reports(self):
        try:
            return {entry.reference: entry.report for entry in await self.fleet.hub.objects()}
        except Unavailable as error:
            raise AssertionError(error) from None

    async def when(self, body, condition):
        """The object's report, once it meets the condition."""

        async def check():
            report = (await self.reports()).get(reference(body))
            assert report and condition(report), report
            return report

        return await eventually(check)

    async def ready(self, *objects):
        """Applies the objects, and returns the report of the last one once it is ready."""
        await self.apply(*objects)
        return await self.when(objects[-1], lambda report: report.state == "ready")

    async def live(self, cluster, body):
        """The cluster's object of that kind and name, whoever has made it."""
        return await self.ports[cluster].get(BUILT_IN_KINDS[body["kind"]], reference(body).key)

    async def having(self, body):
        return [cluster for cluster in self.ports if await self.live(cluster, body)]

    async def until_in(self, body, *clusters):
        async def check():
            assert await self.having(body) == list(clusters), reference(body)
            return True

        await eventually(check)

    async def create(self, cluster, body):
        """Makes an object inside a cluster, past the hub."""
        plural = body["kind"].lower() + "s"
        kind = BUILT_IN_KINDS.get(body["kind"]) or live_kind(body["kind"], body["apiVersion"], plural)
        return await self.ports[cluster].create(kind, body)

    async def pods(self, cluster, app):
        """The pods with that `app` label that have not ended, and are not being deleted."""
        pods = (await self.ports[cluster].list(kinds.POD)).objects
        going = (pod for pod in pods if not pod.finished and not pod.metadata.deletion_timestamp)
        return [pod for pod in going if pod.metadata.labels.get("app") == app]

    async def until_running(self, app, **counts):
        """Waits until each of the named clusters has exactly that many pods, all of them Ready."""

        async def check():
            found = {cluster: [pod.is_ready for pod in await self.pods(cluster, app)] for cluster in counts}
            assert found == {cluster: [True] * count for cluster, count in counts.items()}
            return True

        await eventually(check)

    async def finish(self, cluster, app, count=1):
        """Has that many of a Job's pods succeed, one after another."""
        for _ in range(count):

            async def a_running_pod():
                return next((pod for pod in await self.pods(cluster, app) if pod.is_ready), None)

            pod = await eventually(a_running_pod)
            await self.ports[cluster].update(kinds.POD, pod.key, {"status": {"phase": "Succeeded"}}, status=True)

    @contextlib.asynccontextmanager
    async def link_of(self, cluster):
        """Restarts the cluster's agent behind a link to NATS that can be cut."""
        url, name = self.fleet.stack.url, f"agent-{cluster}"
        async with Link([int(url.rpartition(":")[2])]).open() as link:
            command = self.fleet.child(name).command
            command[command.index(url)] = f"nats://127.0.0.1:{link.port}"
            await self.fleet.restart_agent(cluster)
            await self.until_state(cluster, "ready")
            yield link

    async def until_state(self, cluster, state):
        async def check():
            with contextlib.suppress(Unavailable):
                return {report.name: report.state for report in await self.fleet.hub.clusters()}[cluster] == state

        await eventually(check)


def hosts(cluster, count, **settings):
    """Nodes that are each a zone, in a region that is the cluster."""
    names = (f"{cluster}{number}" for number in range(1, count + 1))
    return [o.host(name, cluster, labels={ZONE: name, REGION: cluster}, **settings) for name in names]
