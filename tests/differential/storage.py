"""A random cluster's storage classes, volumes and attach limits, and claims that wait for their pod's node."""

from collections import Counter

from tests.differential.dice import Dice
from tests.support import objects as o

STORAGE = "storage.k8s.io/v1"
BYTES = {"1Gi": 1 << 30, "1G": 10**9, "5Gi": 5 << 30, "10Gi": 10 << 30}
SIZES = list(BYTES)
DRIVERS = {"zonal": "disk.example.com", "tracked": "lvm.example.com"}
LATE_CLASSES = ["local", "local", *DRIVERS]


class Storage(Dice):
    def __init__(self, seed, nodes, node_selector):
        super().__init__(f"storage {seed}")
        self.nodes, self.node_selector = nodes, node_selector
        self._volumes_of = Counter()
        self.objects = [
            o.storage_class("local"),
            o.storage_class("now", DRIVERS["zonal"], "Immediate"),
            *(
                o.storage_class(name, driver, **self.maybe(allowedTopologies=(0.6, self.topologies)))
                for name, driver in DRIVERS.items()
            ),
            o.make(STORAGE, "CSIDriver", DRIVERS["tracked"], spec={"storageCapacity": self.chance(0.85)}),
            *(self.capacity(f"room-{n}") for n in range(self.random.randint(1, 5))),
            *(self.attach_limits(node) for node in nodes if self.chance(0.6)),
        ]
        self.objects += [self.volume(f"pv-{n}") for n in range(self.random.randint(4, 14))]
        self.objects += [each for node in nodes if self.chance(0.3) for each in self.left_attached(node)]

    def topologies(self):
        def term():
            keys = {"zone": ["a", "b", "c"], "disk": ["ssd", "hdd"]}
            return {"matchLabelExpressions": [{"key": key, "values": self.some(keys[key])} for key in self.some(keys)]}

        first, second = term(), term()
        return (
            [first, second] if len(first["matchLabelExpressions"]) != len(second["matchLabelExpressions"]) else [first]
        )

    def capacity(self, name):
        topologies = [{"matchLabels": {"kubernetes.io/hostname": node}} for node in self.nodes]
        topologies += [{}, {"matchExpressions": [{"key": "zone", "operator": "In", "values": self.some("abc")}]}]
        fields = self.maybe(
            nodeTopology=(0.9, lambda: self.one(*topologies)),
            capacity=(0.9, lambda: self.one(*SIZES)),
            maximumVolumeSize=(0.25, lambda: self.one(*SIZES)),
        )
        of = self.one("tracked", "tracked", "tracked", "zonal")
        return o.make(STORAGE, "CSIStorageCapacity", name, namespace="default", storageClassName=of, **fields)

    def attach_limits(self, node):
        drivers = [
            {"name": driver, "nodeID": node} | self.maybe(allocatable=(0.8, lambda: {"count": self.one(0, 1, 1, 2)}))
            for driver in self.some(DRIVERS.values())
        ]
        return o.make(STORAGE, "CSINode", node, spec={"drivers": drivers})

    def left_attached(self, node):
        """Returns a volume that no pod uses any longer, and that is still attached."""
        name, driver = f"left-on-{node}", self.one(*DRIVERS.values())
        source = {"csi": {"driver": driver, "volumeHandle": name}}
        volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], **source}
        attachment = {"attacher": driver, "nodeName": node, "source": {"persistentVolumeName": name}}
        return [
            o.make("v1", "PersistentVolume", name, spec=volume),
            o.make(STORAGE, "VolumeAttachment", name, spec=attachment),
        ]

    def volume(self, name):
        spec = self.maybe(
            accessModes=(0.5, lambda: ["ReadWriteOnce", "ReadWriteMany"]),
            volumeMode=(0.1, lambda: "Block"),
            nodeAffinity=(0.4, lambda: {"required": self.node_selector(1)}),
            claimRef=(0.1, lambda: {"namespace": "default", "name": f"probe-{self.random.randrange(8)}-0"}),
        )
        labels = {"tier": self.one("gold", "iron")}
        node, of, size = self.one(*self.nodes), self.one(*LATE_CLASSES), self.one(*SIZES)
        volume = o.local_volume(name, node, of, self.unique_size(of, size), labels, **spec)
        return volume | {"status": {"phase": "Released" if self.chance(0.1) else "Available"}}

    def unique_size(self, of, size):
        """kube-scheduler picks at random among equal volumes, which can decide whether a pod's next claim finds one."""
        earlier = self._volumes_of[of, size]
        self._volumes_of[of, size] += 1
        return str(BYTES[size] + earlier) if earlier else size

    def claim_spec(self, of, size):
        return o.volume_claim_spec(of, size) | self.maybe(
            accessModes=(0.2, lambda: ["ReadWriteMany"]),
            volumeMode=(0.05, lambda: "Block"),
            selector=(0.15, lambda: {"matchLabels": {"tier": "gold"}}),
        )

    def mounts(self, pod):
        """Returns new volumes for a pod. Their sizes differ, so the order in which they choose is determined."""
        volumes = []
        for number, size in enumerate(self.some(SIZES[:3], self.one(1, 2, 3))):
            spec = self.claim_spec(self.one(*LATE_CLASSES), size)
            if self.chance(0.25):
                volumes.append({"name": f"scratch{number}", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
                continue
            name = f"{pod}-{number}"
            spec |= self.maybe(storageClassName=(0.06, lambda: self.one("now", "absent", "")))
            chosen = {"volume.kubernetes.io/selected-node": self.one(*self.nodes)} if self.chance(0.1) else None
            self.objects.append(o.make("v1", "PersistentVolumeClaim", name, None, chosen, "default", spec=spec))
            volumes += o.mounts(name)
        return volumes
