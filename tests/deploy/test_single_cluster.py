"""deploy/single-cluster from install to uninstall: a real API server, and its pods run from the real image.

The tests are the steps of one installation's life, and run in order.
"""

import asyncio
import base64
import json
import os
import re
import shutil
import subprocess
import time
from types import SimpleNamespace

import grpc
import pytest

from moorline_model import names
from tests.deploy import web
from tests.deploy.audited_plane import AuditedPlane
from tests.deploy.overlays import overlay
from tests.deploy.pods import NODE, Pods
from tests.support import applications as apps
from tests.support import objects as o
from tests.support.cluster_api import API, INFRASTRUCTURE, ClusterApi, Provider
from tests.support.host import call_driver
from tests.support.namespaces import CNI_PLUGINS, addresses_of, ip, run
from tests.support.programs import ROOT
from tests.support.runtime import Runtime
from tests.support.waiting import eventually, until

pytestmark = pytest.mark.xdist_group("docker")
NET = "10.1.0.0/24"
REPLICAS = {"nats": 3, "leaf": 1, "scheduler": 2, "ipam": 2, "agent": 2, "node-driver": 1}


class Installation(Pods):
    def launch(self, app, count, section="containers"):
        pods = until(lambda: len(found := self.waiting(app)) == count and found)
        return [self.start(pod, section) for pod in pods]

    def of(self, app):
        return [name for name in self.containers if name.startswith(f"moorline-{app}-")]

    def command(self, *arguments, text=None):
        """Runs the command line from the image, with the operator's credentials."""
        where = "--nats", "tls://moorline-nats.moorline-hub.svc:4222", "--credentials", "/credentials"
        (self.folder / "input").mkdir(exist_ok=True)
        (self.folder / "input/objects.yaml").write_text(text or "")
        mounts = [f"{self.folder}/admin:/credentials:ro", f"{self.folder}/input:/input:ro"]
        container = self.engine.client.containers.run(
            self.image, [*map(str, arguments), *where], volumes=mounts, network="pods", detach=True
        )
        return container.wait()["StatusCode"], container.logs().decode()

    def must(self, *arguments, text=None):
        code, output = self.command(*arguments, text=text)
        assert code == 0, output
        return output

    def claim_of(self, pod):
        claims = self.plane.get("resourceclaims")
        return next((c for c in claims if [u["name"] for u in c["status"].get("reservedFor", ())] == [pod]), None)

    def as_kubelet(self, verb, claim):
        async def call():
            # The path is too long for a socket's name.
            folder = os.open(self.host / "var/lib/kubelet/plugins" / names.DRIVER, os.O_RDONLY)
            try:
                async with grpc.aio.insecure_channel(f"unix:/proc/self/fd/{folder}/dra.sock") as channel:
                    return await call_driver(channel, verb, SimpleNamespace(**claim["metadata"]))
            finally:
                os.close(folder)

        assert not asyncio.run(call()).error

    def as_runtime(self, claim):
        """Makes a sandbox, and runs the hook that the driver installed. Returns the sandbox's links."""
        uid = claim["status"]["reservedFor"][0]["uid"]
        (netns := self.host / "var/run/netns" / uid).touch()
        on_node = (
            "nsenter",
            "--target",
            self.engine.pid,
            "--mount",
            f"--pid=/proc/{self.engine.pid}/ns/pid_for_children",
        )
        run(*on_node, "unshare", f"--net={netns}", "true")
        assert self.runtime.start_sandbox(uid, uid, f"/var/run/netns/{uid}") == self.runtime.start_container(uid) == ""
        links = json.loads(run(*on_node, "nsenter", f"--net={netns}", "ip", "-json", "address"))
        return {link["ifname"]: addresses_of(link) for link in links}

    def route_webhooks(self, agent):
        """Stands in for kube-proxy, by leading the webhooks' Service to one agent."""
        spec = {"type": "ExternalName", "externalName": self.address(agent), "clusterIP": None, "clusterIPs": None}
        self.plane.kubectl(
            "patch", "service", "-n", names.NAMESPACE, "moorline-webhooks", "-p", json.dumps({"spec": spec})
        )
        trial = json.dumps(o.pod("trial", "net", schedulerName="moorline"))
        until(lambda: not self.plane.attempt("create", "--dry-run=server", "-f", "-", text=trial).returncode)

    def ready(self, *apps):
        for name in (name for app in apps for name in self.of(app)):
            until(lambda name=name: self.passes(name) and self.passes(name, "livenessProbe"), 120)

    def leader(self):
        alive = [name for name in self.of("agent") if self.address(name)]
        return until(lambda: next((name for name in alive if self.passes(name, path="/readyz")), None))


@pytest.fixture(scope="module")
def site(engine, image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with AuditedPlane.running(folder / "plane", "0.0.0.0") as plane:  # the engine's own network, for containers
        site = Installation(engine, plane, folder)
        site.image = image
        site.runtime = Runtime(site.host / "var/run/nri/nri.sock", site.host / "var/run/cdi", root=site.host)
        try:
            _prepare_node(site)
            with site.runtime:
                _install(site)
                yield site
        finally:
            for name in site.containers:
                print(f"--- {name}\n{site.log(name)[-2500:]}")
            subprocess.run(["ip", "link", "delete", "data0"], check=False)


def as_documented(site, page, pattern):
    """Runs the commands of a page in docs/tasks that match, and returns what they print."""
    (lines,) = re.findall(pattern, (ROOT / "docs/tasks" / page).read_text(), re.DOTALL)
    settings = os.environ | {"KUBECONFIG": str(site.plane.kubeconfig), "KUBECACHEDIR": str(site.folder / "cache")}
    result = subprocess.run(["bash", "-c", lines], cwd=site.folder, env=settings, capture_output=True, text=True)
    assert not result.stderr
    return result.stdout


def _prepare_node(site):
    for path in ("var/lib/kubelet/plugins_registry", "opt/cni/bin", "etc/cni/net.d"):
        (site.host / path).mkdir(parents=True)
    for plugin in ("macvlan", "static"):
        shutil.copy(CNI_PLUGINS / plugin, site.host / "opt/cni/bin")
    primary = {"cniVersion": "1.0.0", "name": "primary", "plugins": [{"type": "bridge"}]}
    (site.host / "etc/cni/net.d/10-primary.conflist").write_text(json.dumps(primary))
    for path in ("etc/cni/net.d/0-moorline.conflist", "opt/cni/bin/moorline-cni"):  # as version 0.1.0 has left them
        (site.host / path).touch()
    for words in ("link add data0 type veth peer name wire0", "link set data0 up", "link set wire0 up"):
        ip(words)
    site.plane.apply(o.node(NODE, labels={"kubernetes.io/os": "linux"}))


def _install(site):
    site.plane.kubectl("apply", "-k", overlay(site.folder / "overlay", "single-cluster"))
    ClusterApi().install(site.plane)
    (keeper,) = site.launch("credentials", 1)
    until(lambda: "wrote Secret moorline-hub/moorline-operator-admin" in site.log(keeper))
    for app, count in REPLICAS.items():
        site.launch(app, count)
    as_documented(site, "install.md", r"mkdir -m 700 admin.*?done")
    os.chown(site.folder / "admin", 65532, 65532)
    site.ready(*REPLICAS)
    (standby,) = set(site.of("agent")) - {site.leader()}
    site.route_webhooks(standby)


def lease_address(claim):
    return claim["status"]["devices"][0]["data"]["attachments"][0]["addresses"][0]["address"]


def test_a_pod_made_with_kubectl_gets_a_real_interface(site):
    template = o.template("net", o.network(o.macvlan(NET, parent="data0")))
    site.plane.apply(o.subnet("net", NET), template, o.pod("local", "net", schedulerName="moorline"))
    until(lambda: site.plane.get("pod", "local")["spec"].get("nodeName") == NODE)
    assert site.plane.get("pod", "local")["spec"]["containers"][0]["resources"]["claims"] == [{"name": "net"}]
    assert os.listdir(site.host / "etc/cni/net.d") == ["10-primary.conflist"]
    claim = site.claim_of("local")
    site.as_kubelet("Prepare", claim)
    assert site.as_runtime(claim)["net1"] == [lease_address(claim)] == ["10.1.0.1/24"]
    until(lambda: names.NETWORK_STATUS in site.plane.get("pod", "local")["metadata"]["annotations"])
    until(lambda: site.plane.get("subnet", "net")["status"]["used"] == 1)


def test_submitted_pods_are_placed_but_not_in_a_system_namespace(site):
    objects = o.make("v1", "Namespace", "team"), o.pod("first", "net"), o.pod("second", namespace="team")
    site.must("apply", "-f", "/input", "--wait", 60, text=o.as_yaml(*objects))
    assert site.plane.get("pod", "first")["spec"]["nodeName"] == NODE
    assert site.plane.get("pod", "-n", "team", "second")["spec"]["nodeName"] == NODE
    site.must("apply", "-f", "/input", text=o.as_yaml(o.pod("spy", namespace="moorline-system")))
    until(lambda: "cannot run in the system namespace" in site.command("explain", "moorline-system/spy")[1])
    site.must("delete", "-n", "moorline-system", "spy")
    assert "no duplicates or orphans" in site.must("audit")


def test_the_fleet_outlives_a_nats_server_and_the_leading_agent(site):
    leader = site.leader()
    site.containers["moorline-nats-0"].kill()
    site.containers[leader].stop(timeout=30)
    assert site.containers[leader].wait()["StatusCode"] == 0
    assert site.leader() != leader
    until(
        lambda: site.command("apply", "-f", "/input", "--wait", 20, text=o.as_yaml(o.pod("third", "net")))[0] == 0, 120
    )
    assert len({lease_address(site.claim_of(pod)) for pod in ("local", "first", "third")}) == 3
    for name in ("moorline-nats-0", leader):
        site.containers[name].start()


def test_cut_off_from_the_hub_the_site_releases_and_places_its_own_pods(site):
    hub = [site.containers[name] for name in site.of("nats")]
    for server in hub:
        server.kill()
    claim = site.claim_of("local")
    site.as_kubelet("Unprepare", claim)
    site.plane.kubectl("delete", "pod", "local", "--force")
    site.plane.apply(
        o.pod("alone", "net", schedulerName="moorline"), o.pod("huge", requests={"cpu": "99"}, schedulerName="moorline")
    )
    until(
        lambda: site.claim_of("alone") and claim["metadata"]["name"] not in site.plane.kubectl("get", "resourceclaims")
    )
    until(lambda: "too little CPU" in site.plane.kubectl("get", "events"))
    for server in hub:
        server.start()
    site.ready("nats", "scheduler", "ipam")
    until(lambda: site.command("get", "pods", "first", "second", "third")[1].count(" placed ") == 3)


async def test_the_scaling_role_is_enough_to_grow_and_shrink_a_group(site, background):
    api, plane = ClusterApi(), site.plane
    soon = {f"{API}/autoscaling-options-scaledownunneededtime": "1s", "cpu": "", "memory": ""}
    capacity = {"capacity": {"cpu": "8", "memory": "32Gi"}}
    plane.apply(
        o.make(f"{INFRASTRUCTURE}/v1beta1", "TestMachineTemplate", "cards", status=capacity),
        api.group("cards", {"dra-driver": o.GPU, "gpu-count": "1"} | soon, cluster="default"),
        o.device_class(),
        o.template("gpu", {"requests": [o.want()]}),
    )
    provider = Provider(api, plane, {"default": plane}, {"cards": lambda node: [o.devices(node, o.device("a"))]})
    background(provider.run())
    plane.apply(o.pod("trainer", "gpu", schedulerName="moorline"))
    await eventually(lambda: plane.get("pod", "trainer")["spec"].get("nodeName") == "cards-0")
    assert "MachineDeployment/default/cards" in site.must("get", "groups")
    plane.kubectl("delete", "pod", "trainer", "--force")
    await eventually(lambda: provider.sizes["cards"] == [0, 1, 0] and len(plane.get("resourceslices")) == 2)
    plane.kubectl("delete", "deviceclass", "gpu")


def test_no_request_was_forbidden_and_no_secret_was_logged(site):
    requests = set(site.plane.requests())
    assert {each for each in requests if each[3] in (401, 403)} == set()
    assert {each[:3] for each in requests if each[3] < 300} >= {
        ("moorline-agent", "create", "pods/binding"),
        ("moorline-agent", "patch", "resourceclaims/status"),
        ("moorline-agent", "patch", "mutatingwebhookconfigurations"),
        ("moorline-agent", "patch", "machinedeployments/scale"),
        ("moorline-node-driver", "create", "resourceslices"),
        ("moorline-node-driver", "get", "resourceclaims"),
        ("moorline-ipam", "patch", "subnets/status"),
        ("moorline-credentials", "create", "secrets"),
    }
    keys = [
        base64.b64decode(s["data"]["tls.key"]).decode()
        for s in site.plane.get("secrets", "-A")
        if "tls.key" in s["data"]
    ]
    secrets = [key.splitlines()[2] for key in keys] + [path.read_text()[-40:] for path in site.folder.glob("*/*/token")]
    assert len(secrets) == 10 + 6
    for name in site.containers:
        log = site.log(name)
        assert not [secret for secret in secrets if secret in log], name
        assert "Violation" not in log and "Traceback" not in log, f"{name}: {log}"
        if name not in site.of("nats") + site.of("leaf"):
            assert all(json.loads(line).keys() >= {"time", "level", "service", "message"} for line in log.splitlines())


def test_the_agent_s_rights_are_enough_to_apply_and_remove_every_kind(site):
    def made(api_version, kind, **spec):
        return o.make(api_version, kind, "x", namespace="app", spec=spec)

    uses = {"imagePullSecrets": [{"name": "x"}], "serviceAccountName": "x", "nodeSelector": {"no": "node"}}
    objects = [
        *(apps.core(kind, "x", "app") for kind in ("ConfigMap", "Secret", "ServiceAccount")),
        apps.service("x", "app"),
        made("networking.k8s.io/v1", "NetworkPolicy", podSelector={}),
        made("networking.k8s.io/v1", "Ingress", defaultBackend={"service": {"name": "x", "port": {"number": 80}}}),
        made("policy/v1", "PodDisruptionBudget", minAvailable=1),
        o.template("x", o.network(o.macvlan(NET, parent="data0")), "app"),
        apps.deployment("x", "x", namespace="app", replicas=0, pod=uses),
        apps.workload("StatefulSet", "x", namespace="app", replicas=0),
        apps.workload("DaemonSet", "x", namespace="app", pod=uses),
        apps.workload("Job", "x", namespace="app", suspend=True),
        apps.workload("CronJob", "x", namespace="app", schedule="0 3 1 1 *"),
    ]
    site.must("apply", "-f", "/input", "--wait", 60, text=o.as_yaml(objects))
    site.plane.kubectl("get", "-f", "-", text=o.as_yaml(objects))
    site.must("delete", "-f", "/input", text=o.as_yaml(objects))
    until(lambda: not site.plane.serves("/api/v1/namespaces/app"))
    refused = {each[1] for each in site.plane.requests() if each[3] in (401, 403)}
    assert refused == {"list"}, "only the look into the namespace, before its role is bound"


def test_each_service_says_when_its_certificate_expires(site):
    for name, port in ((site.of("scheduler")[0], 9461), (site.of("node-driver")[0], 9464)):
        exposition = web.read(f"http://{site.address(name)}:{port}/metrics")
        (expiry,) = re.findall(r"(?m)^moorline_credentials_expiry_timestamp_seconds (.*)", exposition)
        assert 729 < (float(expiry) - time.time()) / 86400 < 730


def test_the_overlay_s_image_is_everywhere(site):
    images = {
        container["image"]
        for pod in site.plane.get("pods", "-A", "-l", "app.kubernetes.io/part-of=moorline")
        for container in pod["spec"]["containers"]
    }
    assert images == {"your-repository/moorline:0.1.0", "nats:2.15.1-alpine"}


def test_a_restarted_keeper_makes_a_lost_secret_again_and_keeps_the_others(site):
    def contents():
        return {each["metadata"]["name"]: each["data"] for each in site.plane.get("secrets", "-A")}

    before = contents()
    (keeper,) = site.of("credentials")
    site.containers[keeper].stop(timeout=30)
    assert site.containers[keeper].wait()["StatusCode"] == 0
    site.plane.kubectl("delete", "secret", "-n", "moorline-hub", "moorline-operator-admin")  # the last that it writes
    site.containers[keeper].start()
    until(lambda: "moorline-operator-admin" in contents())
    assert contents() == before


def test_uninstalling_by_hand_leaves_no_finalizer_and_no_hook(site):
    plane, pods = site.plane, ("first", "team/second", "third")
    finalizers = "uninstall.md", r"kubectl get pods,resourceclaims [^\n]*"
    assert names.LEASE_FINALIZER in as_documented(site, *finalizers)
    site.must("delete", *pods, "--wait", 0)
    until(lambda: "deletionTimestamp" in plane.get("pod", "third")["metadata"])
    for namespace in ("default", "team"):  # as the kubelet would
        plane.kubectl("delete", "pods", "--all", "--force", "-n", namespace)
    until(lambda: not as_documented(site, *finalizers) and not plane.get("resourceclaims", "-A"))
    plane.kubectl("delete", "subnets,vlanpools", "--all")

    plane.kubectl("delete", "-n", "moorline-system", "daemonset/moorline-node-driver", "deployment/moorline-agent")
    for name in site.of("node-driver") + site.of("agent"):
        site.containers[name].stop(timeout=30)
    hook = site.host / "var/lib/moorline/bin/moorline-hook"
    assert hook.exists()
    plane.kubectl("apply", "-k", ROOT / "deploy/uninstall")
    (cleanup,) = site.launch("cleanup", 1, "initContainers")
    assert site.containers[cleanup].wait()["StatusCode"] == 0, site.log(cleanup)
    plane.kubectl("delete", "resourceslices", "-l", names.PUBLISHER_LABEL)
    plane.kubectl("delete", "-k", ROOT / "deploy/single-cluster", "--ignore-not-found", "--wait=false")

    assert os.listdir(site.host / "etc/cni/net.d") == ["10-primary.conflist"]
    assert not hook.exists() and not os.listdir(site.host / "var/run/cdi")
    assert not plane.get("mutatingwebhookconfigurations,validatingwebhookconfigurations")
    assert sorted(os.listdir(site.host / "opt/cni/bin")) == ["macvlan", "static"]
    everything = plane.get("pods,resourceclaims,resourceslices,deviceclasses,validatingadmissionpolicies", "-A")
    assert {each["kind"] for each in everything} <= {"Pod"}
    assert not [f for each in everything for f in each["metadata"].get("finalizers", ()) if f.startswith("moorline")]
    until(lambda: "moorline.dev" not in plane.kubectl("get", "customresourcedefinitions"))
