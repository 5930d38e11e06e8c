"""Stands in for Cluster API and a provider in a simulated cluster: replicas become Machines and nodes, and go again."""

import logging
import uuid

from msgspec.structs import replace

from moorline_common.errors import RemoteError
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import PeriodicController
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.clusterapi import InfrastructureTemplate, Machine, NodeGroup
from moorline_model.kinds import Kind
from moorline_model.node_groups.members import members_of, short_id
from moorline_model.node_groups.templates import NodeTemplate, template_of

_BOOT_SECONDS = 0.5
log = logging.getLogger(__name__)


class SimulatedMachines:
    """A node is what its group declares. A MachineDeployment owns its Machines directly."""

    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client = client
        self._clock = clock
        self._informer = Informer(client, (*kinds.GROUPS, kinds.MACHINE, kinds.DEVICE_TEMPLATE), clock)
        self._controller = PeriodicController("the simulated Machines", self._reconcile, clock, period=None)
        for kind in kinds.GROUPS:
            self._informer.listen(kind, lambda _old, _new: self._controller.trigger())

    async def run(self) -> None:
        await run_until_first(self._informer.run(), self._controller.run())

    async def _reconcile(self) -> None:
        await self._informer.synced()
        await self._clock.sleep(_BOOT_SECONDS)
        sets = [group for kind in kinds.GROUPS for group in self._informer.of(kind).values()]
        members = members_of(sets, self._informer.of(kinds.MACHINE).values(), ())
        for group in sets:
            try:
                if not group.is_owned:
                    await self._match(group, [machine for machine, _ in members[group.id] if machine])
            except RemoteError as error:
                log.warning("cannot simulate the nodes of %s: %s", group.id, error)

    async def _match(self, group: NodeGroup, machines: list[Machine]) -> None:
        replicas = len(machines) if group.spec.replicas is None else group.spec.replicas
        machines.sort(key=lambda machine: group.own_key("delete-machine") in machine.metadata.annotations)
        for machine in machines[replicas:]:
            await self._destroy(machine)
        reference = group.spec.template.spec.infrastructure_ref
        kind = Kind(reference.kind, f"{reference.group}/v1", "", True, InfrastructureTemplate)
        infrastructure = await self._client.get(kind, (group.namespace, reference.name))
        template = template_of(group, infrastructure, self._informer.of(kinds.DEVICE_TEMPLATE).get(group.key))
        for _ in range(replicas - len(machines)):
            if isinstance(template, NodeTemplate):
                await self._boot(group, template, f"{group.name[:50]}-{uuid.uuid4().hex[:5]}")

    async def _boot(self, group: NodeGroup, template: NodeTemplate, name: str) -> None:
        owner = {"kind": group.kind, "name": group.name, "uid": group.uid}
        metadata = {"namespace": group.namespace, "name": name}
        identity = f"simulated:///{name}"
        spec = {"providerID": identity, "clusterName": group.cluster_name}
        body = {"metadata": metadata | {"ownerReferences": [owner]}, "spec": spec}
        self._informer.put(kinds.MACHINE, await self._client.create(kinds.MACHINE, body))
        for value in template.instance(name):
            if isinstance(value, kinds.NODE.type):
                value = replace(value, spec=replace(value.spec, provider_id=identity))
            await self._client.create(kinds.BY_NAME[type(value).__name__], plain(value))

    async def _destroy(self, machine: Machine) -> None:
        client = self._client
        name = machine.status.node_ref.name or short_id(machine.spec.provider_id)
        if name:
            for kind in (kinds.POD, kinds.SLICE):
                for value in (await client.list(kind, node=name)).objects:
                    await client.delete(kind, value, force=True)
        for own in (kinds.CSI_NODE, kinds.NODE):
            if found := await client.get(own, ("", name)):
                await client.delete(own, found)
        await client.delete(kinds.MACHINE, machine)
        self._informer.drop(kinds.MACHINE, machine)
