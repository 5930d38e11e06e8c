"""Workloads across two real control planes, whose own controllers make the pods. The kubelets are simulated."""

import contextlib
import json

import pytest

from moorline_model import kinds, names
from tests.services.test_recovery import lose_store, snapshot, until_awaited
from tests.support import objects as o
from tests.support.applications import (
    REGION,
    ZONE,
    Sites,
    core,
    deployment,
    hosts,
    required,
    service,
    shares,
    spread,
    workload,
)
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

pytestmark = pytest.mark.xdist_group("two-planes")
NET = "10.1.0.0/24"
ROLE = "Role.rbac.authorization.k8s.io"
NODES = {"a": 10, "b": 7}
EVERYTHING = (
    "deployments,replicasets,statefulsets,daemonsets,jobs,cronjobs,pods,resourceclaims,resourceclaimtemplates,"
    "secrets,networkpolicies,poddisruptionbudgets"
)


@pytest.fixture(scope="module")
def planes(tmp_path_factory):
    """Each test has a hub of its own, which finds what the earlier ones have left. So each has its own namespace."""
    with contextlib.ExitStack() as undo:
        found = {name: undo.enter_context(ControlPlane.running(tmp_path_factory.mktemp(name))) for name in NODES}
        for name, plane in found.items():
            plane.apply(*(node for node, _ in hosts(name, NODES[name])))
        yield found


def running(fleet_of, planes, **settings):
    return Sites.running(fleet_of, o.subnet("net", NET), planes=planes, **settings)


def addresses(entries):
    return [text for entry in entries for each in entry.report.attachments for text in each.addresses]


async def test_ten_replicas_go_where_their_vlan_is_free_and_leave_nothing_behind(fleet_of, planes):
    def gateway(replicas, image="app:1"):
        limits = {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
        return deployment("gw", "vlan", namespace="edge", replicas=replicas, image=image, strategy=limits)

    vlan = o.network(o.vlan(300, NET))
    template = o.template("vlan", vlan, "edge")
    async with running(fleet_of, planes) as sites:
        holders = o.pods(7, "holds", prefix="holder", annotations={names.CLUSTERS: "a"})
        await sites.apply(o.template("holds", vlan), holders)
        await sites.fleet.running_pods(7)
        assert shares(await sites.ready(template, gateway(10))) == {"a": 3, "b": 7}
        await sites.until_running("gw", a=3, b=7)
        assert len(set(addresses(await sites.fleet.hub.pods()))) == 17

        assert shares(await sites.ready(gateway(4))) == {"a": 2, "b": 2}
        await sites.until_running("gw", a=2, b=2)
        await sites.ready(gateway(4, "app:2"))
        await sites.until_running("gw", a=2, b=2)
        for plane in planes.values():
            assert plane.kubectl("-n", "edge", "get", "deployment/gw", "-o=jsonpath={..image}") == "app:2"

        drained = await sites.fleet.command("drain", "a", "--wait", 60)
        assert drained.returncode == 0 and "7 bare pods" in drained.stderr, drained
        await sites.until_running("gw", a=0, b=4)
        await sites.until_in(template, "b")
        assert (await sites.fleet.command("uncordon", "a")).returncode == 0

        deleted = await sites.fleet.command("delete", "-f", "-", text=o.as_yaml(template, gateway(4), holders))
        assert deleted.returncode == 0, deleted
        await sites.until_in(core("Namespace", "edge"))
        await sites.fleet.used("net", 0)
        assert [plane.get(EVERYTHING, "-A") for plane in planes.values()] == [[], []]
        assert [reference.name for reference in await sites.reports()] == ["holds"]


async def test_an_application_lands_whole_and_is_kept_as_it_was_applied(fleet_of, planes):
    def web(**settings):
        body = deployment("web", namespace="shop", replicas=4, pod={"serviceAccountName": "web"}, **settings)
        body["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [
            {"configMapRef": {"name": "settings"}},
            {"secretRef": {"name": "password"}},
        ]
        return body

    settings = core("ConfigMap", "settings", "shop", data={"MODE": "edge"})
    secret = core("Secret", "password", "shop", stringData={"password": "hunter2"})
    policy = o.make("networking.k8s.io/v1", "NetworkPolicy", "deny", namespace="shop", spec={"podSelector": {}})
    budget = o.make("policy/v1", "PodDisruptionBudget", "web", namespace="shop", spec={"minAvailable": 3})
    namespace = core("Namespace", "shop", labels={"pod-security.kubernetes.io/enforce": "baseline"})
    supports = [settings, secret, core("ServiceAccount", "web", "shop"), service("web", "shop"), policy, budget]
    cache = workload("StatefulSet", "cache", namespace="shop", replicas=2)
    async with running(fleet_of, planes) as sites:
        applied = await sites.fleet.command(
            "apply", "-f-", "--wait", 60, text=o.as_yaml(namespace, supports, cache, web())
        )
        assert applied.returncode == 0, applied
        (home,) = await sites.having(web())
        for body in (namespace, *supports, cache):
            await sites.until_in(body, home)
        plane = planes[home]
        assert plane.get("secret", "password", "-n", "shop")["data"] == {"password": "aHVudGVyMg=="}
        read_back = await sites.fleet.command("get", "secrets", "-A", "-o", "yaml")
        seen = [read_back.stdout, json.dumps(plane.get("configmaps", "-n", names.NAMESPACE))]
        seen += [child.log.read_text() for child in sites.fleet.stack.services.values()]
        assert "password" in read_back.stdout
        assert not [text for text in seen if "aHVudGVyMg" in text or "hunter2" in text]

        privileged = o.pod("privileged", namespace="shop", hostNetwork=True)
        await sites.apply(privileged)
        await sites.fleet.when(lambda pods: "violates PodSecurity" in (pods["privileged"].reason or ""))
        await sites.delete(privileged)

        plane.kubectl("-n", "shop", "set", "image", "deployment/web", "main=by-hand")
        plane.kubectl("-n", "shop", "scale", "deployment/web", "--replicas=1")
        plane.kubectl("-n", "shop", "patch", "configmap/settings", "-p", '{"data":{"MODE":"core","MORE":"x"}}')
        plane.kubectl("-n", "shop", "delete", "service/web")

        async def is_put_back():
            spec = (await sites.live(home, web())).spec
            assert (spec["replicas"], spec["template"]["spec"]["containers"][0]["image"]) == (4, "app:1")
            assert (await sites.live(home, settings)).data == {"MODE": "edge"}
            return await sites.live(home, service("web", "shop"))

        await eventually(is_put_back)

        plane.kubectl("-n", "shop", "autoscale", "deployment/web", "--min=6", "--max=8")
        await sites.when(web(), lambda report: (report.state, report.ready) == ("ready", 6))
        await sites.ready(web(image="app:2"))
        await sites.until_running("web", **{home: 6})

        await sites.delete(namespace, *supports, cache, web())
        await eventually(lambda: not plane.get(EVERYTHING, "-n", "shop"))
        assert plane.get("hpa", "-n", "shop"), "a namespace that holds something else stays"
        plane.kubectl("-n", "shop", "delete", "hpa/web")


async def test_required_rules_hold_across_the_fleet_and_other_kinds_run_as_in_kubernetes(fleet_of, planes):
    def ruled(name, replicas, rule):
        return deployment(name, namespace="rules", replicas=replicas, pod=rule)

    apart = ruled("apart", 3, required("podAntiAffinity", REGION, "apart"))
    near = ruled("near", 4, required("podAffinity", ZONE, "near"))
    zones = ruled("zones", 6, spread(ZONE, "zones"))
    clusters = ruled("clusters", 6, spread(names.CLUSTER_LABEL, "clusters"))
    daemon = workload("DaemonSet", "daemon", namespace="rules")
    job = workload("Job", "six", namespace="rules", place={"clusters": "b"}, completions=6, parallelism=2)
    cron = workload("CronJob", "nightly", namespace="rules", schedule="0 3 1 1 *")
    theirs = deployment("taken", replicas=0)
    async with running(fleet_of, planes) as sites:
        planes["a"].apply(theirs)
        before = planes["a"].get("deployment", "taken")["metadata"]["generation"]
        everything = [apart, near, zones, clusters, daemon, job, cron, deployment("taken", replicas=2)]
        await sites.apply(*everything)
        reports = [await sites.when(body, lambda report: report.state == "ready") for body in everything[1:]]
        assert [len(report.clusters) for report in reports[:2]] == [1, 1] and len(reports[5].clusters) == 1
        assert [shares(report) for report in reports[2:5]] == [{"a": 3, "b": 3}, NODES, {"b": 2}]
        assert shares(reports[6]) == {"b": 2}
        nodes = {
            app: {pod.spec.node_name for name in NODES for pod in await sites.pods(name, app)}
            for app in ("near", "zones")
        }
        assert (len(nodes["near"]), len(nodes["zones"])) == (1, 6)
        report = await sites.when(apart, lambda report: report.ready and "2 of its pods fit no" in str(report.reason))
        explained = await sites.fleet.command("explain", "-n", "rules", "deployment/apart")
        assert report.ready == 1 and "anti-affinity" in explained.stdout, explained

        await sites.finish("b", "six", 6)
        await sites.when(job, lambda report: report.state == "complete")
        assert planes["b"].get("job", "six", "-n", "rules")["status"]["succeeded"] == 6
        planes["b"].kubectl("-n", "rules", "delete", "job/six")
        assert {receipt.result for receipt in await sites.apply(job)} == {"unchanged"}

        await sites.delete(*(body for body in everything if body is not job))
        await sites.until_in(daemon)
        assert not await sites.having(job), "a Job is created only once"
        await sites.delete(job)
        await sites.until_in(theirs, "a")
        assert planes["a"].get("deployment", "taken")["metadata"]["generation"] == before
        planes["a"].kubectl("delete", "deployment/taken")
        await sites.until_in(core("Namespace", "rules"))


async def test_a_kind_that_one_site_allows_takes_its_application_there_and_is_put_back_and_removed(fleet_of, planes):
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
    role = o.make("rbac.authorization.k8s.io/v1", "Role", "reader", namespace="roles", rules=rules)
    web = deployment("web", namespace="roles", replicas=2)
    files = o.as_yaml(role, web)
    async with running(fleet_of, planes) as sites:
        refused = await sites.fleet.command("apply", "-f-", text=files)
        assert refused.returncode == 2 and ROLE in refused.stderr

        sites.fleet.child("agent-b").command += ["--allow-kind", ROLE]
        await sites.fleet.restart_agent("b")

        async def is_allowed():
            return ROLE in await sites.fleet.hub.further_kinds()

        await eventually(is_allowed)
        applied = await sites.fleet.command("apply", "-f-", "--wait", 60, text=files)
        assert applied.returncode == 0, applied
        assert await sites.having(web) == ["b"] and not planes["a"].get("roles", "-n", "roles")
        first = planes["b"].get("role", "reader", "-n", "roles")
        assert first["rules"] == rules
        planes["b"].kubectl("-n", "roles", "delete", "role/reader", "--wait=false")
        (again,) = await eventually(lambda: planes["b"].get("roles", "-n", "roles"))
        assert again["metadata"]["uid"] != first["metadata"]["uid"]

        deleted = await sites.fleet.command("delete", "-f-", text=files)
        assert deleted.returncode == 0, deleted
        assert not planes["b"].get("roles", "-n", "roles")
        await sites.until_in(core("Namespace", "roles"))


async def test_a_site_that_is_cut_off_keeps_itself_running_and_is_failed_over_and_back(fleet_of, planes):
    template = o.template("lan", o.network(o.macvlan(NET)), "cut")
    web = deployment("web", "lan", namespace="cut", replicas=4)
    database = workload("StatefulSet", "db", "lan", namespace="cut", place={"preferred-clusters": "b"})
    async with running(fleet_of, planes, failover=4) as sites, sites.link_of("b") as link:
        assert shares(await sites.ready(template, web)) == {"a": 2, "b": 2}
        assert shares(await sites.ready(database)) == {"b": 1}
        (member,), (victim, _) = await sites.pods("b", "db"), await sites.pods("b", "web")

        link.cut()
        await sites.ports["b"].delete(kinds.POD, victim)
        await sites.until_running("web", a=4, b=2)
        held = [
            claim["status"]["devices"][0]["data"]
            for plane in planes.values()
            for claim in plane.get("resourceclaims", "-A")
        ]
        assert len({lease["attachments"][0]["addresses"][0]["address"] for lease in held}) == len(held) >= 7
        assert "waits until b answers or is retired" in (await sites.when(database, lambda one: one.reason)).reason

        link.heal()
        await sites.until_running("web", a=4, b=0)
        assert shares(await sites.when(web, lambda report: report.state == "ready")) == {"a": 4}
        assert [pod.uid for pod in await sites.pods("b", "db")] == [member.uid]
        assert '"StatefulSet/cut/db"' not in sites.fleet.child("agent-a").log.read_text()
        await sites.delete(template, web, database)
        await sites.until_in(core("Namespace", "cut"))


@pytest.mark.parametrize("has_backup", [True, False], ids=["restored", "lost"])
async def test_a_hub_that_forgot_deletes_reverts_and_reruns_nothing(fleet_of, planes, has_backup):
    def web(**settings):
        return deployment("web", namespace="kept", pod={"imagePullSecrets": [{"name": "key"}]}, **settings)

    def key(text):
        return core("Secret", "key", "kept", stringData={"key": text})

    def everything():
        found = (one for plane in planes.values() for one in plane.get(EVERYTHING, "-n", "kept"))
        return {(one["metadata"]["uid"], one["metadata"].get("generation"), str(one.get("data"))) for one in found}

    gone, late = deployment("gone", namespace="kept"), workload("StatefulSet", "late", namespace="kept")
    job = workload("Job", "once", namespace="kept", place={"clusters": "a"}, ttlSecondsAfterFinished=0)
    async with running(fleet_of, planes) as sites:
        await sites.ready(key("old"), gone, job, web(replicas=2))
        backup = snapshot(sites.fleet)
        await sites.finish("a", "once")
        await sites.delete(gone)
        await sites.ready(key("new"), late, web(replicas=6, image="app:2"))
        await sites.until_running("web", a=3, b=3)
        await sites.when(late, lambda report: report.state == "ready")
        await sites.until_in(job)
        await sites.until_in(gone)
        await eventually(lambda: sum(len(plane.get("pods", "-n", "kept")) for plane in planes.values()) == 7)
        before = everything()

        sites.fleet.restart("agent-b")  # it forgets the Secret's data
        lose_store(sites.fleet, backup if has_backup else None)
        report = await sites.when(web(), lambda report: (report.state, report.ready) == ("ready", 6))
        await until_awaited(sites.fleet)
        await sites.when(late, lambda report: report.state == "ready")
        assert shares(report) == {"a": 3, "b": 3}
        again = await sites.apply(key("new"), late, web(replicas=6, image="app:2"))
        assert {receipt.result for receipt in again} == {"unchanged"}
        canary = deployment("canary", namespace="other", place={"placement": "each"})
        await sites.ready(canary)  # each cluster has had every order that was due before this one
        assert everything() == before
        assert {
            one.name: report.state for one, report in (await sites.reports()).items() if one.namespace == "kept"
        } == {
            "key": "ready",
            "web": "ready",
            "late": "ready",
            "once": "complete",
        }
        await sites.delete(key(""), late, web(), job, canary)
        await sites.until_in(core("Namespace", "kept"))
        await sites.until_in(canary)


@pytest.mark.parametrize("limit", [{"maxUnavailable": 1}, {"minAvailable": 3}], ids=["most", "least"])
async def test_a_disruption_budget_holds_for_the_fleet_and_lets_each_cluster_drain(fleet_of, planes, limit):
    namespace = next(iter(limit)).lower()
    web = deployment("web", namespace=namespace, replicas=4, pod={"terminationGracePeriodSeconds": 0})
    spec = {"selector": {"matchLabels": {"app": "web"}}, **limit}
    budget = o.make("policy/v1", "PodDisruptionBudget", "web", namespace=namespace, spec=spec)

    async def until_allowed(**counts):
        async def check():
            found = {cluster: await sites.live(cluster, budget) for cluster in counts}
            assert all(
                one and one.status.get("observedGeneration") == one.metadata.generation for one in found.values()
            )
            assert {cluster: one.status["disruptionsAllowed"] for cluster, one in found.items()} == counts
            return True

        await eventually(check)

    async with running(fleet_of, planes) as sites:
        assert shares(await sites.ready(budget, web)) == {"a": 2, "b": 2}
        await until_allowed(a=1, b=0)

        pod = next(pod for pod in await sites.pods("b", "web") if pod.namespace == namespace)
        everywhere = [node["metadata"]["name"] for node in planes["b"].get("nodes")]
        planes["b"].kubectl("cordon", *everywhere)
        try:
            await until_allowed(a=0, b=1)
            eviction = json.dumps(o.make("policy/v1", "Eviction", pod.name, namespace=namespace))
            path = f"/api/v1/namespaces/{namespace}/pods/{pod.name}/eviction"
            planes["b"].kubectl("create", "--raw", path, "-f-", text=eviction)
            await until_allowed(a=0, b=0)
        finally:
            planes["b"].kubectl("uncordon", *everywhere)
        await until_allowed(a=1, b=0)

        await sites.delete(web, budget)
        await sites.until_in(core("Namespace", namespace))
