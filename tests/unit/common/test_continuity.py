"""Telling a clean restart of the hub's store from a rollback."""

import pytest

from moorline_common.kv.nats_versions import too_old
from moorline_common.sites import continuity
from moorline_common.sites.continuity import HubState


def running(*sites):
    state = continuity.started(HubState(), "server-1", "", (), "first", 100)
    for site in sites:
        state = continuity.joined(state, site, None, (), "unused", 100)
    return continuity.ticked(state, 200)


def restarted(state, restore=""):
    return continuity.started(state, "server-2", restore, (), "second", 1000)


def join(state, site, heard):
    return continuity.joined(state, site, heard.checkpoint, (), "third", 1001)


def test_a_restart_is_clean_once_half_of_the_sites_vouch_for_it():
    before = running("a", "b", "c")
    assert not before.recovering and continuity.started(before, "server-1", "", (), "x", 300) == before
    one = join(join(restarted(before), "a", before), "a", before)
    assert one.awaits("pods") == ("a", "b", "c")
    assert not join(one, "b", before).recovering


def test_one_site_is_enough_once_the_others_have_had_time_to_contradict_it():
    before = running("a", "b", "c", "d")
    assert continuity.ticked(restarted(before), 9000).recovering
    one = join(restarted(before), "a", before)
    assert continuity.ticked(one, 1005).recovering and not continuity.ticked(one, 1012).recovering
    contradicted = join(one, "b", continuity.ticked(before, 300))
    assert continuity.ticked(contradicted, 9000).recovering


def test_after_a_rollback_every_site_is_awaited_even_one_that_the_snapshot_lacks():
    snapshot = running("a")
    later = continuity.ticked(continuity.joined(snapshot, "b", None, (), "unused", 250), 300)
    state = join(restarted(snapshot), "a", later)
    assert state.awaits("pods") == state.awaits("addresses") == ("a", "b")
    assert join(state, "a", snapshot).recovering
    assert continuity.reported(state, "a", "pods", "second") == state
    for topic in ("pods", "addresses"):
        state = continuity.reported(state, "a", topic, state.era)
    assert state.awaits("pods") == ("b",) and not continuity.retired(state, "b").recovering


def test_a_site_that_was_away_vouches_for_nothing():
    early = running("a")
    assert join(restarted(continuity.ticked(early, 300)), "a", early).recovering


def test_the_operators_word_of_a_restore_overrules_the_sites_once():
    before = running("a")
    state = join(restarted(before, "monday"), "a", before)
    assert state.recovering and restarted(state, "monday") == state


def test_an_empty_store_awaits_the_sites_that_the_credentials_name():
    assert continuity.started(HubState(), "server-1", "", ("a", "b"), "first", 100).awaits("pods") == ("a", "b")


@pytest.mark.parametrize(
    ("version", "alone", "replicated"),
    [("2.9.25", False, False), ("2.10.0", True, False), ("2.11.0-RC.1", True, True), ("3.0.0", True, True)],
)
def test_the_oldest_nats_servers(version, alone, replicated):
    assert (not too_old(version), not too_old(version, replicated=True)) == (alone, replicated)
