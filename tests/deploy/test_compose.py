"""compose.yaml, by the commands in the README. The tests share one fleet, and run in order."""

import json
import os
import re
import urllib.parse

import pytest
import yaml

from moorline_cli.options import DEFAULT_NATS
from tests.deploy import web
from tests.deploy.asking import listed
from tests.deploy.monitoring import QUERIES, RULES, SELECTORS, promtool
from tests.support import objects as o
from tests.support.control_plane import ControlPlane
from tests.support.fleet import moorline
from tests.support.programs import ROOT
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("docker")
UP, APPLY = re.findall(r"(?m)^docker compose .*", (ROOT / "README.md").read_text())[:2]
TIMINGS = {
    "moorline-scheduler": "moorline_scheduler_end_to_end_seconds_count",
    "moorline-agent": "moorline_agent_commit_phase_seconds_count",
    "moorline-ipam": "moorline_ipam_phase_seconds_count",
    "moorline-node-driver": "moorline_node_driver_phase_seconds_count",
}


@pytest.fixture(scope="module")
def fleet(engine, image):
    try:
        engine.shell(UP)
        yield engine
    finally:
        print(engine.shell("docker compose logs --tail 20"))


def get(what):
    """From outside the containers, through the published port."""
    return list(listed(DEFAULT_NATS, what).values())


def deployments():
    printed = moorline("get", "deployments", "-o", "json").stdout or '{"items": []}'
    return [item["status"] for item in json.loads(printed)["items"]]


def prometheus(path, **query):
    return json.loads(web.read(f"http://127.0.0.1:9090/api/v1/{path}?{urllib.parse.urlencode(query)}"))["data"]


def services(fleet):
    return {each.labels["com.docker.compose.service"]: each for each in fleet.client.containers.list()}


def test_it_comes_up_healthy_unprivileged_and_on_loopback(fleet):
    assert "up --build --wait" in UP
    running = services(fleet)
    assert len(running) == 11 and {each.health for each in running.values()} == {"healthy"}
    published = [binding for each in running.values() for bindings in each.ports.values() for binding in bindings or ()]
    assert [binding["HostIp"] for binding in published] == ["127.0.0.1"] * 3
    assert running["scheduler"].exec_run("id -u").output == b"65532\n"
    assert running["scheduler"].exec_run("sh -c 'command -v cc gcc'").exit_code
    until(lambda: [each["state"] for each in get("clusters")] == ["ready"] * 3)


def test_the_readme_s_apply_places_pods(fleet):
    assert re.search(r"(?m)^upf +placed .* 300 +203\.0\.113\.\d+/24$", fleet.shell(APPLY))
    assert moorline("apply", "-f", ROOT / "examples/deployment.yaml", "--wait", 60).returncode == 0
    until(lambda: [pod["phase"] for pod in get("pods")] == ["Running"] * 3)


def test_the_page_shows_them_and_the_doctor_is_content(fleet):
    assert 'title="default/upf">300<' in web.read("http://127.0.0.1:9465/")
    assert "Healthy" in fleet.shell("docker compose exec -T scheduler moorline doctor")


@pytest.mark.parametrize(("job", "metric"), TIMINGS.items())
def test_prometheus_has_scraped_a_timing_from_each_service(fleet, job, metric):
    until(lambda: prometheus("query", query=f'{metric}{{job="{job}"}} > 0')["result"])


def test_promtool_accepts_each_exposition_and_the_docs_list_its_metrics(fleet):
    documented = (ROOT / "docs/reference/metrics.md").read_text()
    for name in ("scheduler", "ipam", "agent-core", "node-driver-core"):
        (network,) = services(fleet)[name].attrs["NetworkSettings"]["Networks"].values()
        exposition = web.read(f"http://{network['IPAddress']}:9460/metrics")
        promtool("check", "metrics", text=exposition)
        families = re.findall(r"(?m)^# TYPE (moorline_\w+)", exposition)
        assert len(families) > 2 and not [each for each in families if f"`{each}`" not in documented]


def test_every_series_that_the_dashboard_and_alerts_name_exists(fleet):
    closed_bus_only = {"moorline_credentials_expiry_timestamp_seconds"}  # test_single_cluster sees that one

    def exist():
        return {each for each in SELECTORS if not prometheus("query", query=each)["result"]} == closed_bus_only

    assert len(SELECTORS) > 20
    until(exist)
    for query in QUERIES:
        assert prometheus("query", query=query)["resultType"] == "vector"
    assert len(prometheus("rules")["groups"][0]["rules"]) == len(RULES)


def test_pods_and_grants_outlive_a_restart_of_the_hub(fleet):
    """The agents are paused meanwhile, or they would tell a hub that had lost its store what their grants were."""
    waiting = o.as_yaml(o.pod("waiting", requests={"cpu": "999"}))
    assert moorline("apply", "-f", "-", text=waiting).returncode == 0
    until(lambda: sum(subnet["used"] for subnet in get("subnets")) == 3)

    def books():
        pods, subnets = [pod for pod in get("pods") if "gateway" not in pod["name"]], get("subnets")
        held = [(pod["name"], pod["state"], pod["node"], pod["attachments"]) for pod in pods]
        held += [(one["name"], [share["cluster"] for share in one["clusters"]]) for one in deployments()]
        return held, [(subnet["name"], subnet["clusters"]) for subnet in subnets]

    agents = "agent-core agent-edge-a agent-edge-b"
    fleet.shell(f"docker compose pause {agents}")
    before = books()
    assert len(before[0]) == 3 and all(shares for _, shares in before[1])
    fleet.shell("docker compose restart --no-deps nats scheduler ipam")
    until(lambda: books() == before)
    fleet.shell(f"docker compose unpause {agents}")
    assert moorline("apply", "-f", "-", "--wait", 60, text=o.as_yaml(o.pod("later", "n3"))).returncode == 0
    until(lambda: moorline("audit").returncode == 0)


def test_a_deployment_is_rolled_out_and_failed_over(fleet):
    def gateway():
        return deployments()[0]

    changed = (ROOT / "examples/deployment.yaml").read_text().replace("1.37", "1.38")
    assert moorline("apply", "-f", "-", "--wait", 60, text=changed).returncode == 0
    assert (gateway()["ready"], gateway()["updated"]) == (2, 2)
    lost = gateway()["clusters"][0]["cluster"]
    fleet.shell(f"docker compose pause agent-{lost}")
    until(lambda: (now := gateway())["ready"] == 2 and "does not answer" in (now["reason"] or ""))
    fleet.shell(f"docker compose unpause agent-{lost}")
    until(lambda: lost not in [share["cluster"] for share in gateway()["clusters"]])


def test_the_override_file_attaches_a_real_cluster(fleet, tmp_path):
    with ControlPlane.running(tmp_path / "plane") as plane:
        plane.apply(o.node("real-1"))
        (kubeconfig := tmp_path / "kubeconfig").write_text(plane.kubectl("config", "view", "--minify", "--flatten"))
        kubeconfig.chmod(0o600)
        os.chown(kubeconfig, 1234, 1234)
        files = "-f compose.yaml -f compose.kubeconfig.yaml"
        added = " ".join(yaml.safe_load((ROOT / "compose.kubeconfig.yaml").read_text())["services"])
        fleet.shell(f"docker compose {files} up --wait {added}", KUBECONFIG=str(kubeconfig), RUN_AS="1234")
        pod = o.pod("for-real", "n3", annotations={"moorline.dev/clusters": "real"})
        assert moorline("apply", "-f", "-", "--wait", 60, text=o.as_yaml(pod)).returncode == 0
        until(lambda: plane.get("pod", "for-real")["status"]["phase"] == "Running")
