"""Workloads on simulated clusters: rollouts, moves, failover, and what travels with them."""

import json

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds, names
from moorline_model.applications.objects import BUILT_IN_KINDS
from moorline_model.applications.records import Share, Version
from tests.support import multus
from tests.support import objects as o
from tests.support.applications import (
    REGION,
    Sites,
    core,
    deployment,
    hosts,
    reference,
    required,
    service,
    shares,
    spread,
    workload,
)
from tests.support.planning import codes
from tests.support.waiting import eventually

TWO = [hosts("a", 2), hosts("b", 2)]
THREE = [*TWO, hosts("c", 2)]
NEVER_READY = {"readinessGates": [{"conditionType": "example.com/never"}]}


def static(name, address):
    return o.template(name, o.network(o.macvlan() | {"ipam": {"type": "static", "addresses": [{"address": address}]}}))


async def template_in(sites, cluster, body):
    return (await sites.live(cluster, body)).spec["template"]["spec"]


async def test_a_rollout_stops_at_the_first_cluster_where_it_fails_and_a_fix_goes_through(fleet_of):
    def web(image, **pod):
        return deployment("web", replicas=12, image=image, pod=pod, progressDeadlineSeconds=1)

    async def images():
        return sorted([(await template_in(sites, name, web("")))["containers"][0]["image"] for name in "abc"])

    async with Sites.running(fleet_of, THREE) as sites:
        assert shares(await sites.ready(web("app:1"))) == {"a": 4, "b": 4, "c": 4}
        await sites.apply(web("app:broken", **NEVER_READY))
        report = await sites.when(web(""), lambda report: report.state == "failed")
        assert "timed out progressing" in report.reason and report.ready >= 9
        assert await images() == ["app:1", "app:1", "app:broken"]
        waited = await sites.fleet.command(
            "apply", "-f-", "--wait", 1, text=o.as_yaml(web("app:broken", **NEVER_READY))
        )
        assert waited.returncode == 1 and "timed out progressing" in waited.stdout + waited.stderr

        await sites.ready(web("app:2"))
        assert await images() == ["app:2"] * 3
        await sites.until_running("web", a=4, b=4, c=4)


async def test_replicas_wait_for_room_and_those_that_stay_unschedulable_move(fleet_of):
    big = deployment("big", replicas=5, pod={"requests": {"cpu": 7}})
    async with Sites.running(fleet_of, TWO, reschedule=1) as sites:
        await sites.apply(big)
        report = await sites.when(big, lambda report: report.ready == 4)
        assert (report.state, shares(report)) == ("pending", {"a": 2, "b": 2}) and "cpu" in report.reason.lower()
        assert [codes(pod) for pod in (await sites.fleet.pods()).values() if not pod.node] == [{"insufficient-cpu"}]

        for name in ("b3", "b4"):
            await sites.ports["b"].create(kinds.NODE, o.node(name))
        assert shares(await sites.when(big, lambda report: report.state == "ready")) == {"a": 2, "b": 3}
        victim, _ = await sites.pods("a", "big")
        await sites.ports["a"].update(kinds.NODE, ("", victim.spec.node_name), {"spec": {"unschedulable": True}})
        await sites.ports["a"].delete(kinds.POD, victim)
        await sites.until_running("big", a=1, b=4)


async def test_a_workload_that_is_deleted_while_clusters_are_asked_leaves_its_group_to_be_placed(fleet_of):
    first, second = (deployment(name, place={"placement": "together"}) for name in ("first", "second"))
    async with Sites.running(fleet_of, TWO) as sites:
        questions = await sites.fleet.bus.client.subscribe("moorline.cluster.a.room")
        await sites.fleet.bus.client.flush()
        sites.fleet.pause("agent-a")
        await sites.apply(first, second)
        await questions.next_msg(timeout=60)
        await sites.delete(first)
        sites.fleet.resume("agent-a")
        await sites.when(second, lambda report: report.state == "ready")
        assert not await sites.having(first)


async def test_only_an_operators_word_moves_what_must_not_run_twice(fleet_of):
    prefers = {"preferred-clusters": "c"}
    held = [
        workload("StatefulSet", "set", place=prefers),
        workload("Job", "job", place=prefers),
        workload("CronJob", "cron", place=prefers, schedule="0 3 1 1 *"),
        deployment("recreated", place=prefers, strategy={"type": "Recreate"}),
        deployment("fixed", "fixed", place=prefers),
    ]
    whole = {"labels": {names.APPLICATION: "whole"}, "place": prefers}
    held += [deployment("front", **whole), workload("StatefulSet", "back", **whole)]
    free = deployment("free", place=prefers)
    async with Sites.running(fleet_of, THREE, failover=2) as sites, sites.link_of("c") as link:
        await sites.apply(static("fixed", "10.9.0.1/24"), service("front", labels=whole["labels"]), *held, free)
        for body in (*held, free):
            assert list(shares(await sites.when(body, lambda report: report.state == "ready"))) == ["c"]
        link.cut()
        await sites.when(free, lambda report: report.ready == 1 and len(report.clusters) == 2)
        reports = await sites.reports()
        assert [list(shares(reports[reference(body)])) for body in held] == [["c"]] * len(held)

        link.heal()
        await sites.until_state("c", "ready")
        drained = await sites.fleet.command("drain", "c", "--wait", 60)
        assert drained.returncode == 0, drained
        homes = {body["metadata"]["name"]: await sites.having(body) for body in (*held, free)}
        assert all(home in (["a"], ["b"]) for home in homes.values()) and homes["front"] == homes["back"], homes
        await sites.until_in(service("front"), *homes["front"])
        stopped = max(
            line for line in sites.fleet.child("agent-c").logged().splitlines() if "StatefulSet/default/set" in line
        )
        started = min(
            line
            for line in sites.fleet.child(f"agent-{homes['set'][0]}").logged().splitlines()
            if "/default/set" in line
        )
        assert json.loads(stopped)["event"] == "removed" and stopped < started


async def test_nothing_moves_while_most_clusters_are_unreachable(fleet_of):
    web = deployment("web", replicas=3)
    async with Sites.running(fleet_of, THREE, failover=1) as sites:
        await sites.ready(web)
        for name in "bc":
            sites.fleet.pause(f"agent-{name}")
        for name in "bc":
            await sites.until_state(name, "silent")
        await sites.ready(deployment("clock", minReadySeconds=3))  # the failover time has passed
        assert shares((await sites.reports())[reference(web)]) == {"a": 1, "b": 1, "c": 1}
        sites.fleet.resume("agent-b")
        await sites.when(web, lambda report: report.ready == 3)


async def test_supporting_objects_go_only_where_they_are_needed_and_volume_claims_stay(fleet_of):
    def web(cluster, *secrets):
        pod = {"imagePullSecrets": [{"name": name} for name in secrets]}
        return deployment("web", namespace="shop", place={"clusters": cluster}, pod=pod)

    used, unused = (core("Secret", name, "shop", stringData={"key": "x"}) for name in ("used", "unused"))
    claim = core("PersistentVolumeClaim", "data", "shop", spec=o.volume_claim_spec("disk"))
    store = deployment("store", namespace="shop", place={"clusters": "c"}, pod={"volumes": o.mounts("data")})
    disks = o.storage_class("disk", "disk.example.com")
    async with Sites.running(fleet_of, THREE, disks) as sites:
        await sites.ready(used, unused, claim, store, web("a", "used"))
        await sites.when(store, lambda report: report.state == "ready")
        assert [await sites.having(body) for body in (used, unused, claim)] == [["a"], [], ["c"]]
        await sites.ready(web("b", "used"))
        await sites.until_in(used, "b")
        await sites.until_in(core("Namespace", "shop"), "b", "c")
        await sites.ready(web("b"))
        await sites.until_in(used)

        await sites.delete(used, unused, claim, store, web("b"))
        await sites.until_in(core("Namespace", "shop"), "c")

        async def is_forgotten():
            return not await sites.reports()

        await eventually(is_forgotten)
        assert await sites.having(claim) == ["c"]


async def test_apply_refuses_unknown_kinds_previews_and_prunes(fleet_of):
    mine = {"part-of": "shop"}
    web, settings = deployment("web", labels=mine, replicas=4), core("ConfigMap", "settings", labels=mine)
    widget = o.make("example.com/v1", "Widget", "widget")
    hook = o.pod("smoke-test", annotations={"helm.sh/hook": "test"})
    async with Sites.running(fleet_of, TWO) as sites:

        def apply(objects, *flags):
            return sites.fleet.command("apply", "-f-", *flags, text=o.as_yaml(objects))

        refused = await apply([web, widget])
        assert refused.returncode == 2 and "Widget.example.com" in refused.stderr
        previewed = await apply([web], "--dry-run", "-o", "json")
        assert [one["after"] for one in json.loads(previewed.stdout)["placements"]] == [{"a": 2, "b": 2}]
        assert not await sites.reports()

        applied = await apply([web, settings, deployment("other"), widget, hook], "--skip-unknown", "--wait", 60)
        assert applied.returncode == 0 and "skipping 1 Widget" in applied.stderr, applied
        assert not [name for name in await sites.fleet.pods() if "smoke" in name]
        listed = await sites.fleet.command("get", "deployments")
        assert "a=2/2 b=2/2" in listed.stdout, listed
        read_back = await sites.fleet.command("get", "deployment", "web", "-o", "yaml")
        assert (await sites.fleet.command("apply", "-f-", text=read_back.stdout)).stdout == "deployment/web unchanged\n"

        changed = await apply([deployment("web", labels=mine, replicas=2)], "--dry-run")
        assert "spec.replicas" in changed.stdout + changed.stderr and "a=1 b=1" in changed.stdout, changed
        pruned = await apply([web], "--prune", "-l", "part-of=shop")
        assert "configmap/settings deleted" in pruned.stdout, pruned
        await sites.until_in(settings)
        assert await sites.having(deployment("other"))


async def test_the_templates_that_were_made_from_a_definition_are_deleted_with_it(fleet_of):
    def gateway(mac):
        return multus.workload("Deployment", "gw", [{"name": "lan", "namespace": "default", "mac": mac}], {}, "edge")

    lan, other = (multus.definition(name, {"cniVersion": "1.0.0"} | o.macvlan()) for name in ("lan", "other"))
    async with Sites.running(fleet_of, TWO) as sites:
        for mac in ("02:00:00:00:00:01", "02:00:00:00:00:02"):
            applied = await sites.fleet.command("apply", "-f-", text=o.as_yaml(lan, other, gateway(mac)))
            assert applied.returncode == 0, applied
        templates = [one for one in await sites.reports() if one.kind == kinds.TEMPLATE.name]
        assert sorted(one.namespace for one in templates) == ["default", "default", "edge", "edge"]

        await sites.delete(gateway(""), lan | {"metadata": {"namespace": "default", "name": "lan"}})

        async def only_the_other_is_left():
            assert sorted(one.path for one in await sites.reports()) == [
                "NetworkAttachmentDefinition/default/other",
                "ResourceClaimTemplate/default/other",
            ]
            return True

        await eventually(only_the_other_is_left)


async def test_an_agent_refuses_an_older_order_and_puts_objects_back_without_a_hub(fleet_of):
    web = deployment("web", image="app:2", place={"clusters": "a"})
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(web)
        sites.fleet.kill("scheduler-1")
        await sites.fleet.restart_agent("a")
        old = m.Order(reference(web), Share(1, 5, 5, serial=2), Version(deployment("web", image="app:1"), 1))
        ((_, state),) = (await sites.fleet.bus.call(subjects.DELIVER, m.Deliver((old,)), "a")).states
        assert state.serial > old.share.serial
        first = await sites.live("a", web)
        await sites.ports["a"].delete(BUILT_IN_KINDS["Deployment"], first)

        async def made_again():
            return (found := await sites.live("a", web)) and found.uid != first.uid

        await eventually(made_again)
        assert (await template_in(sites, "a", web))["containers"][0]["image"] == "app:2"
        await sites.until_running("web", a=1)


async def test_required_rules_of_bare_pods_hold_across_the_fleet(fleet_of):
    def ruled(count, app, rule):
        return o.pods(count, prefix=app, labels={"app": app}, **rule)

    async with Sites.running(fleet_of, THREE, schedulers=2) as sites:
        await sites.apply(
            ruled(6, "near", required("podAffinity", REGION, "near")),
            ruled(4, "apart", required("podAntiAffinity", names.CLUSTER_LABEL, "apart")),
            ruled(6, "even", spread(names.CLUSTER_LABEL, "even")),
        )
        pods = await sites.fleet.when(lambda pods: sum(bool(pod.node) for pod in pods.values()) == 15)
        homes = {
            app: sorted(pod.cluster for name, pod in pods.items() if name.startswith(app) and pod.node)
            for app in ("near", "apart", "even")
        }
        assert (len(set(homes["near"])), homes["apart"], homes["even"]) == (1, list("abc"), list("aabbcc"))


async def test_a_cordoned_cluster_keeps_what_it_has_and_gets_nothing_new(fleet_of):
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(deployment("web", replicas=2))
        assert (await sites.fleet.command("cordon", "a")).stdout == "cluster/a cordoned\n"
        assert shares(await sites.ready(deployment("web", replicas=6))) == {"a": 1, "b": 5}
        await sites.apply(o.pod("pinned", annotations={names.CLUSTERS: "a"}))
        await sites.fleet.when(lambda pods: "cluster-cordoned" in codes(pods["pinned"]))
        await sites.fleet.command("uncordon", "a")
        await sites.fleet.when(lambda pods: pods["pinned"].cluster == "a")


async def test_a_workload_is_not_ready_while_it_is_elsewhere_than_it_should_be(fleet_of):
    web = deployment("web", replicas=4)
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(web)
        previewed = await sites.fleet.command("apply", "-f-", "--dry-run", "-ojson", text=o.as_yaml(service("web")))
        assert [list(one["after"].values()) for one in json.loads(previewed.stdout)["placements"]] == [[4]]
        assert len((await sites.ready(service("web"), web)).clusters) == 1

        await sites.apply(deployment("web", replicas=4, place={"clusters": "typo"}))
        report = await sites.when(web, lambda report: report.reason)
        assert (report.state, report.ready) == ("pending", 4)

        receipts = await sites.fleet.apply(core("Secret", "bad", data={"key": "not base64!"}), deployment("next"))
        assert [one.result for one in receipts] == ["refused"] * 2 and "Secret bad" in receipts[1].message
        huge = core("Namespace", "big")
        huge["metadata"]["annotations"] = {"note": "x" * 270_000}
        receipts = await sites.fleet.apply(huge, deployment("inside", namespace="big"))
        assert [one.result for one in receipts] == ["refused"] * 2 and "Namespace big" in receipts[1].message


async def test_a_silent_clusters_stateful_set_moves_only_when_the_cluster_is_retired(fleet_of):
    database, job = (workload(kind, "one", place={"preferred-clusters": "a"}) for kind in ("StatefulSet", "Job"))
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(job, database)
        await sites.when(job, lambda report: report.ready)
        sites.fleet.pause("agent-a")
        await sites.until_state("a", "silent")
        assert (await sites.fleet.command("drain", "a", "--wait", 1)).returncode == 1
        assert shares((await sites.reports())[reference(database)]) == {"a": 1}

        retired = (await sites.fleet.command("retire", "a", "--force")).stdout
        assert "another cluster: StatefulSet/default/one" in retired and "failed: Job/default/one" in retired
        await sites.until_running("one", b=1)
        assert (await sites.when(job, lambda report: report.state == "failed")).ready == 0
        sites.fleet.resume("agent-a")
        await sites.until_in(database, "b")


async def test_a_confined_submitter_keeps_to_its_namespaces_and_clusters(fleet_of):
    async def results(call, request):
        receipts = (await sites.fleet.bus.call(subjects.confined(call), request, "shop", "b")).receipts
        return [receipt.message if receipt.result == "refused" else receipt.result for receipt in receipts]

    strict = {"pod-security.kubernetes.io/enforce": "restricted"}
    web, theirs = deployment("web", namespace="shop", replicas=4), deployment("theirs")
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(core("Namespace", "shop", labels=strict), theirs)
        attempts = [
            (web, "created"),
            (o.pod("bare", namespace="shop"), "created"),
            (core("Namespace", "shop", labels={"team": "x"}), "configured"),
            (core("Namespace", "shop", labels=dict.fromkeys(strict, "privileged")), "cannot set the label pod-sec"),
            (core("Namespace", "shop", labels={"moorline.dev/managed": "true"}), "cannot set the label moorline.dev"),
            (theirs, "confined to the namespaces shop"),
            (deployment("pinned", namespace="shop", place={"clusters": "a"}), "names cluster a"),
            (o.device_class(), "in no namespace"),
        ]
        for body, expected in attempts:
            assert expected in (await results(subjects.SUBMIT, m.Submit((body,))))[0], body
        assert shares(await sites.when(web, lambda report: report.state == "ready")) == {"b": 4}
        await sites.fleet.when(lambda pods: pods["bare"].cluster == "b")
        assert strict.items() <= (await sites.live("b", core("Namespace", "shop"))).metadata.labels.items()
        assert "confined to" in (await results(subjects.DELETE, m.Delete((reference(theirs),))))[0]
        seen = await sites.fleet.bus.call(subjects.confined(subjects.LIST_OBJECTS), m.ListObjects(), "shop", "b")
        assert [entry.report.name for entry in seen.objects] == ["web", "shop"]


async def test_a_copy_for_each_cluster_does_not_copy_a_fixed_address(fleet_of):
    def changed(*templates):
        return deployment("changed", *templates, place={"placement": "each"})

    daemon = workload("DaemonSet", "daemon", "fixed")
    async with Sites.running(fleet_of, hosts("a", 1), hosts("b", 1)) as sites:
        await sites.apply(static("fixed", "10.9.0.1/24"), daemon)
        report = await sites.when(daemon, lambda report: report.ready)
        assert (report.state, shares(report)) == ("pending", {"a": 1}) and "10.9.0.1" in report.reason
        await sites.apply(o.pod("rival", "fixed", annotations={names.CLUSTERS: "b"}))
        await sites.fleet.when(lambda pods: "address-taken" in codes(pods["rival"]))

        await sites.ready(changed())
        await sites.apply(static("other", "10.9.0.2/24"), changed("other"))
        report = await sites.when(changed(), lambda report: report.reason)
        assert report.state == "pending" and "10.9.0.2" in report.reason
        assert not [name for name in "ab" if "resourceClaims" in await template_in(sites, name, changed())]


async def test_two_workloads_with_one_fixed_address_never_run_in_two_clusters(fleet_of):
    first, second = (deployment(f"in-{name}", "fixed", place={"clusters": name}) for name in "ab")
    async with Sites.running(fleet_of, TWO) as sites:
        await sites.ready(static("fixed", "10.9.0.1/24"), first)
        await sites.apply(second)
        assert "10.9.0.1" in (await sites.when(second, lambda report: report.reason)).reason
        assert not await sites.having(second)
        await sites.delete(first)
        await sites.until_running("in-b", b=1)
        assert not await sites.pods("a", "in-a")
