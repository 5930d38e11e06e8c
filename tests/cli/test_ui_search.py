"""Finding one thing on the page among 60 full Subnets and 300 pending pods, in a simulated and a real cluster.

The browser reaches the page through a proxy with a path prefix. The tests share the fleet, and run in order.
"""

import asyncio
import contextlib
import json
from urllib.parse import quote

import aiohttp
import pytest
import pytest_asyncio
from aiohttp import web
from yarl import URL

from moorline_common import messages as m
from moorline_common import subjects
from moorline_model import kinds, names
from tests.deploy.closed_bus import overhearing
from tests.support import applications
from tests.support import objects as o
from tests.support.browser import Browser
from tests.support.fleet import Fleet
from tests.support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("ui-search"), pytest.mark.asyncio(loop_scope="module")]
SUBNETS, AT_HUB = 60, 58
"""The last two Subnets are used by pods that are made in the real cluster."""
PREFIX = "/tools/moorline"
LONG = ".".join(["a" * 62] * 3)
LONG_NAMESPACE, LONG_NODE = "n" * 63, "w" * 63
MARKUP = '"><img src=x onerror="window.broken=1"><script>window.broken=1</script>'
OWN = {"schedulerName": names.SCHEDULER}


def cidr(number):
    return f"10.{number}.0.0/30"


def template(number, *more_ranges):
    return o.template(f"net-{number}", o.network(o.vlan(100 + number, cidr(number), *more_ranges)))


async def fill(fleet, plane):
    """Gives out the two addresses of each Subnet, and then adds five pods that wait for each."""
    in_west = {"annotations": {names.CLUSTERS: "west"}}
    at_hub = range(AT_HUB)
    await fleet.apply([[template(n), o.pods(2, f"net-{n}", prefix=f"has-{n}-", **in_west)] for n in at_hub])
    await eventually(lambda: plane.answers("get", "resourceslice", "moorline-subnet-net-59"))
    plane.apply(template(58), template(59, "fd00:59::/64"))
    plane.apply(o.workload("Deployment", "router", "net-58", replicas=2), *o.pods(2, "net-59", prefix="own-", **OWN))

    async def all_are_full():
        return sum(not subnet.free for subnet in await fleet.hub.subnets()) == SUBNETS

    await eventually(all_are_full)
    await fleet.apply([o.pods(5, f"net-{n}", prefix=f"waits-{n}-", **in_west) for n in at_hub])
    plane.apply(o.workload("Deployment", "router", "net-58", replicas=7), *o.pods(5, "net-59", prefix="late-", **OWN))


@pytest.fixture(scope="module")
def plane(shared_planes):
    with shared_planes.lend() as lent:
        yield lent


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def fleet(plane, tmp_path_factory):
    plane.apply(*(o.node(f"site-{n}") for n in range(3)))
    hosts = [o.host(name, "west") for name in ("west-0", "west-1", LONG_NODE)]
    subnets = [o.subnet(f"net-{n}", cidr(n), clusters=["west" if n < AT_HUB else "site"]) for n in range(SUBNETS)]
    objects = *hosts, *subnets, o.subnet("v6", "fd00:59::/64")
    async with Fleet.running(tmp_path_factory.mktemp("ui"), *objects) as running:
        running.stack.start_real("site", plane.kubeconfig, simulate_nodes=True)
        running.stack.start("ui", "ui")
        await running.stack.ready()
        await fill(running, plane)
        yield running


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def url(fleet):
    """Of a proxy that has the page under a prefix, and nothing elsewhere."""

    async def forward(request):
        target = URL(f"http://{fleet.stack.address('ui')}{request.raw_path.removeprefix(PREFIX)}", encoded=True)
        async with session.get(target) as reply:
            headers = {name: reply.headers[name] for name in ("Content-Type", "Content-Security-Policy")}
            return web.Response(status=reply.status, body=await reply.read(), headers=headers)

    proxy = web.Application()
    proxy.router.add_get(PREFIX + "/{rest:(?s:.*)}", forward)
    runner = web.AppRunner(proxy)
    async with aiohttp.ClientSession() as session, contextlib.AsyncExitStack() as undo:
        await runner.setup()
        undo.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}{PREFIX}/"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(url, tmp_path_factory):
    async with Browser.running(tmp_path_factory.mktemp("browser") / "profile") as browser:
        await browser.look(1280)
        await browser.open(url)
        await browser.shows("#figures", "Pods pending 300", "Addresses in use 122")
        yield browser


async def search(page, text):
    await page.submit("#search input", text)


async def fetch(url):
    async with aiohttp.ClientSession() as session, session.get(URL(url, encoded=True)) as reply:
        return reply.status, await reply.text()


async def agrees_with_explain(fleet, page, *arguments):
    """Waits until the page has each line of `moorline explain` before its table, and returns these lines."""

    async def check():
        printed = (await fleet.command("explain", *arguments)).stdout.partition("\nPOD ")[0]
        lines = [" ".join(line.split()) for line in printed.splitlines() if line.strip()]
        assert await page.texts("#explanation :is(.headline, h3, li)") == lines
        return lines

    return "\n".join(await eventually(check))


async def every_page(page, selector):
    """Returns the texts of `selector` on this page of a list and on all that follow."""
    texts = await page.texts(selector)
    while await page.texts("a[rel=next]"):
        await page.follow(".pager", "Next page")
        texts += await page.texts(selector)
    return texts


async def test_a_submitted_pod_s_reason_is_found_as_explain_gives_it(fleet, page):
    assert "waits-47-3" not in await page.text("main")
    await search(page, "S-47-3")
    await page.follow("#pods", "default/waits-47-3")
    words = await agrees_with_explain(fleet, page, "waits-47-3")
    assert f"subnet {cidr(47)} is exhausted" in words and "pod default/has-47-0 on west/" in words
    await page.follow("#explanation", "all leases of Subnet net-47")
    await page.shows("main", "Subnet net-47", "2 of 2 used", "default/has-47-0 live west", "default/has-47-1 live west")


async def test_the_reason_of_a_pod_that_was_made_in_a_real_cluster_is_found(fleet, page):
    await search(page, "default/late-3")
    await page.follow("#pods", "default/late-3")
    assert f"subnet {cidr(59)} is exhausted" in await agrees_with_explain(fleet, page, "late-3")
    await page.shows("#facts", "Cluster site", "made in its cluster")


async def test_a_deployment_that_was_made_in_a_real_cluster_has_a_page(fleet, page, url):
    await page.open(url)
    await page.follow("#workloads", "default/router")
    await page.shows("#rollout", "site progressing 2 of 7 7 of 7", "5 of its pods have no node")
    assert sorted(await page.texts("#pods .state")) == ["pending"] * 5 + ["placed"] * 2
    await page.follow("#pods tbody:has(.pending)", "default/router-")
    name = (await page.text("h1")).removeprefix("Pod ")
    assert f"subnet {cidr(58)} is exhausted" in await agrees_with_explain(fleet, page, name)
    await page.shows("#facts", "Workload Deployment router")


@pytest.mark.parametrize(
    ("text", "who", "prefix", "cluster"),
    [
        ("10.33.0.2", ["10.33.0.2"], "has-33-", "west"),
        ("10.58.0.1/30", ["10.58.0.1"], "router-", "site"),
        ("FD00:59:0::/64", ["fd00:59::/64"], "own-", "site"),
        ("141", ["--vlan", "141"], "has-41-", "west"),
        ("VLAN 159", ["--vlan", "159"], "own-", "site"),
    ],
)
async def test_the_holder_of_an_address_or_a_vlan_is_found(fleet, page, text, who, prefix, cluster):
    holders = (await fleet.printed("who", *who))["holders"]
    assert holders and all(one["pod"].startswith(prefix) and one["cluster"] == cluster for one in holders)
    await search(page, text)
    expected = sorted(f"default/{one['pod']}" for one in holders)
    assert sorted(await page.texts("#holders td:first-child")) == expected

    first = holders[0]
    await page.follow("#holders", first["pod"])
    await page.shows("#explanation", f"is placed on {cluster}/{first['node']}")
    await page.shows("#interfaces", f"net1 eth0 {first['vlan']} {' '.join(first['addresses'])}")
    await page.follow("#interfaces", first["addresses"][-1])
    await page.shows("#holders", f"default/{first['pod']} live {cluster} {first['node']} net1@eth0")


async def test_who_had_an_address_is_found_after_it_has_passed_on(fleet, plane, page):
    (before,) = (await fleet.printed("who", "10.59.0.1"))["holders"]
    plane.kubectl("delete", "pod", before["pod"], "--wait=false")
    await search(page, "10.59.0.1")
    await page.shows("#holders", "default/late-", "within the CIDR of Subnet net-59")
    await page.shows("#history tbody", "default/late-", " now site ")
    ended = await page.shows("#history tbody + tbody", f"default/{before['pod']} 20")
    assert " now " not in ended
    plane.apply(o.pod("later", "net-59", **OWN))


async def test_every_shortened_list_opens_in_full(page, url):
    await page.open(url)
    await page.shows("#figures", "Pods pending 300")
    await page.follow("#subnets .rest", "Show all")
    assert len(set(await every_page(page, "#list h3 a"))) == SUBNETS + 1

    await page.open(url)
    await page.follow("#figures", "Pods pending")
    pending = await every_page(page, "#list tr:not(.more) > td:first-child")
    assert len(pending) == len(set(pending)) == 300
    await page.submit("#filter [name=q]", "-47-")
    assert await page.texts("#list tr:not(.more) > td:first-child") == [f"default/waits-47-{n}" for n in range(5)]

    await page.open(url)
    await page.follow("#pending .rest", "Show all")
    assert sum(int(text.split()[0]) for text in await every_page(page, "#list h3 span:first-child > a")) == 300
    await page.follow("#list", "and 2 more")
    assert len(await page.texts("#list .state.pending")) == 5

    await page.open(url)
    await page.follow("#vlans", "+")
    node = (await page.text("h1")).removeprefix("Node ")
    ids = await every_page(page, "#leases .vlan")
    await page.open(url + "nodes?q=" + node)
    assert len(set(ids)) == 12 + int(await page.text(".ids .quiet"))

    for part, selector in (("#holders", "#list td:first-child"), ("#history", "#list tr:not(.more) > td:first-child")):
        await search(page, "10.0.0.0-10.57.0.3")
        await page.follow(f"{part} .rest", "Show all")
        holders = await every_page(page, selector)
        assert sorted(holders) == sorted(f"default/has-{n}-{one}" for n in range(AT_HUB) for one in range(2))


async def test_namesakes_in_two_clusters_each_have_their_own_page(fleet, plane, page, url):
    plane.apply(o.pod("twin", **OWN))
    large = o.pod("twin", namespace="default", requests={"cpu": "100"}, **OWN)
    await fleet.cluster("west").create(kinds.POD, large)
    await page.open(url + "pods/default/twin")
    await page.shows("#namesakes", "default/twin placed site", "default/twin pending west")
    await page.follow("#namesakes tbody:has(.pending)", "default/twin")
    assert "too little" in await agrees_with_explain(fleet, page, "twin", "--cluster", "west")
    await page.follow("#facts", "in site")
    assert "is placed on site/" in await agrees_with_explain(fleet, page, "twin", "--cluster", "site")


async def test_other_controllers_in_a_real_cluster_are_workloads_too(plane, page):
    kept = o.workload("StatefulSet", "kind-set", replicas=2), o.workload("Deployment", "kind-idle", replicas=0)
    plane.apply(*kept, o.workload("Job", "kind-job"))
    await search(page, "kind-")
    await page.shows(
        "#workloads", "kind-set StatefulSet ready 2 of 2", "kind-idle Deployment ready 0 of 0", "kind-job Job"
    )
    await page.follow("#workloads", "kind-set")
    await page.shows("main", "site ready 2 of 2 2 of 2", "default/kind-set-1 placed site")
    canary = {"updateStrategy": {"rollingUpdate": {"partition": 1}}, "template": {"metadata": {"labels": {"v": "2"}}}}
    plane.kubectl("patch", "statefulset", "kind-set", "-p", json.dumps({"spec": canary}))
    await page.shows("main", "site ready 2 of 2 1 of 2")


async def test_a_finalizer_that_holds_up_a_deletion_is_named(plane, page, url):
    pod = o.pod("held", terminationGracePeriodSeconds=0, **OWN)
    pod["metadata"]["finalizers"] = ["example.com/backup"]
    plane.apply(pod)
    plane.kubectl("delete", "pod", "held", "--force", "--wait=false")
    await page.open(url + "pods/default/held")
    await page.shows("#facts", "deleting", "waiting for the removal of its finalizers: example.com/backup")
    plane.kubectl("patch", "pod", "held", "--type=merge", "-p", '{"metadata":{"finalizers":null}}')


async def test_a_rollout_is_followed_by_cluster(fleet, page, url):
    def version(**pod):
        return applications.deployment("web", replicas=2, place={"placement": "each"}, pod=pod)

    await page.open(url + "workloads/Deployment/default/web")
    await page.shows("#error", "There is no Deployment default/web.")
    await fleet.apply(version())
    await page.shows("#rollout", "site ready 2 of 2 2 of 2", "west ready 2 of 2 2 of 2")
    await fleet.apply(version(requests={"cpu": "100"}))
    await page.shows("#rollout", "progressing 2 of 2 1 of 2")
    await page.shows("#pods", "too little")


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("pods/default/nobody", 404, "There is no pod default/nobody."),
        ("pods/default/late-3?cluster=west", 404, "There is no pod default/late-3 in cluster west."),
        (
            "workloads/Job/default/router",
            404,
            "There is no Job default/router that was applied to the hub or has a pod.",
        ),
        ("subnets/net-60", 404, "There is no Subnet net-60."),
        ("clusters/north", 404, "There is no cluster north."),
        ("clusters/west/nodes/site-0", 404, "There is no node site-0 in cluster west."),
        ("no/such/page", 404, "There is no page /no/such/page."),
        ("search?q=nobody", 200, "has such a name."),
        ("search?q=10.99.0.1", 200, "No pod holds it."),
        ("search?q=%ff%00", 200, "has such a name."),
        ("leases?vlan=5000", 400, "5000 is not a VLAN id"),
        ("history?address=nowhere", 400, "nowhere is not an address"),
        ("history?vlan=100&after=nan&after=x", 400, "This is not a page of the history."),
        ("pods?state=odd", 400, "state can be pending or stuck"),
        ("pods?after=z", 200, "The list ends before this page."),
    ],
)
async def test_what_is_not_there_is_said(url, path, status, words):
    found, html = await fetch(url + path)
    assert found == status and words in html


async def test_what_a_viewer_writes_stays_text_and_reaches_no_subject(fleet, page, url):
    async with overhearing(fleet.bus, "moorline.cluster.>") as heard:
        for text in (MARKUP, "*", "west.>", "a b\r\nPUB x 0"):
            escaped = quote(text, safe="")
            for path in (
                "search?q={}",
                "pods/default/{}",
                "clusters/{}",
                "clusters/west/nodes/{}",
                "pods?node={}&q={}",
            ):
                await page.open(url + path.replace("{}", escaped))
                assert " ".join(text.split()) in await page.text("main")
                assert await page.value("[window.broken, document.querySelector('main img')]") == [None, None]
        await fleet.bus.client.flush()
    assert {subject.split(".")[2] for subject in heard} == {"site", "west"}


async def test_viewers_of_one_page_share_its_requests(fleet, url):
    async with overhearing(fleet.bus, subjects.EXPLAIN.subject()) as heard:
        answers = await asyncio.gather(*(fetch(url + "pods/default/waits-5-0") for _ in range(40)))
        await fleet.bus.client.flush()
    assert all(status == 200 and "is exhausted" in html for status, html in answers) and 1 <= len(heard) <= 3


async def test_a_reply_has_only_the_window_that_was_asked_for(fleet):
    listing = await fleet.bus.call(subjects.FIND_HUB_PODS, m.FindPods(m.Window(limit=7), text="waits-"))
    assert (len(listing.rows), listing.total) == (7, 5 * AT_HUB)


async def add_long_names(fleet):
    """Returns the paths of a page of each kind."""
    labels = {f"{'k' * 200}/{n}": "v" * 63 for n in range(6)}
    ranges = "fd00:1111:2222:3333:4444:5555:6666:0/112"
    claim = o.template("long", o.network(o.vlan(4000, ranges)), namespace=LONG_NAMESPACE)
    settings = {"namespace": LONG_NAMESPACE, "labels": labels, **o.on(LONG_NODE)}
    deployment = applications.deployment("d" * 50, namespace=LONG_NAMESPACE, replicas=1, place={"clusters": "west"})
    await fleet.apply(o.subnet(LONG, ranges), claim, o.pod(LONG, "long", **settings), deployment)
    await fleet.apply(o.pod(f"0{LONG}", claims=["c" * 250], **settings))
    await fleet.when(lambda pods: pods[LONG].phase == "Running")
    return [
        *("", "pods?q=aaa", "reasons", "workloads", "subnets", "nodes", "clusters", "search?q=aaa", "search?q=4000"),
        *(f"pods/{LONG_NAMESPACE}/{name}" for name in (LONG, f"0{LONG}", f"1{LONG}")),
        *(f"workloads/Deployment/{LONG_NAMESPACE}/{'d' * 50}", f"subnets/{LONG}"),
        *("clusters/west", f"clusters/west/nodes/{LONG_NODE}"),
    ]


async def test_long_names_break_no_layout(fleet, page, url):
    too_wide = """[...document.querySelectorAll('html, section, header, #figures > div')]
        .filter(part => part.scrollWidth > part.clientWidth).map(part => part.id || part.tagName)"""
    paths = await add_long_names(fleet)
    await page.open(url + f"subnets/{LONG}")
    await page.shows("#leases", LONG)
    for path in paths:
        await page.open(url + path)
        for width in (340, 920, 1120):
            await page.look(width)
            assert await page.value(too_wide) == [], (path, width)

    await page.open(url + f"pods/{LONG_NAMESPACE}/{LONG}")
    assert await page.texts("#facts [data-key=Labels] .tag") == [f"{'k' * 200}/{n}={'v' * 63}" for n in range(6)]


async def test_it_works_without_javascript_and_asks_for_nothing_outside_its_prefix(page, url):
    await page.send("Emulation.setScriptExecutionDisabled", value=True)
    await page.open(url + "clusters/site/nodes/site-0")
    await page.shows("noscript", "Reload it")
    await search(page, "waits-12-4")
    await page.follow("#pods", "default/waits-12-4")
    await page.shows("#explanation", f"subnet {cidr(12)} is exhausted")
    fetched = [event["request"]["url"] for event in page.heard("Network.requestWillBeSent")]
    assert [one for one in fetched if not one.startswith((url, "data:"))] == []
    assert not page.heard("Runtime.exceptionThrown")
