"""What the agent tells the hub of its holdings, also after it was cut off."""

import json

import pytest

from moorline_agent.history import recorder
from moorline_common import messages as m
from moorline_model import names
from tests.support import objects as o
from tests.support.multus import definition, using
from tests.unit.agent.site import Site
from tests.unit.agent.test_kept_addresses import NET
from tests.unit.scheduling.test_definitions import node

UNSENT = "moorline-addresses-history"


@pytest.fixture
async def site(clock, background):
    site = Site(clock, background, node("n1"), definition("lan", o.vlan(300, NET), namespace="default"))
    await site.lead()
    return site


async def live_briefly(site, name):
    pod = await site.create(using("lan", name))
    await site.report_attached(pod)
    await site.delete(pod)


async def test_the_hub_hears_of_a_start_and_of_an_end_once_each(site):
    await live_briefly(site, "one")
    start, end = site.bus.history
    assert (start.pod, start.node, start.vlan, start.addresses) == ("one", "n1", 300, ("10.1.0.1/24",))
    assert (start.id, start.until, start.mac) == (end.id, 0, "0a:00:00:00:00:01")
    assert 2 < end.until - end.since < 6 and await site.stored(UNSENT) == []


async def test_what_a_cut_off_site_did_reaches_the_hub_although_its_agent_restarted(site, clock):
    site.bus.is_cut_off = True
    await live_briefly(site, "ended")
    await site.delete(await site.create(using("lan", "never-reported")))
    await site.report_attached(await site.create(using("lan", "running")))
    await site.lead()
    recent = await site.term._holdings.recent(m.FindHistory(vlan=300))
    assert [one.pod for one in recent.holdings["c"]] == ["running", "never-reported", "ended"]
    site.bus.is_cut_off = False
    await clock.advance(5)
    told = [(one.pod, bool(one.until)) for one in site.bus.history]
    assert told == [("ended", True), ("never-reported", True), ("running", False)] and await site.stored(UNSENT) == []


async def test_a_long_cut_drops_the_oldest_ends(site, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_UNSENT", 2)
    site.bus.is_cut_off = True
    for name in "abc":
        await live_briefly(site, name)
    assert sorted(json.loads(text)[1] for text in await site.stored(UNSENT)) == ["b", "c"]


async def test_a_pod_that_multus_attached_alone_is_in_the_history_too(site):
    status = [{"name": "lan", "interface": "net1", "ips": ["10.1.0.9"], "mac": "0a:00:00:00:00:09"}]
    pod = await site.create(o.pod("plain", nodeName="n1", annotations={names.NETWORK_STATUS: json.dumps(status)}))
    await site.delete(pod)
    start, end = site.bus.history
    assert (end.addresses, end.mac, end.vlan, end.is_leased) == (("10.1.0.9/24",), "0a:00:00:00:00:09", 300, False)
    assert start.id == end.id and end.until
