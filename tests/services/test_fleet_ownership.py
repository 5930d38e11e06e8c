"""Nothing goes to two clusters, with two schedulers deciding at once."""

import pytest

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import names
from tests.services.test_fleet import NET, placed
from tests.services.test_recovery import TWO_CLUSTERS, only_in
from tests.support import objects as o
from tests.support.planning import addresses, codes, read
from tests.support.waiting import eventually
from tests.unit.manifests.test_multus import pool
from tests.unit.scheduling.test_ownership import MAC, ROUTES, static


@pytest.mark.parametrize(
    ("subnets", "config", "code"),
    [
        ([], lambda n: static(f"10.1.0.{n}/24"), "address-taken"),
        ([o.subnet("net", NET, exclude=["10.1.0.0/28"])], lambda n: static(f"10.1.0.{n}/24"), "address-taken"),
        ([], lambda n: o.macvlan() | {"mac": f"{MAC[:-1]}{n}"}, "mac-taken"),
    ],
    ids=["no Subnet", "excluded", "MAC"],
)
async def test_two_clusters_take_turns_at_what_is_fixed(fleet_of, subnets, config, code):
    async with fleet_of(TWO_CLUSTERS, subnets, schedulers=2) as fleet:
        numbers = range(1, 7)
        templates = [o.template(f"t{n}", o.network(config(n))) for n in numbers]
        await fleet.apply(templates, [only_in(cluster, f"{cluster}{n}", f"t{n}") for n in numbers for cluster in "ab"])
        pods = await fleet.when(
            lambda pods: all(pod.node or code in codes(pod) for pod in pods.values()) and placed(pods)[5:]
        )
        assert sorted(pod.name[1] for pod in placed(pods)) == list("123456")
        await fleet.delete(*(pod.name for pod in placed(pods)))
        await fleet.when(lambda pods: len(placed(pods)) == len(pods) == 6)
        assert (await fleet.command("audit")).returncode == 0


async def test_the_pods_of_a_shared_claim_end_up_in_one_cluster(fleet_of):
    gpus = [o.devices(f"{cluster}1", *(o.device(f"gpu-{n}") for n in range(12))) for cluster in "ab"]
    for cluster, published in zip("ab", gpus, strict=True):
        published["metadata"]["labels"] = o.in_cluster(cluster)
    async with fleet_of(TWO_CLUSTERS, gpus, schedulers=2) as fleet:
        claims = [o.claim(f"c{n}", {"requests": [o.want()]}) for n in range(12)]
        await fleet.apply(o.device_class(), claims, [o.pods(4, claims=[f"c{n}"], prefix=f"c{n}-") for n in range(12)])
        pods = await fleet.when(lambda pods: len(placed(pods)) == 48)
        assert len({(pod.devices[0].claim, pod.cluster) for pod in pods.values()}) == 12


async def test_a_new_subnet_grants_nothing_until_each_cluster_has_said_what_it_holds(fleet_of):
    async with fleet_of(TWO_CLUSTERS) as fleet:
        await fleet.apply(o.template("fixed", o.network(static("10.1.0.1/24"))), only_in("b", "early", "fixed"))
        await fleet.running_pods(1)
        fleet.pause("agent-b")
        late = o.pods(2, "net", annotations={names.CLUSTERS: "a"})
        await fleet.apply(o.subnet("net", NET, rangeEnd="10.1.0.2"), o.template("net", o.network(o.macvlan(NET))), late)
        await fleet.when(lambda pods: "grant-pending" in codes(pods["p0"]))
        assert [each.waiting_for for each in await fleet.hub.subnets()] == [("b",)]
        fleet.resume("agent-b")
        pods = await fleet.when(lambda pods: "subnet-exhausted" in codes(pods["p1"]) and pods["p0"].node)
        assert addresses(pods["p0"]) == ["10.1.0.2/24"]


async def test_a_static_address_stays_taken_when_a_named_network_gets_a_subnet_for_it(fleet_of):
    async with fleet_of(TWO_CLUSTERS) as fleet:
        await fleet.apply(o.template("fixed", o.network(static("10.1.0.1/24"))), only_in("b", "early", "fixed"))
        await fleet.running_pods(1)
        await fleet.hub.delete([m.Reference("ResourceClaimTemplate", "default", "fixed")])
        lan = o.template("lan", o.network(o.macvlan(NET, network_name="lan")))
        await fleet.apply(o.subnet("lan", NET, network="lan"), lan, only_in("a", "late", "lan"))
        assert addresses((await fleet.running_pods(2))["late"]) != ["10.1.0.1/24"]


async def test_an_import_that_meets_a_lease_says_so_and_still_reserves_the_rest(fleet_of):
    async with fleet_of(o.host("n1"), o.subnet("net", NET)) as fleet:
        await fleet.apply(o.template("net", o.network(o.macvlan(NET))), o.pod("first", "net"))
        await fleet.running_pods(1)
        pools = pool("10.1.0.0-24", NET, 1, 2), pool("worker-1-10.1.0.0-28", "10.1.0.0/28", 3)
        whole, of_node = await fleet.hub.apply(read(*pools))
        assert whole.result == "refused" and "10.1.0.1 is leased to pod default/first" in whole.message
        assert of_node.result == "created"
        await fleet.apply(o.pod("second", "net"))
        assert addresses((await fleet.running_pods(2))["second"]) == ["10.1.0.4/24"]


async def test_a_router_that_only_a_submitted_template_names_is_kept_from_a_clusters_own_pods(plane, fleet_of):
    plane.apply(o.node("n1"), o.template("net", o.network(o.macvlan(NET))))
    async with fleet_of(o.subnet("net", NET), real={"site": plane.kubeconfig}) as fleet:
        announced = []
        async with fleet.bus.listening(subjects.ROUTERS, lambda routers: announced.extend(routers.mentions)):
            await fleet.apply(o.template("unused", o.network(o.macvlan(NET, routes=ROUTES))))
            await eventually(lambda: announced)
        plane.apply(o.pod("own", "net", schedulerName=names.SCHEDULER))
        await eventually(lambda: "nodeName" in plane.get("pods")[0]["spec"])
        assert "own" in (await fleet.command("who", "10.1.0.2")).stdout


@pytest.mark.parametrize("annotation", [names.NETWORK_STATUS, names.OLDER_NETWORK_STATUS])
async def test_the_status_that_a_submitted_pod_was_exported_with_takes_no_address(fleet_of, annotation):
    async with fleet_of(o.host("n1")) as fleet:
        status = '[{"name": "default/lan", "interface": "net1", "ips": ["10.1.0.1"]}]'
        await fleet.apply(o.pod("exported", annotations={annotation: status}))
        await fleet.running_pods(1)
        await fleet.apply(o.template("fixed", o.network(static("10.1.0.1/24"))), o.pod("asking", "fixed"))
        assert addresses((await fleet.running_pods(2))["asking"]) == ["10.1.0.1/24"]
