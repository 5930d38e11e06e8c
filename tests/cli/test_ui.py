"""`moorline ui` in a real browser. The tests share one fleet and one page that is never reloaded, and run in order."""

import asyncio
import json
import os
import re

import aiohttp
import pytest
import pytest_asyncio

from moorline_model import kinds, names
from tests.deploy.closed_bus import overhearing
from tests.support import applications
from tests.support import objects as o
from tests.support.browser import Browser
from tests.support.fleet import Fleet, moorline
from tests.support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("ui"), pytest.mark.asyncio(loop_scope="module")]
MARKUP = '"><img src=x onerror="window.broken=1"><script>window.broken=1</script>'
PAGES_WITHOUT_NATS = {
    **dict.fromkeys(("pods", "reasons", "nodes", "workloads", "groups", "leases", "history?vlan=300"), 200),
    **dict.fromkeys(("search?q=x", "search?q=300", "search?q=10.1.0.1", "subnets/tiny", "clusters/east"), 200),
    **dict.fromkeys(("pods/default/other", "workloads/Job/default/x", "subnets/x", "clusters/east/nodes/east-1"), 503),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def fleet(tmp_path_factory):
    sizes = {"min-size": "0", "max-size": "4"}
    notes = {f"cluster.x-k8s.io/cluster-api-autoscaler-node-group-{key}": size for key, size in sizes.items()}
    notes |= {"capacity.cluster-autoscaler.kubernetes.io/cpu": "16"}
    notes |= {"capacity.cluster-autoscaler.kubernetes.io/memory": "64Gi"}
    group = o.make(
        kinds.MACHINE.api_version, "MachineDeployment", "spare", o.in_cluster("west"), notes, spec={"replicas": 0}
    )
    hosts = o.host("east-1", "east"), o.host("west-1", "west")
    subnets = o.subnet("tiny", "10.1.0.0/30"), o.subnet("v6", "fd00::/64")
    async with Fleet.running(tmp_path_factory.mktemp("ui"), *hosts, *subnets, group) as running:
        running.stack.start("ui", "ui")
        await running.stack.ready()
        yield running


@pytest.fixture(scope="module")
def url(fleet):
    return f"http://{fleet.stack.address('ui')}/"


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def page(url, tmp_path_factory):
    async with Browser.running(tmp_path_factory.mktemp("browser") / "profile") as browser:
        await browser.look(1280)
        await browser.open(url)
        await browser.value("window.loadedOnce = true")
        yield browser


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def other_page(tmp_path_factory):
    """A second viewer, who goes from page to page."""
    async with Browser.running(tmp_path_factory.mktemp("browser") / "profile") as browser:
        await browser.look(1280)
        yield browser


async def test_viewers_share_one_snapshot(fleet, url):
    async with overhearing(fleet.bus, "moorline.hub.overview") as heard, aiohttp.ClientSession() as session:
        responses = await asyncio.gather(*(session.get(url) for _ in range(30)))
        assert all(["west" in await each.text() for each in responses])
        await fleet.bus.client.flush()
        assert 1 <= len(heard) <= 3


@pytest.mark.parametrize(
    ("method", "path", "host", "status"),
    [
        ("GET", "", "localhost:80", 200),
        ("HEAD", "", "[::1]:9465", 200),
        ("GET", "", "rebound.example", 421),
        ("GET", "metrics", "127.0.0.1.rebound.example:9465", 421),
        ("POST", "", "localhost", 405),
        ("GET", "page.html", "localhost", 404),
        ("GET", "no/such/page", "rebound.example", 421),
        ("POST", "search", "localhost", 405),
    ],
)
async def test_it_only_reads_and_only_under_its_own_names(url, method, path, host, status):
    async with aiohttp.ClientSession() as session, session.request(method, url + path, headers={"Host": host}) as reply:
        assert reply.status == status and "default-src 'none'" in reply.headers["Content-Security-Policy"]


async def test_the_doctor_passes_a_fleet_of_up(fleet, tmp_path):
    settings = {key: value for key, value in os.environ.items() if key != "KUBECONFIG"} | {"HOME": str(tmp_path)}
    result = await asyncio.to_thread(moorline, "doctor", "--nats", fleet.stack.url, "-o", "json", env=settings)
    report = json.loads(result.stdout)
    assert (result.returncode, report["healthy"]) == (0, True), report
    assert [each["status"] for each in report["cluster"]] == ["skipped"]
    assert {each["status"] for each in report["bus"]} == {"ok", "skipped"}


async def test_it_follows_the_fleet_without_a_reload(fleet, page):
    await page.shows("#clusters", "east ready 1 0", "west ready 1 0")
    await page.shows("#groups", "default/spare west ready 0 of 0 0 to 4", "memory 64Gi")
    await page.shows("#pending", "No pod waits")
    template = o.template("net", o.network(o.vlan(300, "10.1.0.0/30", "fd00::/64")))
    await fleet.apply(template, o.pods(3, "net", labels={"app": "upf"}))
    await page.shows("#vlans", "east east-1 eth0 300", "west west-1 eth0 300")
    await page.shows("#subnets", "full 2 of 2 used east 1/1 west 1/1", "2 of 1.8e19 used")
    await page.shows("#pending", "1 pod pending", "10.1.0.0/30", "app=upf")
    await page.shows("#phases", "create binding", " ms")
    widths = await page.value("[...document.querySelectorAll('rect.used')].map(e => e.getBoundingClientRect().width)")
    assert len(widths) == 4 and widths[0] == widths[1] > 100 and min(widths) >= 2
    assert await page.value("window.loadedOnce")


async def test_markup_is_shown_as_text_and_nothing_comes_from_outside(fleet, page, url):
    """A cluster's own pod, which the hub does not know. Its missing claim's name is quoted in the reason."""
    labels = {"note": MARKUP, "<b>": "x" * 500}
    pod = o.pod("marked", claims=[MARKUP], labels=labels, namespace="default", schedulerName=names.SCHEDULER)
    await fleet.cluster("east").create(kinds.POD, pod)
    await page.shows("#pending", "made in cluster east", f"note={MARKUP}", "<b>=xxx")
    await eventually(lambda: page.value(f"[...document.querySelectorAll('.reason')].some(e => {_has(MARKUP)})"))
    assert await page.value("[window.broken, document.querySelectorAll('main :is(img, script, b)').length]") == [
        None,
        0,
    ]
    assert not page.heard("Log.entryAdded") and not page.heard("Runtime.exceptionThrown")
    fetched = {each["request"]["url"] for each in page.heard("Network.requestWillBeSent")}
    assert fetched == {url + each for each in ("", "page.css", "page.js", "icon.svg")}


def _has(text):
    return f"e.textContent.includes({json.dumps(text)})"


async def test_it_fits_a_phone_and_has_a_dark_side(page):
    backgrounds = set()
    for width, scheme in ((380, "dark"), (1280, "light")):
        await page.look(width, scheme)
        assert await page.value("document.documentElement.scrollWidth") == width
        backgrounds.add(await page.value("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


async def test_an_update_keeps_focus_selection_typed_text_and_opened_parts(fleet, page):
    await page.value("document.querySelector('#groups summary').click()")
    await page.type("#search input", "half a na")
    template = o.template("apart", o.network(o.vlan(301)))
    await fleet.apply(template, o.pod("large-0", requests={"cpu": "100"}))
    await page.shows("#pending", "default/large-0")
    typed = "document.querySelector('#search input')"
    assert await page.value(f"[{typed}.value, {typed} == document.activeElement]") == ["half a na", True]

    # The reason's count changes, and it overtakes the others, so that it moves too.
    await page.value("""
        window.link = document.querySelector('#pending a[href$="large-0"]');
        link.focus();
        getSelection().selectAllChildren(link.closest('article').querySelector('.reason'));
    """)
    selected = await page.value("getSelection().toString()")
    assert "too little" in selected and "large-0" not in await page.text("#pending article")
    await fleet.apply([o.pod(f"large-{n}", requests={"cpu": "100"}) for n in (1, 2)])
    await fleet.apply(o.pod("other", "apart", **o.on("east-1")))
    await page.shows("#pending article", "3 pods", "default/large-2")
    await page.shows("#vlans", "300 301")
    assert await page.value("[document.activeElement == link, getSelection().toString()]") == [True, selected]
    await page.shows("#groups details[open]", "MachineDeployment")


async def test_an_address_counts_once_where_subnets_overlap(fleet, page):
    await fleet.apply(o.subnet("wide", "10.1.0.0/24"), o.subnet("twin", "10.1.0.0/30"))
    await page.shows("#subnets", "wide 10.1.0.0/24 2 of", "twin 10.1.0.0/30 full 2 of 2")
    assert sum(subnet.used for subnet in await fleet.hub.subnets()) == 8
    await page.shows("#figures", "Addresses in use 4 ")


async def test_a_dead_node_driver_and_stuck_deletions_show(fleet, page, other_page, url):
    settings = {"namespace": "default", "schedulerName": names.SCHEDULER, "terminationGracePeriodSeconds": 1}
    await fleet.cluster("east").create(kinds.CLAIM, o.claim("own", o.network(o.vlan(302)), namespace="default"))
    for pod in (o.pod("slow", **settings), o.pod("gone", claims=["own"], **settings)):
        await fleet.cluster("east").create(kinds.POD, pod)
    await page.shows("#vlans", "301 302")
    await other_page.open(url + "pods/default/gone")
    await other_page.shows("#facts", "phase Running")
    await other_page.open(url + "pods/default/slow")
    await other_page.shows("#facts", "phase Running")
    assert await page.text("#notices") == ""

    fleet.kill("node-driver-east")
    for name in ("slow", "gone"):
        pod = await fleet.cluster("east").get(kinds.POD, ("default", name))
        await fleet.cluster("east").delete(kinds.POD, pod, force=name == "gone")
    await page.shows("#notices", "The node driver does not work on 1 node.", "The deletion of 2 pods is stuck.")
    await page.shows("#drivers", "east-1 east", "The node driver does not answer.")
    await page.shows(
        "#stuck", "waiting for node east-1 to stop the pod", "to confirm that the pod's interfaces are gone"
    )
    await other_page.open(url + "pods/default/gone")
    await other_page.shows("main", "is being deleted", "waiting for node east-1 to confirm", "net1 eth0 302")
    await other_page.follow("#facts", "east-1")
    await other_page.shows("#facts", "Node driver silent")

    fleet.child("node-driver-east").start()
    await eventually(lambda: page.value("!document.querySelector('#notices .notice, .trouble')"))


async def test_a_silent_cluster_is_never_shown_as_current_or_empty(fleet, page, other_page, url):
    web = applications.deployment("web", replicas=1, place={"clusters": "west"})
    await fleet.apply(web)
    await page.shows("#workloads", "default/web Deployment ready 1 of 1 west")
    (there,) = (name for name, pod in (await fleet.pods()).items() if pod.cluster == "west" and pod.attachments)
    fleet.kill("agent-west")
    await page.shows("#clusters", "west silent 1 (old) 2 (old)")
    await page.shows("#figures", "Nodes 2 old for cluster west", "Addresses in use 4 old for cluster west")
    await page.shows("#subnets", "west 1/1 (old)")
    await page.shows("#groups", "out of date, because cluster west does not answer")

    await other_page.open(url + "workloads/Deployment/default/web")
    await other_page.shows("#rollout", "west silent not known not known")
    await other_page.shows("#pods", "Not known, because cluster west does not answer")
    await other_page.submit("#search input", "999")
    assert "No pod holds" not in await other_page.shows("#holders", "Not known, because cluster west does not answer")
    for path, status in (("pods/default/nobody", 503), ("pods/default/nobody?cluster=east", 404)):
        async with aiohttp.ClientSession() as session, session.get(url + path) as reply:
            assert (reply.status, "There is no pod" in await reply.text()) == (status, status == 404)

    await fleet.delete(there)
    await fleet.hub.delete([applications.reference(web)])
    await page.shows("#stuck", f"default/{there} deleting west", "cluster west does not answer")
    await page.shows("#stuck-objects", "default/web Deployment deleting")
    fleet.child("agent-west").start()
    await eventually(lambda: page.value("!document.querySelector('#notices .notice, .stale, .gap, .trouble')"))
    await page.shows("#subnets", "2 of 2 used")


async def test_it_says_what_is_down_keeps_what_it_knew_and_recovers(fleet, page, url):
    fleet.kill("ipam")
    fleet.kill("agent-west")
    await page.shows("#notices", "No answer from the ipam service", "Cluster west is silent")
    await page.shows("#subnets .stale", "2 of 2 used")
    await page.shows("#vlans .stale", "west-1")
    fleet.kill("nats")
    await page.shows("#notices", "NATS cannot be reached")
    assert await page.value(_is_in_view_at_the_end("#notices .notice"))
    async with aiohttp.ClientSession() as session:
        for path, status in PAGES_WITHOUT_NATS.items():
            async with session.get(url + path) as reply:
                html = await reply.text()
            assert reply.status == status and 'class="gap"' in html, (path, html)
            assert not re.search(r"There (is|are) no|No pod|has no |such a name\.", html), (path, html)
    for name in ("nats", "ipam", "agent-west"):
        fleet.child(name).start()
    await eventually(lambda: page.value("!document.querySelector('#notices .notice, .stale')"))
    assert await page.value("window.loadedOnce && document.getElementById('lost').hidden")
    fleet.kill("ui")
    await eventually(lambda: page.value("!document.getElementById('lost').hidden"))
    assert await page.value(_is_in_view_at_the_end("#lost"))


def _is_in_view_at_the_end(selector):
    """Scrolls to the page's end, and tells whether the element is what one sees in its place."""
    return f"""(() => {{
        scrollTo(0, document.body.scrollHeight);
        const notice = document.querySelector({json.dumps(selector)});
        const {{ left, top }} = notice.getBoundingClientRect();
        return scrollY > 100 && notice.contains(document.elementFromPoint(left + 10, top + 10));
    }})()"""
