"""Stands in for Cluster API and a provider in a simulated cluster: replicas become Machines and nodes, and go again."""

import asyncio
import logging
import uuid

from msgspec.structs import replace

from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import API_ERRORS, KubeClient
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

    def __init__(self, client: KubeClient) -> None:
        self._client, self._informer = client, Informer(client, (*kinds.GROUPS, kinds.MACHINE, kinds.DEVICE_TEMPLATE))
        self._changed = asyncio.Event()
        for kind in kinds.GROUPS:
            self._informer.listen(kind, lambda _old, _new: self._changed.set())

    async def run(self) -> None:
        await run_until_first(self._informer.run(), self._follow())

    async def _follow(self) -> None:
        await self._informer.filled()
        while True:
            await self._changed.wait()
            await asyncio.sleep(_BOOT_SECONDS)
            self._changed.clear()
            sets = [each for kind in kinds.GROUPS for each in self._informer.of(kind).values()]
            members = members_of(sets, self._informer.of(kinds.MACHINE).values(), ())
            for group in (each for each in sets if not each.is_owned):
                try:
                    await self._match(group, [machine for machine, _ in members[group.id] if machine])
                except API_ERRORS as error:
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
        metadata, identity = {"namespace": group.namespace, "name": name}, f"simulated:///{name}"
        spec = {"providerID": identity, "clusterName": group.cluster_name}
        body = {"metadata": metadata | {"ownerReferences": [owner]}, "spec": spec}
        self._informer.put(kinds.MACHINE, await self._client.create(kinds.MACHINE, body))
        for each in template.instance(name):
            if isinstance(each, kinds.NODE.type):
                each = replace(each, spec=replace(each.spec, provider_id=identity))
            await self._client.create(kinds.BY_NAME[type(each).__name__], plain(each))

    async def _destroy(self, machine: Machine) -> None:
        client, name = self._client, machine.status.node_ref.name or short_id(machine.spec.provider_id)
        for kind in (kinds.POD, kinds.SLICE):
            for each in (await client.list(kind, node=name)).objects if name else ():
                await client.delete(kind, each, force=True)
        for own in (kinds.CSI_NODE, kinds.NODE):
            if found := await client.get(own, ("", name)):
                await client.delete(own, found)
        await client.delete(kinds.MACHINE, machine)
        self._informer.drop(kinds.MACHINE, machine)
