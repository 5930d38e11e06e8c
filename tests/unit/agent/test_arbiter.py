"""Rulings on other schedulers' writes, and the webhooks' certificate, on a simulated cluster and virtual time."""

import base64

import pytest
from cryptography import x509

from moorline_agent.cluster import Cluster
from moorline_agent.config import AgentConfig
from moorline_agent.scheduler.nominations import Nominations
from moorline_agent.webhooks.arbiter import Arbiter
from moorline_agent.webhooks.certificate import ServingCertificate
from moorline_common import messages as m
from moorline_model import kinds, names
from moorline_model.codec import convert
from moorline_model.k8s.claims import ClaimState
from moorline_scheduling.engine import evaluate
from moorline_scheduling.framework.interface import Feasible
from moorline_simulator.apiserver import SimulatedApi
from moorline_simulator.client import SimulatedClient
from tests.support import objects as o

HALVES = {"consumesCounters": [{"counterSet": "card", "counters": {"memory": {"value": "1"}}}]}
WHOLE = {"consumesCounters": [{"counterSet": "card", "counters": {"memory": {"value": "2"}}}]}
SHARED = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "10"}}}


class Site:
    def __init__(self, clock):
        cards = o.device("plain"), o.device("shared", **SHARED), o.device("half", **HALVES), o.device("whole", **WHOLE)
        counters = [{"name": "card", "counters": {"memory": {"value": "2"}}}]
        contents = [o.node("n1", cpu=4), o.device_class(), o.devices("n1", *cards, sharedCounters=counters)]
        self.client = SimulatedClient(SimulatedApi(contents=contents, clock=clock))
        self.cluster = Cluster(self.client, AgentConfig("c"), clock, lambda: None)
        self.nominations = Nominations(self.cluster, clock)
        self.arbiter = Arbiter(self.cluster, self.nominations, clock)

    async def pod(self, name, cpu="0", **spec):
        return await self.cluster.create(kinds.POD, o.pod(name, namespace="default", requests={"cpu": cpu}, **spec))

    async def bind(self, pod):
        return (await self.arbiter.rule(m.Arbitrate(m.ProposedBinding(pod.key, pod.uid, "n1")))).denial

    async def allocate(self, name, device, **result):
        body = o.claim(name, {"requests": [o.want()]}, "default")
        claim = await self.client.get(kinds.CLAIM, ("default", name)) or await self.client.create(kinds.CLAIM, body)
        results = [{"request": "r", "driver": o.GPU, "pool": "n1", "device": device, **result}]
        status = convert({"allocation": {"devices": {"results": results}}}, ClaimState)
        proposal = m.ProposedAllocation(claim.key, claim.metadata.resource_version, status)
        return (await self.arbiter.rule(m.Arbitrate(proposal))).denial

    def has_room_for(self, pod):
        return isinstance(evaluate(self.cluster.state, self.cluster.state.resolve(pod)), Feasible)


@pytest.fixture
async def site(background, clock):
    site = Site(clock)
    background(site.cluster.informer.run())
    background(site.arbiter.run())
    await clock.advance()
    return site


@pytest.mark.parametrize("stored", [True, False])
async def test_an_allowed_binding_holds_its_room_until_the_pod_shows_whether_it_was_stored(site, clock, stored):
    theirs, ours = await site.pod("theirs", "3"), await site.pod("ours", "2")
    assert site.has_room_for(ours) and await site.bind(theirs) == await site.bind(theirs) == ""
    await clock.advance(14)
    assert not site.has_room_for(ours)
    if stored:
        await site.client.bind(theirs, "n1")
    await clock.advance(2)
    assert site.has_room_for(ours) != stored


async def test_a_binding_is_denied_only_for_what_moorline_s_pods_have(site):
    def listening(port):
        return [{"name": "main", "ports": [{"containerPort": port, "hostPort": port}]}]

    await site.pod("crowd", "4", nodeName="n1")
    await site.pod("ours", nodeName="n1", schedulerName=names.SCHEDULER, containers=listening(80))
    assert await site.bind(await site.pod("overcommitting", "1")) == ""
    assert await site.bind(await site.pod("other-port", containers=listening(81))) == ""
    assert "lacks host port 80/TCP" in await site.bind(await site.pod("same-port", containers=listening(80)))
    await site.pod("ours-too", "1m", nodeName="n1", schedulerName=names.SCHEDULER)
    assert "lacks enough cpu" in await site.bind(await site.pod("late", "1"))


async def test_admin_access_and_legal_shares_pass_and_a_lost_write_frees_its_device(site, clock):
    def share(number, amount):
        return {"shareID": f"share-{number}", "consumedCapacity": {"memory": str(amount)}}

    assert await site.allocate("a", "plain") == await site.allocate("a", "plain") == ""
    assert await site.allocate("b", "plain", adminAccess=True) == ""
    assert "n1/plain has been given" in await site.allocate("c", "plain")
    assert await site.allocate("d", "shared", **share(1, 6)) == await site.allocate("e", "shared", **share(2, 4)) == ""
    assert "n1/shared has been given" in await site.allocate("f", "shared", **share(3, 1))
    assert await site.allocate("g", "half") == "" and "n1/whole has been given" in await site.allocate("h", "whole")
    await clock.advance(16)
    assert await site.allocate("c", "plain") == await site.allocate("h", "whole") == ""


async def test_the_certificate_is_renewed_under_the_same_authority(clock):
    certificate = ServingCertificate(clock)
    certificate.serve(["agent.example"])
    first, bundle = certificate._pair.certificate, certificate.added_to("")
    (authority,) = x509.load_pem_x509_certificates(base64.b64decode(bundle))
    for days, is_renewed in ((19, False), (2, True)):
        await clock.advance(days * 86400)
        certificate.serve(["agent.example"])
        assert (certificate._pair.certificate != first) == is_renewed
    certificate._pair.certificate.verify_directly_issued_by(authority)
    assert certificate._pair.certificate.not_valid_after_utc.timestamp() - clock.time() > 29 * 86400


def test_a_ca_bundle_keeps_the_other_replicas_and_stays_small(clock):
    first, *later = (ServingCertificate(clock) for _ in range(17))
    bundle = first.added_to("")
    for number, other in enumerate(later, start=2):
        assert first.added_to(bundle) == bundle
        bundle = other.added_to(bundle)
        assert len(x509.load_pem_x509_certificates(base64.b64decode(bundle))) == min(number, 16)
    assert first.added_to(bundle) != bundle
