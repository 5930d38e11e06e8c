"""A cluster of one node as a distribution would set it up: a kubelet with the usual paths, kube-proxy and CoreDNS.

It lives in a network namespace of its own. Its images come from the tests' Docker engine, with no registry.
"""

import contextlib
import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.deploy.audited_plane import AuditedPlane
from tests.support import objects as o
from tests.support.kubelet import NAME, Node
from tests.support.namespaces import CNI_PLUGINS, ip, private_network, run
from tests.support.programs import ROOT, require
from tests.support.waiting import until

ADDRESS, SERVICES, PODS = "198.19.0.1", "198.19.1.0/24", "198.18.0.0/24"
NIC = "eth1"
_STAND_INS = ("docker.io/library/nats:2.15.1-alpine", "docker.io/library/busybox:1.37")


class Plane(AuditedPlane):
    host = "198.19.2.1"

    def spawn(self, program, **flags):
        if program == "kube-apiserver":
            flags |= {"endpoint_reconciler_type": "lease"}
            flags |= {"service_cluster_ip_range": SERVICES, "kubelet_preferred_address_types": "InternalIP"}
        if program == "kube-controller-manager":
            flags |= {"root_ca_file": self.folder / "tls/apiserver.crt"}
        super().spawn(program, **flags)


class UsualNode(Node):
    """Its /etc and /opt are overlays that only it sees, so nothing is written into the machine's own."""

    def _boot(self):
        for top in ("etc", "opt"):
            upper, work = self.folder / f"{top}-upper", self.folder / f"{top}-work"
            layers = f"lowerdir=/{top},upperdir={upper},workdir={work}"
            self.run("sh", "-c", f"mkdir {upper} {work} && mount -t overlay overlay -o {layers} /{top}")
        self.kubelet_dir, self.binaries, self.configs = map(
            Path, ("/var/lib/kubelet", "/opt/cni/bin", "/etc/cni/net.d")
        )
        for plugin in ("bridge", "host-local", "loopback", "macvlan", "static"):
            self.path(self.binaries).mkdir(parents=True, exist_ok=True)
            shutil.copy(CNI_PLUGINS / plugin, self.path(self.binaries))
        ipam = {"type": "host-local", "subnet": PODS}
        bridge = {"type": "bridge", "bridge": "primary0", "isDefaultGateway": True, "hairpinMode": True, "ipam": ipam}
        self.path(self.configs).mkdir(parents=True, exist_ok=True)
        primary = {"cniVersion": "1.0.0", "name": "primary", "plugins": [bridge]}
        self.path(self.configs / "10-primary.conflist").write_text(json.dumps(primary))
        self.kubelet_settings = {
            "enableServer": True,  # for `kubectl exec`, `logs` and `port-forward`
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},
            "clusterDNS": [ADDRESS],
            "clusterDomain": "cluster.local",
            "syncFrequency": "10s",
        }
        super()._boot()

    def path(self, path):
        return self.root / Path(path).relative_to("/")

    def run(self, *command):
        return run(*self._within(*command))


class Cluster:
    def __init__(self, engine, plane, node, folder):
        self.engine, self.plane, self.node, self.folder = engine, plane, node, folder
        home = {f"HELM_{part}_HOME": str(folder / "helm") for part in ("CACHE", "CONFIG", "DATA")}
        own = {"KUBECONFIG": str(plane.kubeconfig), "KUBECACHEDIR": str(folder / "cache")}
        self.environment = os.environ | engine.settings | home | own

    @staticmethod
    @contextlib.contextmanager
    def running(engine, folder, node_type=UsualNode):
        require("coredns", "kube-proxy", "helm", "iptables")
        with private_network():
            for words in (f"link add {NIC} type veth peer name far-end", f"link set {NIC} up", "link set far-end up"):
                ip(words)
            ip(f"address add {Plane.host}/32 dev lo")
            with Plane.running(folder / "plane", Plane.host) as plane, node_type.running(plane) as node:
                cluster = Cluster(engine, plane, node, folder)
                cluster._start()
                try:
                    yield cluster
                finally:
                    cluster._print_state()

    def _start(self):
        plane = self.plane
        ip(f"route add {SERVICES} dev management")
        plane.start_scheduler()
        # The zeros leave the machine's conntrack settings alone.
        untouched = ("conntrack_max_per_core", "conntrack_tcp_timeout_established", "conntrack_tcp_timeout_close_wait")
        zeros = dict.fromkeys((*untouched, "oom_score_adj"), 0)
        plane.spawn("kube-proxy", kubeconfig=plane.kubeconfig, hostname_override=NAME, masquerade_all="true", **zeros)
        zone = f"cluster.local {{\n bind {ADDRESS}\n kubernetes {{\n  kubeconfig {plane.kubeconfig} test\n }}\n}}\n"
        (self.folder / "Corefile").write_text(zone)
        plane.spawn("coredns", conf=self.folder / "Corefile")
        for name in _STAND_INS:  # the stand-in for NATS is built on busybox
            self.load(self.engine.images["NATS_IMAGE"], name)
        self.add_volumes()

    def add_volumes(self, count=3):
        """Stands in for a provisioner: the default StorageClass gets that many more local volumes."""
        default = {"storageclass.kubernetes.io/is-default-class": "true"}
        storage = o.make("storage.k8s.io/v1", "StorageClass", "local", provisioner="kubernetes.io/no-provisioner")
        storage["metadata"]["annotations"] = default
        term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}]}
        first = len(self.plane.get("persistentvolumes"))
        volumes = []
        for number in range(first, first + count):
            self.node.path(path := f"/var/lib/volumes/{number}").mkdir(parents=True)
            spec = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
            spec |= {"local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
            volumes.append(o.make("v1", "PersistentVolume", f"local-{number}", spec=spec))
        self.plane.apply(storage, *volumes)

    def load(self, image, name):
        """Puts an image of the Docker engine on the node, under a name."""
        archive = self.folder / "image.tar"
        self.engine.client.images.get(image).tag(name)
        run("docker", "save", "--output", archive, name, env=self.environment)
        self.node.ctr("images", "import", archive)
        archive.unlink()

    def attempt(self, line, seconds=600):
        """Runs a line as a user would paste it, in the project's folder."""
        command = ["bash", "-e", "-c", line]
        return subprocess.run(command, cwd=ROOT, env=self.environment, capture_output=True, text=True, timeout=seconds)

    def shell(self, line):
        result = self.attempt(line)
        assert result.returncode == 0, f"{line}\n{result.stdout[-3000:]}\n{result.stderr[-3000:]}"
        return result.stdout

    def objects(self):
        """The kind, namespace and name of every object in the cluster but its events and the node's Lease."""
        listed = self.plane.kubectl("api-resources", "--verbs=list,delete", "-o", "name").split()
        kinds = ",".join(name for name in listed if not name.startswith("events"))
        found = json.loads(self.plane.kubectl("get", kinds, "-A", "-o", "json"))["items"]
        named = {(each["kind"], each["metadata"].get("namespace", ""), each["metadata"]["name"]) for each in found}
        return named - {("Lease", "kube-node-lease", NAME)}

    def logs(self):
        """What each container has printed that the kubelet still has, by the path of its file."""
        folder = self.node.path("/var/log/pods")
        return {str(path.relative_to(folder)): path.read_text() for path in folder.glob("*/*/*.log")}

    def when_settled(self):
        """Waits until every workload of Moorline's has rolled out, and no old pod is left."""

        def is_settled():
            ours = "-A", "-l", "app.kubernetes.io/part-of=moorline"
            if any("deletionTimestamp" in pod["metadata"] for pod in self.plane.get("pods", *ours)):
                return False
            return all(map(_has_rolled_out, self.plane.get("deployments,statefulsets,daemonsets", *ours)))

        until(is_settled, 400)

    def _print_state(self):
        print(self.plane.attempt("get", "pods", "-A", "-o", "wide").stdout)
        print(self.plane.attempt("get", "events", "-A", "--field-selector=type=Warning").stdout[-6000:])
        for name, text in self.logs().items():
            print(f"--- {name}\n{text[-1500:]}")


def _has_rolled_out(workload):
    status = workload["status"]
    if workload["kind"] == "DaemonSet":
        counts = [status.get(key) for key in ("desiredNumberScheduled", "updatedNumberScheduled", "numberReady")]
    else:
        counts = [workload["spec"]["replicas"], *map(status.get, ("replicas", "updatedReplicas", "availableReplicas"))]
    return status.get("observedGeneration") == workload["metadata"]["generation"] and len(set(counts)) == 1
