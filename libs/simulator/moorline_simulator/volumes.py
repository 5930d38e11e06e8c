"""Stands in for Kubernetes' volume controllers and for every provisioner. It binds what a scheduler has chosen."""

from moorline_common.runtime.clock import Clock
from moorline_common.runtime.controller import Controller
from moorline_common.runtime.tasks import run_until_first
from moorline_kube.client import KubeClient, guarded
from moorline_kube.informer import Informer
from moorline_model import kinds
from moorline_model.codec import plain
from moorline_model.k8s.meta import Key
from moorline_model.k8s.nodes import NodeRequirement, NodeSelector, NodeSelectorTerm
from moorline_model.k8s.storage import SELECTED_NODE, PersistentVolume, PersistentVolumeClaim

_HOSTNAME = "kubernetes.io/hostname"
_PROVISIONED = "pvc-"


class SimulatedVolumes:
    """A volume that it provisions is local to its node, and is deleted with its claim."""

    def __init__(self, client: KubeClient, clock: Clock) -> None:
        self._client = client
        self._informer = Informer(client, (kinds.VOLUME, kinds.VOLUME_CLAIM), clock)
        self._volumes_of = self._informer.index(kinds.VOLUME, _claim_of)
        self._controller = Controller("the simulated volume of", self._reconcile, clock, workers=4)

    async def run(self) -> None:
        await run_until_first(self._informer.run(), self._work())

    async def _work(self) -> None:
        await self._informer.synced()
        self._informer.listen(kinds.VOLUME_CLAIM, lambda old, new: self._controller.add((new or old).key))
        self._informer.listen(kinds.VOLUME, self._on_volume)
        await self._controller.run()

    def _on_volume(self, _old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        for key in _claim_of(new) if new else ():
            self._controller.add(key)

    async def _reconcile(self, key: Key) -> None:
        claim = self._informer.of(kinds.VOLUME_CLAIM).get(key)
        volumes = [self._informer.of(kinds.VOLUME)[name] for name in self._volumes_of[key]]
        own = next((volume for volume in volumes if claim and volume.points_at(claim)), None)
        for volume in volumes:
            if volume is not own and volume.name.startswith(_PROVISIONED):
                await self._client.delete(kinds.VOLUME, volume)
        if claim is None or claim.is_bound:
            return
        if own:
            await self._client.update(kinds.VOLUME_CLAIM, key, guarded(claim, {"spec": {"volumeName": own.name}}))
            await self._client.update(kinds.VOLUME_CLAIM, key, {"status": {"phase": "Bound"}}, status=True)
        elif node := claim.metadata.annotations.get(SELECTED_NODE):
            self._informer.put(kinds.VOLUME, await self._provision(claim, node))

    async def _provision(self, claim: PersistentVolumeClaim, node: str) -> PersistentVolume:
        name = f"{_PROVISIONED}{claim.uid}"
        reach = NodeSelector((NodeSelectorTerm((NodeRequirement(_HOSTNAME, "In", (node,)),)),))
        spec = {
            "accessModes": claim.spec.access_modes,
            "capacity": {"storage": str(claim.size)},
            "storageClassName": claim.class_name or "",
            "claimRef": {"namespace": claim.namespace, "name": claim.name, "uid": claim.uid},
            "nodeAffinity": {"required": plain(reach)},
            "local": {"path": f"/{name}"},
        }
        return await self._client.create(kinds.VOLUME, {"metadata": {"name": name}, "spec": spec})


def _claim_of(volume: PersistentVolume) -> list[Key]:
    target = volume.spec.claim_ref
    return [(target.namespace, target.name)] if target else []
