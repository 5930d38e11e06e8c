"""How the page merges lists, writes links, and bounds what its viewers cost."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from moorline_cli.commands.credentials.permissions import hub_settings
from moorline_cli.commands.credentials.roster import Confinement, Roster
from moorline_cli.commands.ui.found import found_in
from moorline_cli.commands.ui.links import Links
from moorline_cli.commands.ui.sharing import Overloaded, SharedResults, Throttle
from moorline_cli.commands.ui.snapshot import Reading
from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.listings import rank_of, window_of_rows
from tests.support.clock import VirtualClock


@given(st.dictionaries(st.text(min_size=1, max_size=3), st.sampled_from("abc"), max_size=30), st.integers(1, 7))
def test_paging_through_several_sources_gives_each_row_once_and_in_order(source_of, limit):
    seen, after = [], ()
    while after is not None:
        window = m.Window(after, limit)
        readings = {
            source: Reading(window_of_rows([((row,), row) for row in source_of if source_of[row] == source], window))
            for source in "abc"
        }
        found = found_in(readings, window, lambda listing: listing)
        assert (found.total, found.skipped) == (len(source_of), len(seen)) and len(found.rows) <= limit
        seen += found.rows
        after = found.next
    assert seen == sorted(source_of)


def test_a_whole_name_comes_before_a_part_and_a_namespace_counts_only_with_a_slash():
    assert rank_of("WEB", "web", "shop") == rank_of("shop/web", "web", "shop") < rank_of("web", "web-1", "shop")
    assert [rank_of(text, "web", "shop") for text in ("shop/", "shop", "sho")] == ["1", "2", None]


@given(st.text(), st.text(min_size=1))
def test_a_link_keeps_any_name_as_text_and_stays_under_the_prefix(name, cluster):
    link = Links(URL("/clusters/a/nodes/n")).pod("shop", name, cluster)
    target = URL("http://proxy/prefix/clusters/a/nodes/n").join(URL(link, encoded=True))
    if name in ("", ".", ".."):
        assert target.path == "/prefix/search"
    else:
        assert (target.parts, dict(target.query)) == (("/", "prefix", "pods", "shop", name), {"cluster": cluster})


async def test_a_result_is_shared_and_a_costly_one_is_kept_longer():
    clock, made = VirtualClock(), []
    results = SharedResults(clock, most=2)

    async def make(seconds=0):
        made.append(seconds)
        clock.now += seconds
        return len(made)

    assert await asyncio.gather(*(results.get("cheap", make) for _ in range(5))) == [1] * 5
    assert await results.get("costly", lambda: make(2)) == 2
    await clock.advance(5)
    assert (await results.get("cheap", make), await results.get("costly", make)) == (3, 2)
    await results.get("third", make)
    assert await results.get("costly", make) == 5  # it was the next to expire, and had to give way


async def test_a_failure_is_not_kept():
    results, answers = SharedResults(VirtualClock(), most=2), iter([0, 1])

    async def make():
        return 1 / next(answers)

    with pytest.raises(ZeroDivisionError):
        await results.get("key", make)
    assert await results.get("key", make) == 1


async def test_different_pages_take_turns_and_too_many_are_turned_away():
    clock, starts = VirtualClock(), []
    throttle = Throttle(clock, at_once=2, most_waiting=3)

    async def work():
        async with throttle.slot():
            starts.append(clock.now)
            await clock.sleep(0.5)

    outcomes = asyncio.gather(*(work() for _ in range(6)), return_exceptions=True)
    await clock.advance(10)
    assert [type(outcome) for outcome in await outcomes] == [type(None)] * 5 + [Overloaded]
    assert starts == [0, 0, 1, 1, 2]


def test_a_confined_submitter_may_not_search_other_namespaces():
    searches = [call.subject() for name, call in vars(subjects).items() if "FIND_HUB" in name or "HIGHLIGHTS" in name]
    searches += [subjects.FIND_PODS.subject(), subjects.FIND_WORKLOADS.subject()]
    members = {"submitter/tina": "1"}
    free = hub_settings(Roster(members=members))
    confined = hub_settings(Roster(members=members, confined={"tina": Confinement(namespaces=("shop",))}))
    assert [free.count(f'"{subject}"') - confined.count(f'"{subject}"') for subject in searches] == [1] * 7
