"""What the chart renders, that the overlays are what it renders, and that a real API server takes each mode."""

import json
import re
import subprocess
import sys

import pytest
import typer
import yaml

from moorline_cli.main import app
from tests.deploy.monitoring import RULES
from tests.support import objects as o
from tests.support.fleet import moorline
from tests.support.programs import ROOT, require
from tests.support.waiting import until

CHART = ROOT / "deploy/chart"
EVERYTHING = (
    *("--set", "monitoring.serviceMonitors=true,monitoring.alertRules=true,monitoring.labels.release=kps"),
    *("--set", "ui.expose=true,scaling.enabled=true,scaling.managementKubeconfig.secretName=management"),
    *("--set", "imagePullSecrets[0].name=pull,nats.storage.className=fast,gateway.annotations.a=b"),
)


def helm_template(*arguments):
    require("helm")
    return subprocess.run(["helm", "template", "moorline", CHART, *arguments], capture_output=True, text=True)


def by_name(text):
    objects = filter(None, yaml.safe_load_all(text))
    return {(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each for each in objects}


def rendered(*arguments):
    result = helm_template(*arguments)
    assert result.returncode == 0, result.stderr
    return by_name(result.stdout)


def pod_of(objects, name):
    return next(
        each["spec"]["template"]["spec"] for key, each in objects.items() if key[2] == name and is_workload(each)
    )


def is_workload(value):
    return "template" in value.get("spec", {})


def variables(pod):
    return {each["name"]: each.get("value") for each in pod["containers"][0].get("env", ())}


def test_what_is_generated_is_up_to_date(tmp_path):
    require("helm")
    subprocess.run([sys.executable, ROOT / "scripts/render_manifests.py", tmp_path], check=True)
    for folder in {path.parent for path in tmp_path.rglob("kustomization.yaml")}:
        committed = ROOT / "deploy" / folder.relative_to(tmp_path)
        assert {path.name for path in committed.iterdir()} == {path.name for path in folder.iterdir()}
    files = [path.relative_to(tmp_path) for path in tmp_path.rglob("*.*")]
    stale = [path for path in files if (ROOT / "deploy" / path).read_text() != (tmp_path / path).read_text()]
    assert len(files) > 20 and stale == [], "run `make manifests`"


@pytest.mark.parametrize(("overlay", "mode"), [("single-cluster",) * 2, ("hub", "hub"), ("cluster", "site")])
def test_an_overlay_builds_what_the_chart_renders(overlay, mode):
    require("kubectl")
    built = subprocess.run(["kubectl", "kustomize", ROOT / "deploy" / overlay], capture_output=True, check=True)
    assert by_name(built.stdout) == rendered("--set", f"mode={mode}")


def test_it_renders_the_same_bytes_with_no_job_and_no_secret():
    first, second = helm_template(*EVERYTHING), helm_template(*EVERYTHING)
    assert first.stdout == second.stdout
    assert {kind for kind, _, _ in by_name(first.stdout)} & {"Job", "Secret", "Deployment"} == {"Deployment"}


def test_a_hub_and_a_site_can_share_a_cluster():
    hub, site = (rendered("--set", f"mode={mode}", *EVERYTHING) for mode in ("hub", "site"))
    assert hub and site and not hub.keys() & site.keys()


@pytest.mark.parametrize("namespace", ["moorline-system", "moorline-hub"])
def test_it_does_not_own_the_namespace_of_its_release(namespace):
    made = {name for kind, _, name in rendered("--namespace", namespace) if kind == "Namespace"}
    assert made == {"moorline-system", "moorline-hub"} - {namespace}


def test_settings_reach_the_command_line_as_they_were_written(tmp_path, monkeypatch):
    values = {
        "scheduler": {"settings": {"max-pods": 2_000_000, "cluster-share": 12.5, "restored": 'a: "$(POD_IP)" #'}},
        "nodeDriver": {"settings": {"parent": ["eth1", "ens*"], "share-host-nic": False, "vlans": "2-4094, 300"}},
    }
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    objects = rendered("--values", tmp_path / "values.yaml")

    def parsed(command):
        for name, value in variables(pod_of(objects, f"moorline-{command}")).items():
            if value and name != "MOORLINE_LISTEN":
                monkeypatch.setenv(name, value.replace("$$", "$"))  # as the kubelet does
        return typer.main.get_command(app).commands[command].make_context(command, []).params

    assert "$$(POD_IP)" in variables(pod_of(objects, "moorline-scheduler"))["MOORLINE_RESTORED"]
    wanted = {"max_pods": 2_000_000, "cluster_share": 12.5, "restored": 'a: "$(POD_IP)" #'}
    assert parsed("scheduler").items() >= wanted.items()
    driver = parsed("node-driver")
    assert (list(driver["parents"]), driver["share_host_nic"], driver["vlans"]) == (
        ["eth1", "ens*"],
        False,
        "2-4094, 300",
    )


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("mode=fleet", "mode"),
        ("nodeDriver.settings.parents=eth1", "parents"),
        ("nodeDriver.settings.vlans=banana", "vlans"),
        ("nodeDriver.settings.vlans=100-4095", "vlans"),
        ("agent.settings.pipelines=0", "pipelines"),
        ("agent.settings.nats=nats://elsewhere", "nats"),
        ("nodeDriver.paths.kubelet=relative", "kubelet"),
        ("image.repository=example.com:5000/moorline:0.1.0", "repository"),
        ("scaling.managementKubeconfig.secretName=x", "goes with scaling.enabled"),
    ],
)
def test_a_wrong_value_is_refused_by_name(value, cause):
    result = helm_template("--set", value)
    assert result.returncode and cause in result.stderr


@pytest.mark.parametrize(
    ("arguments", "folders"),
    [
        (
            ["--values", CHART / "values-k3s.yaml"],
            {"CNI_BIN": "/var/lib/rancher/k3s/data/cni", "CNI_CONF": "/var/lib/rancher/k3s/agent/etc/cni/net.d"},
        ),
        (["--values", CHART / "values-rke2.yaml"], {}),
        (
            ["--set", "nodeDriver.paths.kubelet=/data/kubelet,nodeDriver.paths.state=/data/state"],
            {"KUBELET": "/data/kubelet", "STATE": "/data/state"},
        ),
    ],
)
def test_the_driver_is_told_each_path_and_sees_it_where_the_node_has_it(arguments, folders):
    pod = pod_of(rendered(*arguments), "moorline-node-driver")
    told = {name: value for name, value in variables(pod).items() if name.endswith("_DIR")}
    assert told == {f"MOORLINE_{name}_DIR": path for name, path in folders.items()}
    on_host = {volume["name"]: volume["hostPath"]["path"] for volume in pod["volumes"] if "hostPath" in volume}
    mounts = {mount["name"]: mount["mountPath"] for mount in pod["containers"][0]["volumeMounts"]}
    assert on_host.items() <= mounts.items()
    assert all(any(mounted.startswith(path) for mounted in on_host.values()) for path in told.values())


def test_the_service_monitors_lead_to_the_metrics_under_the_jobs_that_the_rules_name():
    objects = rendered(*EVERYTHING)
    jobs = set()
    for (kind, namespace, _), monitor in objects.items():
        if kind == "ServiceMonitor":
            wanted = monitor["spec"]["selector"]["matchLabels"].items()
            services = (each for key, each in objects.items() if key[:2] == ("Service", namespace))
            (service,) = (each for each in services if wanted <= each["metadata"]["labels"].items())
            (port,) = (
                each for each in service["spec"]["ports"] if each["name"] == monitor["spec"]["endpoints"][0]["port"]
            )
            pod = pod_of(objects, service["spec"]["selector"]["app.kubernetes.io/name"])
            assert variables(pod)["MOORLINE_LISTEN"].endswith(f":{port['port']}")
            assert monitor["metadata"]["labels"]["release"] == "kps"
            jobs.add(service["metadata"]["labels"][monitor["spec"]["jobLabel"]])
    assert jobs == {f"moorline-{name}" for name in ("scheduler", "ipam", "agent", "node-driver")}
    assert objects["PrometheusRule", "moorline-system", "moorline"]["spec"]["groups"][0]["rules"] == RULES


def test_the_reference_names_every_value():
    def leaves(values, prefix=""):
        for key, value in values.items():
            is_whole = (
                key in ("settings", "resources", "nodeSelector", "labels", "annotations") or prefix == "nats.image"
            )
            yield from leaves(value, f"{prefix}{key}.") if isinstance(value, dict) and not is_whole else [prefix + key]

    named = set(re.findall(r"`([\w.]+)`", (ROOT / "docs/reference/chart.md").read_text()))
    missing = [
        path
        for path in leaves(yaml.safe_load((CHART / "values.yaml").read_text()))
        if not {path, f"PART.{path.partition('.')[2]}", path.rpartition(".")[0]} & (named - {"agent", "ui", "nats"})
    ]
    assert missing == []


def test_a_real_api_server_takes_a_hub_and_a_site_with_every_option(own_plane, tmp_path):
    plane, schema = own_plane, {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for kind in ("ServiceMonitor", "PrometheusRule"):  # stand-ins for the Prometheus Operator's
        spec = {"group": "monitoring.coreos.com", "scope": "Namespaced"}
        spec["names"] = {"kind": kind, "plural": f"{kind.lower()}s"}
        spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
        name = f"{kind.lower()}s.monitoring.coreos.com"
        plane.apply(o.make("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
        plane.kubectl("wait", "--for=condition=Established", f"crd/{name}")
    plane.apply(o.node("n1", labels={"kubernetes.io/os": "linux"}))
    assert not moorline("credentials", "--folder", tmp_path / "fleet", "--cluster", "a").returncode
    for mode, namespace, home in (("hub", "kube-system", "hub"), ("site", "moorline-system", "clusters/a")):
        plane.helm("install", mode, CHART, "-n", namespace, "--create-namespace", "--set", f"mode={mode}", *EVERYTHING)
        plane.kubectl("apply", "-f", tmp_path / "fleet" / home / "secrets.yaml")
    pods = until(lambda: len(found := plane.get("pods", "-A")) == 3 + 2 + 2 + 1 + 1 + 2 + 1 and found)
    secrets = {
        volume["secret"]["secretName"] for pod in pods for volume in pod["spec"]["volumes"] if "secret" in volume
    }
    assert secrets - {each["metadata"]["name"] for each in plane.get("secrets", "-A")} == {"management"}
    assert all(pod["spec"]["imagePullSecrets"] == [{"name": "pull"}] for pod in pods)
    assert "pre-delete" in plane.helm("get", "hooks", "site", "-n", "moorline-system")

    plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    plane.apply(o.subnet("net", "10.1.0.0/24"))
    status = plane.get("subnet", "net")["status"]
    assert status["observedGeneration"] == 0 and "`moorline apply`" in json.dumps(status["conditions"])
    assert not plane.answers("wait", "--for=condition=Ready", "subnet/net", "--timeout=0")
