"""A real Kubernetes control plane on loopback."""

import contextlib
import json
import os
import secrets
import subprocess

from moorline_cli.local.processes import Child
from moorline_model import names
from tests.support import objects as o
from tests.support.api_reader import ApiReader
from tests.support.programs import free_ports, require
from tests.support.waiting import until

CONSUMABLE = "DRAConsumableCapacity=true"


class ControlPlane:
    host = "127.0.0.1"

    def __init__(self, folder, gates):
        self.folder, self.gates, self.kubeconfig = folder, gates, folder / "kubeconfig"
        self.children = {}
        self.services = f"127.{200 + secrets.randbelow(50)}.{secrets.randbelow(256)}"
        """The Services' addresses are on loopback, so a process that listens on one gets the API server's calls."""

    @staticmethod
    def running(folder, gates=CONSUMABLE):
        return ControlPlane(folder, gates).started()

    @contextlib.contextmanager
    def started(self):
        require("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
        require("openssl", install="apt-get install openssl")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self._start()
            yield self
        finally:
            for name in list(self.children):
                self.kill(name)

    def spawn(self, program, **flags):
        command = [program, *(f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())]
        self.children[program] = Child(program, command, self.folder / f"{program}.log")

    def kill(self, program):
        process = self.children.pop(program).process
        process.kill()
        process.wait()

    def _start(self):
        api, etcd, peer = (f"{self.host}:{port}" for port in free_ports(3))
        key, tokens, token = self.folder / "accounts.key", self.folder / "tokens.csv", secrets.token_hex()
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{api}", "certificate-authority": str(self.folder / "tls/apiserver.crt")}
        settings = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        }
        self.kubeconfig.write_text(json.dumps(settings))
        self._reader = ApiReader(api, server["certificate-authority"], token)
        self.spawn(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=f"http://{etcd}",
            advertise_client_urls=f"http://{etcd}",
            listen_peer_urls=f"http://{peer}",
            unsafe_no_fsync="true",
        )
        self.spawn(
            "kube-apiserver",
            etcd_servers=f"http://{etcd}",
            cert_dir=self.folder / "tls",
            bind_address=self.host,
            advertise_address=self.host,
            secure_port=api.partition(":")[2],
            endpoint_reconciler_type="none",
            service_cluster_ip_range=f"{self.services}.0/24",
            token_auth_file=tokens,
            authorization_mode="RBAC",
            allow_privileged="true",
            service_account_issuer="https://moorline.invalid",
            service_account_key_file=key,
            service_account_signing_key_file=key,
            feature_gates=self.gates,
            runtime_config=f"resource.k8s.io/v1alpha3={str('DRADeviceTaints' in self.gates).lower()}",
        )
        until(lambda: self.serves("/readyz"), 120)
        self.spawn(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            leader_elect="false",
            secure_port=0,
            feature_gates=self.gates,
            controllers="*,-node-lifecycle-controller",  # it would taint nodes that have no kubelet
            service_account_private_key_file=key,
            kube_api_qps=2000,
            kube_api_burst=2000,
        )
        until(lambda: self.serves("/api/v1/namespaces/default/serviceaccounts/default"), 120)

    def start_scheduler(self):
        limits = {"kube_api_qps": 2000, "kube_api_burst": 2000}
        settings = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        self.spawn("kube-scheduler", feature_gates=self.gates, **settings, **limits)

    def webhook_address(self):
        """Makes the webhooks' Service ahead of `deploy/`, and returns the address at which an agent is to listen."""
        spec = {"clusterIP": f"{self.services}.9", "ports": [{"name": "https", "port": 9443, "targetPort": "webhooks"}]}
        service = o.make("v1", "Service", "moorline-webhooks", namespace=names.NAMESPACE, spec=spec)
        self.apply(o.make("v1", "Namespace", names.NAMESPACE))
        self.kubectl("create", "-f", "-", text=json.dumps(service))
        return f"{self.services}.9:9443"

    def attempt(self, *arguments, text=None):
        command = ["kubectl", "--kubeconfig", self.kubeconfig, "--cache-dir", self.folder / "cache", *arguments]
        return subprocess.run(command, input=text, capture_output=True, text=True, timeout=90)

    def answers(self, *arguments):
        return self.attempt(*arguments).returncode == 0

    def kubectl(self, *arguments, text=None):
        result = self.attempt(*arguments, text=text)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def helm(self, *arguments):
        require("helm")
        home = {f"HELM_{part}_HOME": str(self.folder / "helm") for part in ("CACHE", "CONFIG", "DATA")}
        command = ["helm", "--kubeconfig", self.kubeconfig, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | home)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def serves(self, path):
        return self._reader.serves(path)

    def get(self, *arguments):
        return self._reader.get(*arguments)

    def apply(self, *objects):
        self.kubectl("apply", "-f", "-", text=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        if nodes := [each["metadata"]["name"] for each in objects if each["kind"] == "Node"]:
            self.kubectl("taint", "nodes", *nodes, "node.kubernetes.io/not-ready-")
