"""A real kubelet with containerd and runc, in mount and PID namespaces of its own. Use it inside `private_network`."""

import contextlib
import hashlib
import io
import json
import os
import platform
import signal
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.support.fleet import MOORLINE
from tests.support.namespaces import cni_folders, ip, run
from tests.support.programs import UNSTABLE, require, unpacked
from tests.support.waiting import until

IMAGE, NAME = "localhost/busybox:test", "n1"
# The kubelet sets these for the whole machine, unless it finds them so. It is shown private files that say so.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_PRIVATE = """
for folder in /run /var/log /var/lib; do mount -t tmpfs tmpfs $folder; done
for file in settings/*; do mount --bind $file /proc/sys/$(basename $file | tr . /); done
mount --make-rshared /
echo ready
read -r _ || true
runc="runc --root /run/containerd/runc/k8s.io"
for id in $($runc list -q); do $runc delete -f $id; done
"""


def _only_child(process):
    return int(until(lambda: Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split())[0])


class Node:
    def __init__(self, plane, folder, name):
        self.plane, self.folder, self.name, self._programs = plane, folder, name, {}
        self.binaries, self.configs = cni_folders(folder)
        self.kubelet_dir, self.kubelet_settings = folder / "kubelet", {}

    @classmethod
    @contextlib.contextmanager
    def running(cls, plane, name=NAME):
        """A node with another name than the first shares that one's NICs and bridges."""
        require("kubelet", UNSTABLE / "usr/bin/containerd", "runc")
        with tempfile.TemporaryDirectory(prefix="node") as short:  # sockets' paths have at most 107 bytes
            node = cls(plane, Path(short), name)
            (node.folder / "settings").mkdir()
            for setting, value in _KERNEL_SETTINGS.items():
                (node.folder / "settings" / setting.replace("/", ".")).write_text(f"{value}\n")
            command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "bash", "-ec", _PRIVATE]
            with subprocess.Popen(command, cwd=short, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
                try:
                    assert keeper.stdout.readline() == b"ready\n"
                    node._first = _only_child(keeper)
                    node._boot()
                    yield node
                finally:
                    for program in list(node._programs):
                        node.stop(program)
                        print(f"--- {program} of {name}\n{node.log(program)[-3000:]}")

    @property
    def root(self):
        """The node's own view of the files."""
        return Path(f"/proc/{self._first}/root")

    def _within(self, *command):
        path = f"PATH={UNSTABLE / 'usr/bin'}:{os.environ['PATH']}"
        return ["nsenter", "--target", str(self._first), "--mount", "--pid", "env", path, *map(str, command)]

    def start(self, name, *command):
        with (self.folder / f"{name}.log").open("ab") as log:
            self._programs[name] = subprocess.Popen(self._within(*command), stdout=log, stderr=log)

    def stop(self, name, number=signal.SIGKILL):
        process = self._programs.pop(name)
        if process.poll() is None:
            os.kill(_only_child(process), number)
        process.wait()

    @contextlib.contextmanager
    def frozen(self, name):
        process = self._programs[name]
        os.kill(_only_child(process), signal.SIGSTOP)
        until(lambda: "T (stopped)" in _read(Path(f"/proc/{process.pid}/status")))  # nsenter stops with its child
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def _boot(self):
        if self.name == NAME:
            ip("link add management type veth peer name management-end")
            ip("address add 198.19.0.1/24 dev management")
            ip("link set management up")
        cri = 'plugins."io.containerd.grpc.v1.cri"'
        (self.folder / "containerd.toml").write_text(
            f'version = 2\nroot = "{self.folder}/containerd"\n'
            f'[{cri}]\nsandbox_image = "{IMAGE}"\n'
            "disable_cgroup = true\ndisable_apparmor = true\nrestrict_oom_score_adj = true\n"
            f'[{cri}.cni]\nbin_dir = "{self.binaries}"\nconf_dir = "{self.configs}"\n'
        )
        self.start_containerd()
        _pack_image(self.folder / "image.tar")
        until(lambda: (self.root / "run/containerd/containerd.sock").exists())
        self.ctr("images", "import", self.folder / "image.tar")
        settings = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "enableServer": False,
            "healthzPort": 0,
            "cgroupsPerQOS": False,
            "enforceNodeAllocatable": [],
            "failSwapOn": False,
            "makeIPTablesUtilChains": False,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "50Mi"},
            "resolvConf": "",
            "syncFrequency": "3s",
            "eventRecordQPS": 0,
        }
        (self.folder / "kubelet.json").write_text(json.dumps(settings | self.kubelet_settings))
        self.start_kubelet()
        until(lambda: self.plane.answers("wait", "--for=condition=Ready", f"node/{self.name}", "--timeout=1s"))
        self.plane.attempt("taint", "node", self.name, "node.kubernetes.io/not-ready-")

    def start_containerd(self):
        self.start("containerd", "containerd", "--config", self.folder / "containerd.toml")

    def use_cni_configs(self, count):
        """Has containerd run that many of the CNI configs for each pod, as eth0, eth1 and so on."""
        with (self.folder / "containerd.toml").open("a") as settings:
            settings.write(f"max_conf_num = {count}\n")
        self.stop("containerd")
        self.start_containerd()

    def start_kubelet(self):
        places = [
            "--root-dir",
            self.kubelet_dir,
            "--cert-dir",
            self.folder / "pki",
            "--config",
            self.folder / "kubelet.json",
        ]
        identity = ["--kubeconfig", self.plane.kubeconfig, "--hostname-override", self.name, "--node-ip", "198.19.0.1"]
        self.start("kubelet", "kubelet", *places, *identity, "--feature-gates", self.plane.gates)

    def start_driver(self, nats, *flags, registering=True, program=MOORLINE):
        places = ["--kubelet-dir", self.kubelet_dir, "--state-dir", self.folder / "state"]
        places += ["--cni-bin-dir", self.binaries, "--cni-conf-dir", self.configs]
        identity = [
            "--cluster",
            "site",
            "--node-name",
            self.name,
            "--kubeconfig",
            self.plane.kubeconfig,
            "--nats",
            nats,
        ]
        before = self.registrations
        self.start("driver", *program, "node-driver", *identity, *places, "--parent", "eth*", *flags)
        until(lambda: not registering or self.registrations > before)

    @property
    def registrations(self):
        return self.log("driver").count("registered with the kubelet") if (self.folder / "driver.log").exists() else 0

    def ctr(self, *words):
        return run(*self._within("ctr", "--namespace", "k8s.io", *words))

    def sandbox(self, pod):
        """The id of the pod's running sandbox and the number of its process here, or None."""
        mine = f'labels."io.kubernetes.pod.name"=={pod},labels."io.cri-containerd.kind"==sandbox'
        ids = self.ctr("containers", "list", "--quiet", mine).split()
        tasks = (line.split() for line in self.ctr("tasks", "list").splitlines()[1:])
        found = next(((name, pid) for name, pid, state in tasks if name in ids and state == "RUNNING"), None)
        return found and (found[0], self._outer_pid(found[1]))

    def task_count(self):
        """How many sandboxes and containers run, whether or not the kubelet knows of them."""
        return self.ctr("tasks", "list").count("RUNNING")

    def _outer_pid(self, inner):
        depth = len(_numbers(self._first))
        family = [self._first, *(_only_child(each) for each in self._programs.values())]
        for pid in family:
            if _numbers(pid)[depth - 1] == inner:
                return pid
            family += [
                int(child) for task in Path(f"/proc/{pid}/task").glob("*/children") for child in _read(task).split()
            ]
        raise AssertionError(f"no process {inner} on the node")


def _read(path):
    try:
        return path.read_text()
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _numbers(pid):
    """A process's number in each PID namespace, outermost first."""
    lines = _read(Path(f"/proc/{pid}/status")).splitlines()
    return next((line.split()[1:] for line in lines if line.startswith("NSpid:")), [""] * 32)


def _pack_image(path):
    def archive(files):
        with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
            for name, content in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(content), 0o755
                tar.addfile(entry, io.BytesIO(content))
        return buffer.getvalue()

    layer = archive({"busybox": unpacked("bin/busybox").read_bytes()})
    image = {"os": "linux", "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]}
    image |= {"config": {"Cmd": ["/busybox", "sleep", "3600"]}}
    image |= {"rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}}
    index = [{"Config": "image.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    path.write_bytes(
        archive(
            {"layer.tar": layer, "image.json": json.dumps(image).encode(), "manifest.json": json.dumps(index).encode()}
        )
    )
