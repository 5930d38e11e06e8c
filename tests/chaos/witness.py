"""Reads the clusters and the nodes past Moorline: journals and record files on disk, or the API server itself."""

import asyncio
import contextlib
import json
import os
import ssl
import time

import aiohttp

from tests.chaos.checker import lease_in

_LOOK_SECONDS = 0.05
_CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"


def _claim_name(pod):
    (first, *_) = pod.get("status", {}).get("resourceClaimStatuses") or pod["spec"]["resourceClaims"]
    return first["resourceClaimName"]


def _is_live(pod):
    return pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]


class Witness:
    def __init__(self, arena, checker):
        self.present = {}
        """By source, the pods, claims or node records that were there at the last look."""
        self._arena, self._checker = arena, checker

    async def run(self):
        async with asyncio.TaskGroup() as tasks:
            for cluster in self._arena.stack.clusters:
                tasks.create_task((self._api if self._arena.planes else self._journal)(cluster))
                tasks.create_task(self._nodes(cluster))

    def left(self):
        return [f"{source}: {name}" for source, names in self.present.items() for name in names]

    def _saw(self, cluster, pods, claims, began):
        self.present[f"pod in {cluster}"], self.present[f"claim in {cluster}"] = list(pods), list(claims)
        self._checker.pods[cluster] = list(pods.values())
        leases = filter(None, map(lease_in, claims.values()))
        self._checker.held(cluster, cluster, leases, began, time.monotonic(), True)

    async def _nodes(self, cluster):
        while True:
            began, leases = time.monotonic(), []
            for node in (self._arena.stack.folder / "nodes" / cluster).glob("*/"):
                for name in [each for each in os.listdir(node) if each.endswith(".json")]:  # `glob` is far slower
                    with contextlib.suppress(FileNotFoundError):
                        leases.append(json.loads((node / name).read_bytes())["lease"])
            self.present[f"node record in {cluster}"] = [lease["pod"] for lease in leases]
            self._checker.held(f"nodes of {cluster}", cluster, leases, began, time.monotonic(), False)
            await asyncio.sleep(2 * _LOOK_SECONDS)

    async def _journal(self, cluster):
        """It sees every write. An agent replaces the file to compact it, so the old one is read to its end first."""
        path = self._arena.stack.folder / "clusters" / cluster / "cluster.v1.jsonl"
        while True:
            objects, rest, whole = {"Pod": {}, "ResourceClaim": {}}, b"", False
            with path.open("rb") as file:
                while not whole:
                    began, whole = time.monotonic(), path.stat().st_ino != os.fstat(file.fileno()).st_ino
                    *lines, rest = (rest + file.read()).split(b"\n")
                    self._replay(cluster, objects, map(json.loads, lines))
                    if not whole:
                        self._saw(cluster, objects["Pod"], objects["ResourceClaim"], began)
                        await asyncio.sleep(_LOOK_SECONDS)

    def _replay(self, cluster, objects, writes):
        compacted = not objects["Pod"] and not objects["ResourceClaim"]
        newly_bound = []
        for value, deleted in writes:
            if (own := objects.get(value["kind"])) is not None:
                own[name := value["metadata"]["name"]] = value
                if deleted:
                    del own[name]
                elif value["kind"] == "Pod" and _is_live(value):
                    newly_bound.append((value, objects["ResourceClaim"].get(_claim_name(value))))
        for pod, claim in newly_bound:
            if pod["metadata"]["uid"] not in self._checker.runs.get(pod["metadata"]["name"], ()):
                claim = claim or (compacted and objects["ResourceClaim"].get(_claim_name(pod)))  # in order of kind
                self._checker.bound(cluster, pod, lease_in(claim or {}))

    async def _api(self, cluster):
        settings = json.loads(self._arena.planes[cluster].kubeconfig.read_text())
        server, token = settings["clusters"][0]["cluster"], settings["users"][0]["user"]["token"]
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=server["certificate-authority"]))
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(server["server"], connector=connector, headers=headers) as session:

            async def listed(path):
                async with session.get(path, raise_for_status=True) as response:
                    return {each["metadata"]["name"]: each for each in (await response.json())["items"]}

            before, claims = {}, {}
            while True:
                pods = await listed("/api/v1/namespaces/default/pods")
                for name, pod in pods.items():  # the claims were read between two looks at the same live pod
                    was = before.get(name)
                    if was and _is_live(was) and _is_live(pod) and was["metadata"]["uid"] == pod["metadata"]["uid"]:
                        self._checker.bound(cluster, pod, lease_in(claims.get(_claim_name(pod), {})))
                before, began = pods, time.monotonic()
                claims = await listed(_CLAIMS)
                self._saw(cluster, pods, claims, began)
                await asyncio.sleep(6 * _LOOK_SECONDS)
