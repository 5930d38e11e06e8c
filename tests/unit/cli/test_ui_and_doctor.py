"""The pure parts of the ui and the doctor, in cases too large or too rare to stage."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from moorline_cli.commands.doctor import bus_checks, cluster_checks, node_checks
from moorline_cli.commands.doctor.facts import BusFacts, ClusterFacts, SiteFacts
from moorline_cli.commands.doctor.results import Unread
from moorline_cli.commands.ui.bars import bar
from moorline_cli.commands.ui.html import render
from moorline_cli.commands.ui.pages.overview import overview_of
from moorline_cli.commands.ui.snapshot import Reading, Snapshot
from moorline_cli.commands.ui.visit import Visit
from moorline_common import messages as m
from moorline_common.bus.batching import MAX_BATCH_BYTES
from moorline_common.summaries import backlog
from moorline_model.api.reports import GroupReport
from moorline_model.codec import encode

NOW, DAY = 1e9, 86400


def subnet(name, shares, spare):
    granted, used = sum(each.granted for each in shares), sum(each.used for each in shares)
    return m.SubnetReport(name, "fd00::/64", "", granted + spare, granted, used, granted + spare - used, 0, shares, ())


@given(st.lists(st.tuples(st.integers(0, 2**64), st.integers(1, 2**64)), max_size=12), st.integers(0, 2**128))
def test_a_bar_holds_its_pieces_and_any_use_shows(counts, spare):
    shares = tuple(m.Share(f"c{n}", used + idle, used) for n, (used, idle) in enumerate(counts))
    pieces, end = bar(subnet("net", shares, spare), {}).pieces, 0
    assert len(pieces) <= 8 and sum(each.share.used for each in pieces) == sum(used for used, _ in counts)
    for piece in pieces:
        assert piece.start == pytest.approx(end) and (piece.used > 0.5) == bool(piece.share.used)
        end += piece.width
    assert end < 100.001


def test_a_backlog_fits_one_message_and_counts_every_pod():
    labels = {f"{n}{'é' * 5000}": "\0" * 5000 for n in range(50)}
    pods = {("n" * 63, f"{n}{'p' * 250}"): labels for n in range(100)}
    summary = backlog({("pending", f"{n}{'<' * 5000}"): pods for n in range(500)} | {("invalid", "rare"): {}})
    assert summary.pods == 50_000 and len(encode(summary)) < MAX_BATCH_BYTES / 2
    assert "rare" not in [each.reason for each in summary.reasons]


def overview_html(snapshot):
    return render(overview_of(snapshot), Visit(URL("/"), {}), snapshot)


def words_of(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_a_large_fleet_s_page_is_small_and_says_what_it_leaves_out():
    names = [f"site-{n:03}" for n in range(200)]
    clusters = tuple(m.ClusterReport(name, "silent" if name == names[-1] else "ready", 100, 250, {}) for name in names)
    waiting = backlog({("pending", f"reason {n}"): {("default", f"p{n}"): {}} for n in range(30)})
    uses = tuple(m.VlanUse("eth0", vlan, ("default", "p")) for vlan in range(1, 13))
    overview = m.ClusterOverview(waiting, 2000, 100, tuple(m.NodeVlans(f"n{n}", 20, uses) for n in range(24)), {})
    subnets = tuple(subnet(f"net-{n}", tuple(m.Share(name, 256, 9) for name in names), 2**64) for n in range(100))
    groups = m.Groups((GroupReport("site-000", "MachineSet/default/g", "ready", None, 0, 0, 0),))
    html = overview_html(
        Snapshot(
            NOW,
            connected=True,
            clusters=Reading(m.Clusters(clusters)),
            subnets=Reading(m.Subnets(subnets)),
            overviews=dict.fromkeys(names, Reading(overview)),
            groups=dict.fromkeys(names, Reading(groups)),
            highlights=dict.fromkeys(names, Reading(trouble="it is busy")),
        )
    )
    assert len(html) < 200_000 and names[-1] in html
    for words, page in (
        ("20 of 200", "clusters"),
        ("12 of 100", "subnets"),
        ("12 of 20,000", "nodes?having=vlans"),
        ("12 of 200", "groups"),
        ("3 of 200 notices", "notices"),
        ("5,994 pods with other reasons", "reasons"),
    ):
        assert re.search(rf'{words}[^<]*<a href="\./{re.escape(page)}">Show all', html), words
    assert '<a class="cluster other" href="./subnets/net-0">193 others' in html
    assert '<a class="quiet" href="./clusters/site-000/nodes/n0#leases">+8' in html


def test_the_page_of_a_fleet_that_never_answered_claims_nothing():
    down = Reading(trouble="not connected")
    words = words_of(overview_html(Snapshot(NOW, clusters=down, pods=down, subnets=down, hub_highlights=down)))
    assert "NATS cannot be reached" in words
    assert (words.count("Not known, because"), words.count("not known")) == (7, 6)
    assert not re.search(r"No (pod|agent|cluster|Subnet)|There is no|Nothing has", words)


@pytest.mark.parametrize("is_known", [True, False])
def test_a_cluster_that_was_never_heard_is_not_counted_as_empty(is_known):
    def of_both(answer):
        return {"east": Reading(answer), "west": Reading(answer) if is_known else Reading(trouble="no heartbeat")}

    west = m.ClusterReport("west", "ready", 2, 0, {}) if is_known else m.ClusterReport("west", "silent", None, None, {})
    snapshot = Snapshot(
        NOW,
        connected=True,
        clusters=Reading(m.Clusters((m.ClusterReport("east", "ready", 3, 0, {}), west))),
        pods=Reading(m.HubOverview(0, m.Backlog())),
        hub_highlights=Reading(m.Highlights()),
        overviews=of_both(m.ClusterOverview(m.Backlog(), 0, 0, (), {})),
        groups=of_both(m.Groups()),
        highlights=of_both(m.Highlights()),
    )
    words = words_of(overview_html(snapshot))
    for claim in ("No agent scales a node group", "No pod waits", "No pod holds a VLAN id", "There is no workload"):
        assert (claim in words) == is_known
    assert ("Nodes 5 Pods" if is_known else "Nodes 3 without cluster west") in words
    assert ("west silent not known not known" in words) != is_known


@pytest.mark.parametrize(
    ("agent", "check", "status", "words"),
    [
        (m.About("0.1.0"), "versions", "warning", "0.1.0: agent of a; 0.2.0: this command, scheduler"),
        (Unread("nobody listens"), "versions", "warning", "unknown: agent of a"),
        (m.About("0.2.0", NOW + 100 * DAY), "credentials", "ok", "100 more days"),
        (m.About("0.2.0", NOW + 3 * DAY), "credentials", "warning", "3 days: agent of a"),
        (m.About("0.2.0", NOW - 1), "credentials", "failed", "expired: agent of a"),
    ],
)
def test_versions_and_credentials(agent, check, status, words):
    own = m.About("0.2.0", NOW + 365 * DAY)
    facts = BusFacts("", NOW, own, True, m.Clusters(()), m.Subnets(()), {"scheduler": {own}}, {}, Unread(""))
    judged = bus_checks.judge(replace(facts, sites={"a": SiteFacts(agent, [])}))
    (found,) = (each for each in judged if each.check == check)
    assert found.status == status and words in found.message


def test_a_node_that_is_down_is_only_a_warning():
    (found, *_) = node_checks.drivers({"a": [m.NodeEntry("n1", "not-ready", 1)]}, {"a": {}})
    assert found.status == "warning" and "moorline release" in found.remedy


def test_an_old_kubernetes_fails_and_so_does_a_look_that_broke():
    checks = list(cluster_checks.judge(ClusterFacts("v1.33.9", (1, 33), True, *[Unread("timed out")] * 13)))
    assert checks[0].message == "v1.33.9 is too old" and [each.status for each in checks] == ["failed"] * 14
