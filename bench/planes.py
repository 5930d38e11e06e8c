"""Fills a real control plane quickly, by writing to its etcd."""

import asyncio
import base64
import itertools
import uuid
from collections.abc import Iterable

import aiohttp

from bench import rig
from moorline_kube.rest import RestClient
from moorline_model import kinds
from moorline_model.codec import Json, encode
from tests.support.control_plane import ControlPlane

_RESTING_SHARE = 0.2


async def preload(plane: ControlPlane, objects: Iterable[Json]) -> None:
    """Returns once the API server lists the last of them. They skip its validation and admission."""
    url = next(word for word in plane.children["etcd"].command if "listen-client-urls" in word).partition("=")[2]
    objects, last = iter(objects), {}
    async with aiohttp.ClientSession(raise_for_status=True) as session:
        while batch := list(itertools.islice(objects, 100)):
            last |= {each["kind"]: each["metadata"] for each in batch}
            async with session.post(f"{url}/v3/kv/txn", json={"success": list(map(_put, batch))}) as response:
                await response.read()
    for name, metadata in last.items():
        kind = kinds.BY_NAME[name]
        root = "/api/v1" if kind.api_version == "v1" else f"/apis/{kind.api_version}"
        home = f"/namespaces/{metadata['namespace']}" if kind.namespaced else ""
        while not plane.serves(f"{root}{home}/{kind.plural}/{metadata['name']}?resourceVersion=0"):
            await asyncio.sleep(0.2)


def cpu_seconds(plane: ControlPlane) -> float:
    return sum(rig.cpu_seconds(child.process.pid) for child in plane.children.values())


async def until_at_rest(plane: ControlPlane, *others: int, seconds: float = 0.5) -> None:
    """Waits for some seconds in which the control plane and the other processes use little of one core."""

    def used() -> float:
        return cpu_seconds(plane) + sum(map(rig.cpu_seconds, others))

    while True:
        before = used()
        await asyncio.sleep(seconds)
        if used() - before < _RESTING_SHARE * seconds:
            return


async def create_all(port: RestClient, pods: Iterable[Json], clients: int) -> None:
    waiting = iter(pods)

    async def client() -> None:
        for pod in waiting:
            await port.create(kinds.POD, pod)

    await asyncio.gather(*(client() for _ in range(clients)))


def _put(body: Json) -> Json:
    metadata = {"uid": str(uuid.uuid4())} | body["metadata"] | {"creationTimestamp": "2026-01-01T00:00:00Z"}
    metadata.pop("resourceVersion", None)
    folder = "minions" if body["kind"] == "Node" else kinds.BY_NAME[body["kind"]].plural
    key = "/".join(filter(None, ("/registry", folder, metadata.get("namespace"), metadata["name"])))
    pair = {"key": key.encode(), "value": encode(body | {"metadata": metadata})}
    return {"requestPut": {name: base64.b64encode(data).decode() for name, data in pair.items()}}
