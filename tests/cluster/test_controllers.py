"""One contract for the workload controllers, held by kube-controller-manager and by the simulated ones.

The tests play the scheduler and the kubelet.
"""

import contextlib
import uuid

import pytest

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.tasks import task_scope
from moorline_kube.client import CONFLICT, ApiError
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.applications.objects import BUILT_IN_KINDS, LiveObject
from moorline_model.kinds import Kind
from moorline_model.nested import dig
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from moorline_simulator.controllers.manager import run_controllers
from tests.support import objects as o
from tests.support.applications import core, workload
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("controllers")
WHOLE_POD = Kind("Pod", "v1", "pods", True, LiveObject)


class Cluster:
    def __init__(self, port):
        self.port, self.name = port, f"x{uuid.uuid4().hex[:10]}"

    async def apply(self, kind, *templates, pod=None, **settings):
        body = workload(kind, self.name, *templates, pod={"schedulerName": names.SCHEDULER, **(pod or {})}, **settings)

        async def applied():
            with contextlib.suppress(ApiError):
                return await self.port.apply(BUILT_IN_KINDS[kind], body, await self.get(kind))

        return await eventually(applied)

    async def get(self, kind):
        return await self.port.get(BUILT_IN_KINDS[kind], ("default", self.name))

    async def pods(self):
        pods = (await self.port.list(WHOLE_POD)).objects
        mine = (pod for pod in pods if pod.metadata.labels.get("app") == self.name)
        going = (pod for pod in mine if pod.status["phase"] != "Succeeded" and not pod.metadata.deletion_timestamp)
        return sorted(going, key=lambda pod: pod.name)

    async def until_pods(self, *images):
        async def check():
            pods = await self.pods()
            assert sorted(pod.spec["containers"][0]["image"] for pod in pods) == list(images)
            return [pods]

        return (await eventually(check))[0]

    async def until_status(self, kind, **fields):
        async def check():
            status = (await self.get(kind)).status or {}
            assert {key: status.get(key, 0) for key in fields} == fields
            return status

        return await eventually(check)

    async def set_phase(self, pods, phase="Running"):
        ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": "2020-01-01T00:00:00Z"}
        for pod in pods:
            await self.port.update(kinds.POD, pod.key, {"status": {"phase": phase, "conditions": [ready]}}, status=True)


@pytest.fixture(params=["kubernetes", "simulated"])
def opened(request):
    kubeconfig = request.param == "kubernetes" and request.getfixturevalue("shared_plane").kubeconfig

    @contextlib.asynccontextmanager
    async def cluster():
        if kubeconfig:
            async with RestClient.open(kubeconfig) as port:
                yield Cluster(port)
        else:
            api = SimulatedApi()
            async with task_scope() as tasks:
                tasks.create_task(run_controllers(SimulatedClient(api), Clock()))
                yield Cluster(SimulatedClient(api))

    return cluster()


async def test_apply_creates_only_what_is_absent_and_changes_only_what_it_was_shown(opened):
    async with opened as cluster:
        port, kind = cluster.port, BUILT_IN_KINDS["ConfigMap"]
        first = await port.apply(kind, core("ConfigMap", cluster.name, data={"a": "1", "b": "2"}), None)
        body = core("ConfigMap", cluster.name, data={"a": "3"})
        assert (await port.apply(kind, body, first)).data == {"a": "3"}
        assert ("ConfigMap", cluster.name) in [(name, value.name) for name, value in await port.contents("default")]
        for step in ("exists", "is gone"):
            with pytest.raises(ApiError) as caught:
                await port.apply(kind, body, None if step == "exists" else first)
            assert caught.value.status == CONFLICT, step
            await port.delete(kind, first)


async def test_a_deployment_scales_replaces_and_rolls_within_its_limits(opened):
    limits = {"strategy": {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}}
    async with opened as cluster:
        await cluster.apply("Deployment", replicas=3, **limits)
        await cluster.until_pods(*["app:1"] * 3)
        await cluster.apply("Deployment", replicas=2, **limits)
        first, _ = await cluster.until_pods("app:1", "app:1")
        await cluster.port.delete(kinds.POD, first)
        await cluster.set_phase(await cluster.until_pods("app:1", "app:1"))
        await cluster.until_status("Deployment", availableReplicas=2, updatedReplicas=2)

        changed = await cluster.apply("Deployment", replicas=2, image="app:2", **limits)
        for images in (["app:1", "app:1", "app:2"], ["app:1", "app:2", "app:2"]):
            await cluster.set_phase(await cluster.until_pods(*images))
        await cluster.until_pods("app:2", "app:2")
        generation = (await cluster.get("Deployment")).metadata.generation
        await cluster.until_status("Deployment", replicas=2, updatedReplicas=2, observedGeneration=generation)
        await cluster.port.delete(BUILT_IN_KINDS["Deployment"], changed, foreground=True)
        await cluster.until_pods()


async def test_a_stateful_set_starts_in_order_with_its_claims_and_rolls_from_the_top(opened):
    settings = {
        "replicas": 2,
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": o.volume_claim_spec("x")}],
    }
    async with opened as cluster:
        await cluster.port.create(kinds.TEMPLATE, o.template(cluster.name, o.network(o.macvlan()), "default"))
        await cluster.apply("StatefulSet", cluster.name, **settings)
        await cluster.set_phase(await cluster.until_pods("app:1"))
        await cluster.set_phase(pods := await cluster.until_pods("app:1", "app:1"))
        assert [pod.name for pod in pods] == [f"{cluster.name}-0", f"{cluster.name}-1"]
        assert await cluster.port.get(kinds.VOLUME_CLAIM, ("default", f"data-{cluster.name}-1"))

        async def has_its_claim():
            first = await cluster.port.get(kinds.POD, pods[0].key)
            return first.claim_names and await cluster.port.get(kinds.CLAIM, ("default", first.claim_names[0]))

        await eventually(has_its_claim)
        await cluster.apply("StatefulSet", cluster.name, image="app:2", **settings)
        assert (await cluster.until_pods("app:1", "app:2"))[0].uid == pods[0].uid


async def test_a_daemon_set_has_a_pod_for_each_node_that_it_selects(opened):
    async with opened as cluster:
        tolerant = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {"for": cluster.name}}
        await cluster.apply("DaemonSet", pod=tolerant)
        for number, label in enumerate([cluster.name, "another", cluster.name]):
            await cluster.port.create(kinds.NODE, o.node(f"{cluster.name}-{number}", labels={"for": label}))
        await cluster.until_pods("app:1", "app:1")
        await cluster.until_status("DaemonSet", desiredNumberScheduled=2)


async def test_a_job_waits_while_suspended_and_runs_all_its_completions(opened):
    async with opened as cluster:
        await cluster.apply("Job", completions=3, parallelism=2, suspend=True)
        assert not await cluster.pods()
        await cluster.apply("Job", completions=3, parallelism=2, suspend=False)
        await cluster.set_phase(await cluster.until_pods("app:1", "app:1"), "Succeeded")
        await cluster.until_status("Job", succeeded=2, active=1)
        await cluster.set_phase(await cluster.until_pods("app:1"), "Succeeded")

        async def is_complete():
            return "Complete" in [one["type"] for one in dig((await cluster.get("Job")).status, "conditions") or ()]

        await eventually(is_complete)
        assert not await cluster.pods()


async def test_a_cron_job_makes_the_job_that_is_due(opened):
    async with opened as cluster:
        cron_job = await cluster.apply("CronJob", schedule="0 0 1 1 *", suspend=True)
        year = int(cron_job.metadata.creation_timestamp[:4])
        missed = {"status": {"lastScheduleTime": f"{year - 1}-01-01T00:00:00Z"}}
        await cluster.port.update(BUILT_IN_KINDS["CronJob"], cron_job.key, missed, status=True)
        await cluster.apply("CronJob", schedule="0 0 1 1 *", suspend=False)
        (pod,) = await cluster.until_pods("app:1")
        assert pod.controller.kind == "Job" and pod.controller.name.startswith(f"{cluster.name}-")
