"""Writes a ConfigMap that only the leading agent changes."""

from collections.abc import Mapping

from moorline_kube.client import KubeClient, guarded
from moorline_model import kinds
from moorline_model.k8s.meta import Key
from moorline_model.kinds import ConfigMap


async def put_config_map(
    client: KubeClient, key: Key, data: Mapping[str, str | None], before: ConfigMap | None
) -> ConfigMap:
    """Updates the ConfigMap that was read as `before`, or creates it. Raises Conflict if another writer came first.

    A key whose value is None is removed, and one that is not in `data` is kept.
    """
    namespace, name = key
    body = {"metadata": {"namespace": namespace, "name": name}, "data": dict(data)}
    if before:
        return await client.update(kinds.CONFIG_MAP, key, guarded(before, body))
    return await client.create(kinds.CONFIG_MAP, body)
