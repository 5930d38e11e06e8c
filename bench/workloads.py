"""The workloads that are bound on a real API server, and the check that nothing in them was given twice."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

from moorline_kube.rest import RestClient
from moorline_model import kinds, names
from moorline_model.codec import Json
from moorline_model.k8s.pods import Pod
from moorline_model.network.leases import lease_of
from tests.support import growth
from tests.support import objects as o

_DRIVER = "net.example.com"
_DISKS = "disks.example.com"
_ZONES = 3
_REPLICAS = 100
"""Of each app that is kept apart or spread."""
SUBNET = o.subnet("net", "10.64.0.0/16")


class Workload(NamedTuple):
    devices: Json | None = None
    on_node: Callable[[str], list[Json]] = lambda _: []
    shared: tuple[Json, ...] = ()
    rule: Callable[[str], Json] = lambda _: {}
    """Returns fields of a pod's spec, given its app."""
    storage: Callable[[str, int], list[Json]] | None = None
    """Returns the volume claim of the pod with this name and number, and what goes with it."""

    def world(self, nodes: int, pods: list[Json]) -> Iterator[Json]:
        for number in range(nodes):
            yield o.node(name := f"node-{number}", 32, "128Gi", labels={growth.ZONE: f"z{number % _ZONES}"})
            yield from self.on_node(name)
        yield from self.shared
        for number, pod in enumerate(pods):
            yield from self.storage(pod["metadata"]["name"], number) if self.storage else ()

    def definitions(self) -> list[Json]:
        templates = [o.template("net", self.devices)] if self.devices else []
        return [o.device_class("net", _DRIVER), o.storage_class("local"), *templates]

    def pod(self, number: int) -> Json:
        name, app = f"p{number}", f"app-{number // _REPLICAS}"
        spec = self.rule(app) | ({"volumes": o.mounts(name)} if self.storage else {})
        claims, asked = ["net"] * bool(self.devices), {"cpu": "100m", "memory": "128Mi"}
        settings = {"namespace": "default", "labels": {"app": app}, "schedulerName": names.SCHEDULER}
        return o.pod(name, *claims, requests=asked, **settings, **spec)


def _in_phase(body: Json, phase: str) -> Json:
    return body | {"status": {"phase": phase}}


def _bound_disk(name: str, number: int) -> list[Json]:
    """Returns a claim with its CSI volume, which one zone reaches."""
    zone = {"key": growth.ZONE, "operator": "In", "values": [f"z{number % _ZONES}"]}
    volume = o.local_volume(name, "", "local", claimRef={"namespace": "default", "name": name, "uid": name})
    del volume["spec"]["local"]
    volume["spec"]["csi"] = {"driver": _DISKS, "volumeHandle": name}
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [zone]}]}}
    claim = o.volume_claim(name, "local", annotations={"pv.kubernetes.io/bind-completed": "yes"}, volumeName=name)
    claim["metadata"]["uid"] = name
    return [_in_phase(volume, "Bound"), _in_phase(claim, "Bound")]


def _disk_slots(node: str) -> list[Json]:
    driver = {"name": _DISKS, "nodeID": node, "allocatable": {"count": 25}}
    return [o.make("storage.k8s.io/v1", "CSINode", node, spec={"drivers": [driver]})]


def _want(name: str, test: str, **exactly: object) -> Json:
    return o.want(name, f'device.attributes["{_DRIVER}"].{test}', of="net", **exactly)


def _sharable(name: str, capacity: str, amount: str) -> Json:
    return o.device(name, {"kind": name}, allowMultipleAllocations=True, capacity={capacity: {"value": amount}})


WORKLOADS = {
    "plain": Workload(),
    "vlan": Workload(
        {"requests": [_want("vlan", "vlanId >= 300")]},
        lambda node: [o.devices(node, *(o.device(f"v{n}", {"vlanId": n}) for n in range(284, 316)), driver=_DRIVER)],
    ),
    "shared": Workload(
        {
            "requests": [
                _want("nic", 'kind == "nic"', capacity={"requests": {"bandwidth": "1G"}}),
                _want("ip", 'kind == "pool"', capacity={"requests": {"ips": "1"}}),
            ]
        },
        lambda node: [o.devices(node, _sharable("nic", "bandwidth", "25G"), driver=_DRIVER)],
        (o.devices(None, _sharable("pool", "ips", "60000"), driver=_DRIVER),),
    ),
    "moorline": Workload(o.network(o.vlan(None, "10.64.0.0/16")), lambda node: [o.nics(node, vlans=range(300, 332))]),
    "anti-affinity": Workload(rule=growth.apart),
    "spread": Workload(rule=growth.spread),
    "bound volumes": Workload(on_node=_disk_slots, storage=_bound_disk),
    "local volumes": Workload(
        on_node=lambda node: [_in_phase(o.local_volume(node, node, "local"), "Available")],
        storage=lambda name, _: [_in_phase(o.volume_claim(name, "local"), "Pending")],
    ),
}
"""`vlan` takes one of a node's 32 devices by CEL. `shared` takes NIC bandwidth and a unit of a cluster-wide pool."""


async def check_claims(port: RestClient, count: int) -> None:
    given: Counter[object] = Counter()
    claims = [claim for claim in (await port.list(kinds.CLAIM)).objects if claim.status.allocation]
    for claim in claims:
        results, lease = claim.status.allocation.devices.results, lease_of(claim)
        given.update([(r.pool, r.device, r.share_id) for r in results] + (lease.addresses if lease else []))
    shares = Counter(key[0] for key in given if key[1] == "nic")
    if max(given.values(), default=1) > 1 or max(shares.values(), default=0) > 25 or len(claims) < count:
        raise SystemExit(f"{len(claims)} claims for {count} pods; the most given: {given.most_common(1)}")


async def check(client: RestClient, workload: Workload, count: int) -> None:
    """Stops the benchmark if the bound pods share what only one may have, or break their rule."""
    pods = [pod for pod in (await client.list(kinds.POD)).objects if pod.spec.node_name]
    if len(pods) != count:
        raise SystemExit(f"only {len(pods)} of {count} pods were bound")
    await check_claims(client, len(pods) * bool(workload.devices))
    on_nodes = Counter((pod.metadata.labels["app"], pod.spec.node_name) for pod in pods)
    if workload.rule is growth.apart and max(on_nodes.values()) > 1:
        raise SystemExit(f"pods that are to be apart share a node: {on_nodes.most_common(1)}")
    if workload.rule is growth.spread:
        in_zones = Counter((app, int(node.partition("-")[2]) % _ZONES) for app, node in on_nodes.elements())
        for app in {app for app, _ in in_zones}:
            counts = [in_zones[app, zone] for zone in range(_ZONES)]
            if sum(counts) == _REPLICAS and max(counts) > min(counts) + 1:
                raise SystemExit(f"{app} is spread {counts}")
    if workload.storage:
        await _check_volumes(client, pods)


async def _check_volumes(client: RestClient, pods: list[Pod]) -> None:
    nodes = {node.name: node for node in (await client.list(kinds.NODE)).objects}
    volumes = {volume.name: volume for volume in (await client.list(kinds.VOLUME)).objects}
    claims = {claim.name: claim for claim in (await client.list(kinds.VOLUME_CLAIM)).objects}
    for pod in pods:
        volume = volumes[claims[pod.name].spec.volume_name]
        is_reached = volume.spec.node_affinity.required.matches(nodes[pod.spec.node_name])
        if not (is_reached and volume.points_at(claims[pod.name])):
            raise SystemExit(f"pod {pod.name} on {pod.spec.node_name} cannot have volume {volume.name}")
