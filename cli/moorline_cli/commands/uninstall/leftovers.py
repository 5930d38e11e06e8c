"""Removes the rest of what the services have written: published objects, finalizers, cordons and records."""

import re
from typing import Any

from moorline_cli.commands.uninstall.steps import drop_finalizers, objects_of, remove
from moorline_cli.installation import SECRET
from moorline_kube.client import KubeClient, guarded
from moorline_model import kinds, names
from moorline_model.kinds import Kind

_RECORD = re.compile(r"moorline-(addresses|runs|group|nominations|objects)(-|$)")
"""The names of the agent's ConfigMaps, as the admission policy moorline-records has them."""
_SECRETS = (names.AGENT, names.NODE_DRIVER, "moorline-leaf", "moorline-uplink")
_DECLARATIONS: dict[Kind[Any], str] = {kinds.SUBNET: names.SUBNET_FINALIZER, kinds.VLAN_POOL: names.VLAN_POOL_FINALIZER}


async def remove_all(client: KubeClient, own_namespace: KubeClient) -> list[str]:
    """`own_namespace` lists only moorline-system, which stays if Helm keeps its release there or did not make it."""
    for resource_slice in (await client.list(kinds.SLICE)).objects:
        if names.PUBLISHER_LABEL in resource_slice.metadata.labels:
            await client.delete(kinds.SLICE, resource_slice)
    for endpoints in (await client.list(kinds.ENDPOINT_SLICE)).objects:
        await client.delete(kinds.ENDPOINT_SLICE, endpoints)
    for node in (await client.list(kinds.NODE)).objects:
        if names.REMOVING in node.metadata.annotations:
            patch = {"metadata": {"annotations": {names.REMOVING: None}}, "spec": {"unschedulable": None}}
            await client.update(kinds.NODE, node.key, guarded(node, patch))
    for kind, finalizer in _DECLARATIONS.items():
        await _remove_declarations(client, kind, finalizer)
    for record in (await own_namespace.list(kinds.CONFIG_MAP)).objects:
        if _RECORD.match(record.name):
            await client.delete(kinds.CONFIG_MAP, record)
    await remove(client, kinds.LEADER_LEASE, (names.NAMESPACE, names.AGENT))
    for name in _SECRETS:
        await remove(client, SECRET, (names.NAMESPACE, name))
    return []


async def _remove_declarations(client: KubeClient, kind: Kind[Any], finalizer: str) -> None:
    """Deletes them first, since ipam still runs and would put the finalizer back on any other."""
    for value in await objects_of(client, kind):
        await client.delete(kind, value)
    for value in await objects_of(client, kind):
        await drop_finalizers(client, kind, value, {finalizer})
