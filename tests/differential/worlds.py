"""Seeded random clusters, each with several pods to place.

They keep clear of kube-scheduler 1.34's known defects, which docs/reference/scheduling.md lists.
"""

import re

from tests.differential.dice import Dice
from tests.differential.storage import Storage
from tests.support import objects as o

NAMESPACES = {"default": {}, "red": {"team": "a"}, "blue": {"team": "b"}}
LABELS = {"zone": ["a", "b", "c"], "disk": ["ssd", "hdd", ""], "size": ["1", "5", "20", "big"]}
TOPOLOGIES = ["zone", "disk", "kubernetes.io/hostname"]
NIC, SHARED = "nic.example.com", "shared.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
AMOUNTS = {
    "cpu": ["100m", "0.5", "1", "1500m", "2", "0"],
    "memory": ["128Mi", "1G", "1Gi", "1e9", "2Gi", "1073M"],
    "ephemeral-storage": ["1Gi", "6G"],
    "example.com/widget": ["1", "2"],
    "hugepages-2Mi": ["2Mi", "8Mi"],
}
PRIORITIES = {"least": -5, "some": 10, "high": 100, "top": 1000}
SELECTORS = [
    'A.model == "big"',
    'A.model.startsWith("s") || A.numa == 1',
    "A.numa < 1.5 && A.numa in [0, 1]",
    "has(A.fast) && A.fast",
    "!A.?fast.orValue(false)",
    '"fast" in A',
    'A.firmware.isGreaterThan(semver("1.9.0"))',
    'A.firmware == semver("1.10.0+other") || A.firmware.minor() == 2',
    'C.memory.compareTo(quantity("16Gi")) >= 0',
    'C.memory.sub(quantity("1Gi")).isLessThan(quantity("16G")) && sign(C.memory) == 1',
    'C.memory == quantity("17179869184") || C.memory.add(1).asApproximateFloat() < 1e10',
    'cidr("10.0.0.0/25").containsIP(A.address)',
    'ip(A.address).family() == 6 || string(ip(A.address)).endsWith(".200")',
    'cel.bind(n, int(A.numa), "012".indexOf("1") == n || [5, 2].indexOf(n) == 1)',
    'A.model.find("[a-l]+") == "all" && A.model.findAll("l").size() == 2',
    "sets.contains([0, 2], [A.numa]) && [int(A.numa), 1].max() >= [0, 1].sum()",
    '!has(device.attributes["unknown.example.com"].x) && A.exists(k, v, k == "fast")',
]


class World(Dice):
    def __init__(self, seed):
        super().__init__(seed)
        self.names = [f"n{n}" for n in range(self.random.randint(3, 6))]
        self.objects = [o.make("v1", "Namespace", name, labels) for name, labels in NAMESPACES.items()]
        self.objects += map(self.node, self.names)
        self.free_devices = []
        self.counters = self.chance(0.3)  # with no device taints or constraints, which make 1.34 lose count
        self.volumes = [self.volume(n) for n in range(2)]
        with_devices = seed % 2
        if with_devices:
            self.add_devices()
        self.objects += [self.bound(n) for n in range(self.random.randint(1, 3 if with_devices else 9))]
        self.probes = [(self.claiming if with_devices else self.pod)(f"probe-{n}") for n in range(8)]
        storage = Storage(seed, self.names, self.node_selector)
        for probe in self.probes:
            if probe["metadata"]["namespace"] == "default" and self.chance(0.3):
                probe["spec"].setdefault("volumes", []).extend(storage.mounts(probe["metadata"]["name"]))
        self.probes += [self.storing(f"stores-{n}", storage) for n in range(3)]
        self.objects += storage.objects
        self.add_priorities()
        self.preemptors = [self.preemptor(f"preemptor-{n}") for n in range(4)]

    def node(self, name):
        labels = {key: self.one(*values) for key, values in LABELS.items() if self.chance(0.85)}
        extra = {
            k: v
            for k, v in (("ephemeral-storage", "10Gi"), ("example.com/widget", "3"), ("hugepages-2Mi", "10Mi"))
            if self.chance(0.7)
        }
        spec = self.maybe(taints=(0.25, self.taints), unschedulable=(0.07, lambda: True))
        return o.node(
            name, self.one(2, 4, "7500m"), self.one("4Gi", "8G"), self.one(2, 110, 110), None, labels, extra, **spec
        )

    def taints(self, effects=("NoSchedule", "NoExecute", "PreferNoSchedule")):
        return [{"key": key, "value": self.one("1", "2"), "effect": self.one(*effects)} for key in self.some("xy")]

    def tolerations(self):
        def toleration():
            key = self.one("x", "y", "", "node.kubernetes.io/unschedulable")
            test = {"operator": "Exists"} if not key or self.chance(0.5) else {"value": self.one("1", "2")}
            return {"key": key, **test, **self.maybe(effect=(0.5, lambda: self.one("NoSchedule", "NoExecute")))}

        return [toleration() for _ in range(self.random.randint(1, 3))]

    def requirement(self):
        key = self.one(*LABELS)
        operator = self.one("In", "NotIn", "Exists", "DoesNotExist", *["Gt", "Lt"] * (key == "size"))
        values = {"In": self.some(LABELS[key]), "NotIn": self.some(LABELS[key]), "Gt": ["1"], "Lt": ["20"]}
        return {"key": key, "operator": operator, "values": values.get(operator, [])}

    def node_selector(self, terms=2):
        def term():
            if terms > 1 and self.chance(0.15):
                return {
                    "matchFields": [
                        {"key": "metadata.name", "operator": self.one("In", "NotIn"), "values": [self.one(*self.names)]}
                    ]
                }
            return {"matchExpressions": [self.requirement() for _ in range(self.one(1, 1, 2))]}

        return {"nodeSelectorTerms": [term() for _ in range(self.random.randint(1, terms))]}

    def volume(self, number):
        name, room = f"v{number}", {"storage": "1Gi"}
        modes = {"accessModes": [self.one("ReadWriteMany", "ReadWriteMany", "ReadWriteOncePod")]}
        spec = {"capacity": room, "csi": {"driver": "disk.example.com", "volumeHandle": name}, **modes}
        spec |= {"claimRef": {"namespace": "default", "name": name}}
        spec |= self.maybe(nodeAffinity=(0.7, lambda: {"required": self.node_selector(1)}))
        wanted = {"volumeName": name, "resources": {"requests": room}, **modes}
        bound = {"pv.kubernetes.io/bind-completed": "yes"}
        self.objects += [
            o.make("v1", "PersistentVolume", name, spec=spec),
            o.make("v1", "PersistentVolumeClaim", name, None, bound, "default", spec=wanted, status={"phase": "Bound"}),
        ]
        return {"name": name, "persistentVolumeClaim": {"claimName": name}}

    def container(self, name):
        requests, limits = {}, {}
        for resource in AMOUNTS:
            if self.chance(0.45 if resource in ("cpu", "memory") else 0.08):
                native = resource in ("cpu", "memory", "ephemeral-storage")
                (self.one(requests, requests, limits) if native else limits)[resource] = self.one(*AMOUNTS[resource])
        if "hugepages-2Mi" in limits and "memory" not in limits:
            requests["memory"] = "1Mi"
        return {"name": name, "image": "example.com/app", "resources": {"requests": requests, "limits": limits}}

    def pod_selector(self):
        if self.chance(0.6):
            return {"matchLabels": {"app": self.one("web", "db")}}
        expression = self.one(
            {"operator": "Exists"},
            {"operator": "NotIn", "values": ["web"]},
            {"operator": "In", "values": ["web", "db"]},
        )
        return {"matchExpressions": [{"key": "app", **expression}]} if self.chance(0.8) else {}

    def terms(self):
        def term():
            found = {"topologyKey": self.one(*TOPOLOGIES)} | self.maybe(
                labelSelector=(0.95, self.pod_selector),
                namespaces=(0.2, lambda: self.some(NAMESPACES)),
                namespaceSelector=(0.2, lambda: self.one({}, {"matchLabels": {"team": "a"}})),
            )
            keys = {self.one("matchLabelKeys", "mismatchLabelKeys"): ["rev"]}
            return found | (keys if "labelSelector" in found and self.chance(0.2) else {})

        return {"requiredDuringSchedulingIgnoredDuringExecution": [term() for _ in range(self.one(1, 1, 2))]}

    def spread(self):
        def constraint(key):
            when = self.one("DoNotSchedule", "DoNotSchedule", "DoNotSchedule", "ScheduleAnyway")
            found = {"topologyKey": key, "maxSkew": self.one(1, 1, 2), "whenUnsatisfiable": when}
            return (
                found
                | {"labelSelector": self.pod_selector()}
                | self.maybe(
                    minDomains=(0.25 * (when == "DoNotSchedule"), lambda: self.one(2, 4)),
                    nodeAffinityPolicy=(0.3, lambda: self.one("Honor", "Ignore")),
                    nodeTaintsPolicy=(0.3, lambda: self.one("Honor", "Ignore")),
                    matchLabelKeys=(0.2, lambda: ["rev"]),
                )
            )

        return [constraint(key) for key in self.some(TOPOLOGIES)]

    def pod(self, name):
        namespace = self.one("default", "default", "default", "red", "blue")
        labels = self.maybe(app=(0.9, lambda: self.one("web", "db")), rev=(0.6, lambda: self.one("1", "2")))
        containers = [self.container(f"c{n}") for n in range(self.one(1, 1, 2))]
        initial = [
            self.container(f"i{n}") | self.maybe(restartPolicy=(0.5, lambda: "Always"))
            for n in range(self.one(0, 0, 1, 3))
        ]
        spec = self.maybe(
            nodeSelector=(0.12, lambda: {"zone": self.one(*LABELS["zone"])}),
            tolerations=(0.5, self.tolerations),
            topologySpreadConstraints=(0.35, self.spread),
            volumes=(0.15 * (namespace == "default"), lambda: self.some(self.volumes)),
        )
        spec["affinity"] = self.maybe(
            nodeAffinity=(0.25, lambda: {"requiredDuringSchedulingIgnoredDuringExecution": self.node_selector()}),
            podAffinity=(0.2, self.terms),
            podAntiAffinity=(0.2, self.terms),
        )
        if self.chance(0.3):
            port = {"containerPort": 80, "protocol": self.one("TCP", "TCP", "UDP")}
            port |= self.maybe(hostIP=(0.4, lambda: self.one("127.0.0.1", "127.0.0.2")), hostPort=(0.7, lambda: 80))
            self.one(*containers, *initial)["ports"] = [port]
            spec["hostNetwork"] = self.chance(0.3)
        if self.chance(0.15):
            containers, initial = (
                [
                    {
                        "name": "c",
                        "image": "example.com/app",
                        "resources": {"requests": {self.one("cpu", "memory"): "1"}},
                    }
                ],
                [],
            )
            spec["resources"] = {
                self.one("requests", "limits"): self.one({"cpu": "3"}, {"memory": "5Gi"}, {"cpu": "2", "memory": "3G"})
            }
        return o.pod(name, labels=labels, namespace=namespace, containers=containers, initContainers=initial, **spec)

    def bound(self, number):
        pod = self.pod(f"bound-{number}")
        pod["spec"]["nodeName"] = self.one(*self.names)
        return pod | {"status": {"phase": self.one("Running", "Running", "Running", "Pending", "Succeeded", "Failed")}}

    def storing(self, name, storage):
        return o.pod(name, namespace="default", volumes=storage.mounts(name), tolerations=[{"operator": "Exists"}])

    def add_priorities(self):
        """Fills the nodes partly. No two pods started at the same time, so the choice of victims is determined."""
        self.objects += [o.priority_class(name, value) for name, value in PRIORITIES.items()]
        self.objects.append(o.priority_class("patient", 900, preemptionPolicy="Never"))
        for node in self.names:
            for number in range(self.random.randint(0, 4)):
                requests = {"cpu": self.one("100m", "300m", "0.5", "1"), "memory": self.one("128Mi", "512Mi", "1Gi")}
                labels = {"app": self.one("web", "db", "batch")}
                pod = o.pod(f"{node}-{number}", labels=labels, namespace="default", requests=requests, nodeName=node)
                self.objects.append(pod | {"status": {"phase": "Running"}})
        bound = [each for each in self.objects if each["kind"] == "Pod"]
        for pod, second in zip(bound, self.random.sample(range(60), len(bound)), strict=True):
            pod["spec"] |= self.maybe(priorityClassName=(0.75, lambda: self.one(*PRIORITIES)))
            pod["status"]["startTime"] = f"2026-01-01T00:00:{second:02}Z"
        self.objects += [o.budget(app, app, self.one(0, 1, 2)) for app in ("web", "db", "batch") if self.chance(0.4)]

    def preemptor(self, name):
        """Returns a large pod. Some also have rules that a victim may be in the way of."""
        pod = (
            self.pod(name)
            if self.chance(0.35)
            else o.pod(name, namespace="default", tolerations=[{"operator": "Exists"}])
        )
        large = self.one(
            *({"cpu": cpu} for cpu in ("3", "3700m", "6", "7")), {"memory": "7G"}, {"cpu": "3", "memory": "3Gi"}
        )
        pod["spec"]["containers"][0]["resources"] = {"requests": large}
        pod["spec"].pop("resources", None)
        pod["spec"]["priorityClassName"] = self.one("some", "high", "high", *["top"] * 5, "patient")
        return pod

    def device(self, name, counted=False):
        attributes = {
            "model": self.one("big", "small"),
            "numa": self.one(0, 1, 2),
            "address": self.one("10.0.0.1", "10.0.0.200", "fd00::1"),
        }
        attributes |= {"firmware": {"version": self.one("1.2.3", "1.10.0", "1.9.0-rc.1")}}
        attributes |= self.maybe(fast=(0.5, lambda: self.chance(0.6))) | (
            {ROOT: self.one("a", "b")} if self.chance(0.9) else {}
        )
        more = self.maybe(taints=(0.12 * (not self.counters), lambda: self.taints(("NoSchedule", "NoExecute"))))
        if counted:
            more["consumesCounters"] = [
                {"counterSet": "chip", "counters": {"cores": {"value": self.one("1", "2", "3")}}}
            ]
        return o.device(
            name, attributes, capacity={"memory": {"value": self.one("8Gi", "16Gi", "17G", "40Gi")}}, **more
        )

    def publish(self, published):
        self.objects.append(published)
        spec = published["spec"]
        self.free_devices += [
            {"driver": spec["driver"], "pool": spec["pool"]["name"], "device": d["name"]} for d in spec["devices"]
        ]

    def add_devices(self):
        self.objects += [o.device_class(), o.device_class("nic", NIC), o.device_class("shared", SHARED)]
        for name in self.names:
            for driver in (o.GPU, NIC):
                if self.chance(0.9):
                    counters = [{"name": "chip", "counters": {"cores": {"value": "4"}}}] * (
                        self.counters and self.chance(0.7)
                    )
                    listed = [self.device(f"d{n}", bool(counters)) for n in range(self.random.randint(3, 5))]
                    self.publish(o.devices(name, *listed, driver=driver, sharedCounters=counters))
            if self.chance(0.7):
                self.publish(o.devices(name, self.shared_device(), driver=SHARED))
        if self.chance(0.4):
            listed = [self.device(f"d{n}") for n in range(3)]
            self.publish(
                o.devices(
                    None,
                    *listed,
                    driver=NIC,
                    pool="fabric",
                    **self.maybe(nodeSelector=(0.7, lambda: self.node_selector(1))),
                )
            )
        taken = [each | {"request": "r"} for each in self.free_devices if self.chance(0.2)]
        for number, result in enumerate(taken):
            if result["driver"] == SHARED:
                result |= {
                    "shareID": f"00000000-0000-4000-8000-{number:012}",
                    "consumedCapacity": {"rate": self.one("2", "6")},
                }
            status = {"allocation": {"devices": {"results": [result]}}}
            self.objects.append(o.claim(f"taken-{number}", {"requests": [o.want()]}, "default", status=status))

    def shared_device(self):
        policy = self.one(
            None,
            {"default": "2"},
            {"default": "2", "validValues": ["2", "5", "8"]},
            {"default": "2", "validRange": {"min": "2", "max": "8", "step": "3"}},
            {"default": "4", "validRange": {"min": "4"}},
        )
        rate = {"value": "10"} | ({"requestPolicy": policy} if policy else {})
        return o.device("link", {ROOT: "a"}, allowMultipleAllocations=True, capacity={"rate": rate})

    def want(self, name, alone=False):
        if self.chance(0.2):
            return o.want(
                name,
                of="shared",
                **self.maybe(capacity=(0.7, lambda: {"requests": {"rate": self.one("1", "3", "5", "9")}})),
            )
        of, driver = self.one(("gpu", o.GPU), ("gpu", o.GPU), ("nic", NIC))
        own = {"A": f'device.attributes["{driver}"]', "C": f'device.capacity["{driver}"]'}
        selectors = [
            re.sub(r"\b[AC]\b", lambda found: own[found[0]], each)
            for each in self.some(SELECTORS)[: self.one(0, 1, 1, 2)]
        ]
        amount = (
            {"allocationMode": "All"}
            if alone and of == "gpu" and self.chance(0.35)
            else {"count": self.one(1, 1, 2, 3)}
        )
        return o.want(name, *selectors, of=of, **amount, **self.maybe(tolerations=(0.3, self.tolerations)))

    def claiming(self, name):
        claims = []
        for number in range(self.one(1, 1, 2)):
            constrained = self.chance(0.45) and not self.counters
            requests = [
                o.first_of(f"r{n}", self.want("a"), self.want("b"))
                if self.chance(0.25)
                else self.want(f"r{n}", not constrained)
                for n in range(self.one(1, 1, 2))
            ]
            devices = {"requests": requests}
            if constrained:
                scope = [
                    way
                    for r in requests
                    for way in [r["name"], *(f"{r['name']}/{s['name']}" for s in r.get("firstAvailable", ()))]
                ]
                devices["constraints"] = [
                    {"matchAttribute": self.one(ROOT, ROOT, f"{o.GPU}/numa")}
                    | self.maybe(requests=(0.4, lambda scope=scope: self.some(scope)))
                ]
            self.objects.append(o.claim(f"{name}-{number}", devices, "default"))
            claims.append(f"{name}-{number}")
        return o.pod(name, claims=claims, namespace="default", tolerations=[{"operator": "Exists"}])
