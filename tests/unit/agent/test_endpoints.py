"""The EndpointSlices of a headless Service that names a secondary network."""

import pytest

from moorline_model import kinds, names
from tests.support import objects as o
from tests.support.multus import definition, using
from tests.unit.agent.site import Site
from tests.unit.scheduling.test_definitions import node

READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def service(network="lan", selector="app in (a, b)", **spec):
    annotations = {names.SERVICE_NETWORK: network, names.SERVICE_SELECTOR: selector}
    return o.make("v1", "Service", "peer", annotations=annotations, spec={"clusterIP": "None"} | spec)


@pytest.fixture
async def site(clock, background):
    networks = {"lan": o.macvlan("10.1.0.0/24", "fd00::/64"), "wan": o.macvlan("10.2.0.0/24")}
    site = Site(clock, background, node("n1"), [definition(*item, namespace="default") for item in networks.items()])
    await site.lead()
    return site


async def ready(site, name, app="a", **spec):
    pod = await site.create(using("wan,lan", name, labels={"app": app}, **spec))
    await site.patch(pod, status=READY)
    return pod


async def published(site):
    slices = (await site.client.list(kinds.ENDPOINT_SLICE)).objects
    return sorted(one["addresses"][0] for piece in slices for one in piece.endpoints)


async def test_slices_follow_the_ready_pods_that_match_and_go_with_the_annotations(site):
    first = await ready(site, "first", hostname="first", subdomain="peer")
    peer = await site.create(service())
    await ready(site, "other", app="c")
    second = await site.create(using("lan", "second", labels={"app": "b"}))
    assert await published(site) == ["10.1.0.1", "fd00::1"]
    slices = (await site.client.list(kinds.ENDPOINT_SLICE)).objects
    assert {(one.address_type, one.endpoints[0]["hostname"]) for one in slices} == {
        ("IPv4", "first"),
        ("IPv6", "first"),
    }

    await site.patch(second, status=READY)
    await site.patch(first, metadata={"labels": {"app": "c"}})
    assert await published(site) == ["10.1.0.3", "fd00::3"]
    await site.patch(
        peer, metadata={"annotations": {names.SERVICE_NETWORK: "default/wan", names.SERVICE_SELECTOR: "app"}}
    )
    assert await published(site) == ["10.2.0.1", "10.2.0.2"]
    site.stop()
    await site.patch(peer, metadata={"annotations": None})
    await site.lead()
    assert (await site.client.list(kinds.ENDPOINT_SLICE)).objects == []


async def test_a_named_port_is_each_pods_own(site):
    await site.create(service("wan", ports=[{"name": "d", "port": 3868, "targetPort": "diameter"}]))
    for number in (1000, 2000):
        container = {"name": "main", "ports": [{"name": "diameter", "containerPort": number}]}
        await ready(site, f"p{number}", containers=[container])
    slices = (await site.client.list(kinds.ENDPOINT_SLICE)).objects
    ports = {piece.endpoints[0]["targetRef"]["name"]: piece.ports[0]["port"] for piece in slices}
    assert ports == {"p1000": 1000, "p2000": 2000}


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        (service(clusterIP="10.96.0.9"), "must be headless"),
        (service() | {"spec": {"clusterIP": "None", "selector": {"app": "a"}}}, "no `spec.selector`"),
        (service("lann"), "has an address on a network named 'lann'"),
        (service(selector=""), "needs both annotations"),
        (service(selector="app in a"), "is not a label selector"),
    ],
)
async def test_a_service_that_cannot_have_them_is_told_why(site, wrong, words):
    await ready(site, "first")
    await site.create(wrong)
    events = (await site.client.list(kinds.EVENT)).objects
    (message,) = (event.message for event in events if event.reason == "NoNetworkEndpoints")
    assert words in message and await published(site) == []
