"""Cluster API for tests: stand-in CRDs, builders, and a provider that turns replicas into Machines and Nodes."""

import asyncio
import contextlib
import itertools

from moorline_common.errors import RemoteError
from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.node_groups.templates import CAPACITY, MAX_SIZE
from tests.support import objects as o
from tests.support.programs import ROOT

API = "cluster.x-k8s.io"
INFRASTRUCTURE = f"infrastructure.{API}"
DELETE = f"{API}/delete-machine"


def crd(kind, group=API, scalable=False):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    scale = {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema}
    version["subresources"] = {"status": {}, **(scale if scalable else {})} if group == API else {}
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
    name = f"{kind.lower()}s.{group}"
    return o.make("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec | {"versions": [version]})


class ClusterApi:
    """With no folder of the real CRDs, which prefer v1beta2, stand-ins serve v1beta1. Cluster is always one."""

    def __init__(self, folder=None):
        self.folder, self.version = folder, f"{API}/v1beta2" if folder else f"{API}/v1beta1"

    def install(self, plane):
        if self.folder:
            plane.kubectl("create", "-f", self.folder)
        else:
            plane.apply(crd("Machine"), *(crd(kind.name, scalable=True) for kind in kinds.GROUPS))
        plane.apply(crd("Cluster"), crd("TestMachineTemplate", INFRASTRUCTURE))
        plane.kubectl("apply", "-f", ROOT / "deploy/cluster/device-template-crd.yaml")
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")

    def machine_spec(self, name, cluster):
        where = {"apiGroup": INFRASTRUCTURE} if self.folder else {"apiVersion": f"{INFRASTRUCTURE}/v1beta1"}
        reference = {"kind": "TestMachineTemplate", "name": name, **where}
        return {"clusterName": cluster, "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": reference}

    def group(self, name, settings=None, kind="MachineDeployment", cluster="site"):
        given = {"cpu": "8", "memory": "32Gi", MAX_SIZE: "10"} | (settings or {})
        annotations = {key if "/" in key else CAPACITY + key: value for key, value in given.items() if value}
        spec = {"clusterName": cluster, "replicas": 0, "template": {"spec": self.machine_spec(name, cluster)}}
        selector = {} if kind == "MachinePool" else {"selector": {"matchLabels": {"group": name}}}
        return o.make(self.version, kind, name, None, annotations, spec=spec | selector)


def device_template(name, *interfaces):
    return o.make(names.API_VERSION, "DeviceTemplate", name, spec={"interfaces": [{"name": n} for n in interfaces]})


def replicas(plane):
    return {
        each["metadata"]["name"]: each["spec"]["replicas"]
        for each in plane.get(",".join(k.plural for k in kinds.GROUPS))
    }


class Provider:
    """Every node has 8 CPUs, and the slices that `slices` gives for its group at that moment."""

    def __init__(self, api, management, workloads, slices):
        self.slices, self.sizes, self.unmarked = slices, {}, []
        """`sizes` has every number of replicas that each group has had."""
        self._api, self._management, self._workloads = api, management, workloads
        self._serial, self._published = itertools.count(), set()

    async def run(self):
        async with contextlib.AsyncExitStack() as stack:
            port = await stack.enter_async_context(RestClient.open(self._management.kubeconfig))
            sites = {
                name: await stack.enter_async_context(RestClient.open(plane.kubeconfig))
                for name, plane in self._workloads.items()
            }
            machine, *groups = [await port.served(kind) for kind in (kinds.MACHINE, *kinds.GROUPS)]
            while True:
                for group in [each for kind in groups for each in (await port.list(kind)).objects]:
                    with contextlib.suppress(RemoteError):
                        await self._match(port, machine, sites[group.cluster_name], group)
                await asyncio.sleep(0.2)

    async def _match(self, port, kind, site, group):
        sizes = self.sizes.setdefault(group.name, [0])
        sizes += [group.spec.replicas] * (sizes[-1] != group.spec.replicas)
        label = {"MachineDeployment": "deployment", "MachineSet": "set", "MachinePool": "pool"}[group.kind]
        labels = {f"{API}/{label}-name": group.name}
        machines = [each for each in (await port.list(kind)).objects if each.metadata.labels == labels]
        machines.sort(key=lambda machine: DELETE in machine.metadata.annotations)
        for machine in machines[group.spec.replicas :]:
            self.unmarked += [machine.name] * (DELETE not in machine.metadata.annotations)
            await port.delete(kind, machine)
            for each in (await site.list(kinds.SLICE, node=machine.name)).objects:
                await site.delete(kinds.SLICE, each)
            await site.delete(kinds.NODE, await site.get(kinds.NODE, ("", machine.name)))
        for _ in range(group.spec.replicas - len(machines)):
            name = f"{group.name}-{next(self._serial)}"
            spec = self._api.machine_spec(group.name, group.cluster_name) | {"providerID": f"test:////{name}"}
            await port.create(
                kind, {"metadata": {"namespace": "default", "name": name, "labels": labels}, "spec": spec}
            )
            node = o.node(name, providerID=f"test://{name}")
            node["metadata"]["annotations"] = {names.SIMULATED_LINKS: ""}
            node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
            await site.create(kinds.NODE, node)
            await site.update(kinds.NODE, ("", name), {"spec": {"taints": None}})
        for machine in machines[: group.spec.replicas]:
            for body in self.slices.get(group.name, lambda _: [])(machine.name):
                if body["metadata"]["name"] not in self._published:
                    await site.create(kinds.SLICE, body)
                    self._published.add(body["metadata"]["name"])
