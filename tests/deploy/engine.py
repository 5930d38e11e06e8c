"""A private Docker engine, in namespaces of its own, so the machine's interfaces and firewall stay as they are."""

import contextlib
import ctypes
import os
import subprocess
import sys
import uuid
from pathlib import Path

import docker

from moorline_cli.local.processes import Child
from tests.support.programs import ROOT, give_up, require
from tests.support.waiting import until

IMAGE = "moorline:0.1.0"
_CLONE_NEWNET = 0x40000000
_STAND_INS = {"BUILD_IMAGE": "build", "BASE_IMAGE": "python", "NATS_IMAGE": "nats", "PROMETHEUS_IMAGE": "prometheus"}


class Engine:
    """Its ports are published in its own network namespace, so a test that wants them goes `inside`."""

    def __init__(self, folder, pid):
        self.folder, self.pid, self.url = folder, pid, f"unix://{folder}/docker.sock"
        self.client = docker.DockerClient(self.url, version="1.41", timeout=240)
        self.images = {variable: f"stand-in/{name}" for variable, name in _STAND_INS.items()}
        self.settings = {"DOCKER_HOST": self.url, "DOCKER_BUILDKIT": "0", "DOCKER_CONFIG": str(folder), **self.images}

    @staticmethod
    @contextlib.contextmanager
    def running(folder):
        if sys.platform != "linux" or os.geteuid():
            give_up("needs root on Linux, for a private Docker engine")
        require("dockerd", "containerd", "runc", "docker-compose", "iptables", "ip", "unshare")
        if not list((ROOT / ".tools/images").glob("packed-*")):
            give_up("the stand-in base images are missing: run `make tools`")
        group = f"moorline-{uuid.uuid4().hex[:8]}"  # relative, so containers stay under this process's limits
        (folder / "daemon.json").write_text(f'{{"deprecated-key-path": "{folder}/key.json"}}')
        command = [
            *("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
            *("sh", "-c", 'ip link set lo up && mount -t tmpfs tmpfs /run && mount --make-rshared / && "$@"', "sh"),
            *("dockerd", f"--data-root={folder}/root", f"--host=unix://{folder}/docker.sock"),
            *(f"--config-file={folder}/daemon.json", f"--cgroup-parent={group}", "--oom-score-adjust=0"),
        ]
        child = Child("dockerd", command, folder / "dockerd.log")
        engine = Engine(folder, child.process.pid)
        try:
            until(lambda: child.process.poll() is not None or engine._answers())
            assert child.process.returncode is None, child.log.read_text()[-3000:]
            engine._import_stand_ins()
            yield engine
        finally:
            with contextlib.suppress(OSError):
                engine.remove_containers()
            child.process.kill()
            child.process.wait()
            _remove_cgroups(group)

    def _answers(self):
        with contextlib.suppress(OSError):
            return self.client.ping()
        return False

    def _import_stand_ins(self):
        for variable, name in _STAND_INS.items():
            if not self.client.images.list(self.images[variable]):
                self.client.api.import_image_from_file(str(ROOT / f".tools/images/{name}.tar"), self.images[variable])

    def remove_containers(self):
        for container in self.client.containers.list(all=True, ignore_removed=True):
            container.remove(force=True, v=True)

    @contextlib.contextmanager
    def inside(self):
        """Moves this thread, and all that it starts, into the engine's network namespace."""
        libc = ctypes.CDLL(None, use_errno=True)
        with open("/proc/thread-self/ns/net") as home, open(f"/proc/{self.pid}/ns/net") as theirs:
            assert libc.setns(theirs.fileno(), _CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
            try:
                yield
            finally:
                assert libc.setns(home.fileno(), _CLONE_NEWNET) == 0

    def shell(self, line, **settings):
        """Runs a line as a user would paste it, in the project's folder."""
        docker_compose = 'docker() { [ "$1" = compose ] && shift && docker-compose "$@"; }'
        command, environment = ["bash", "-c", f"{docker_compose}; {line}"], os.environ | self.settings | settings
        result = subprocess.run(
            command, cwd=ROOT, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=280
        )
        assert result.returncode == 0, f"{line}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        return result.stdout


def _remove_cgroups(name):
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, kind, own = line.split(":", 2)
        for hierarchy in (kind.removeprefix("name="), "unified"):
            for folder, _, _ in os.walk(Path("/sys/fs/cgroup", hierarchy, own.lstrip("/"), name), topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
