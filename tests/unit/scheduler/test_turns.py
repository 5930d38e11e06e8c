"""Placements take turns, and may wait for answers out of turn."""

import asyncio

import pytest

from moorline_scheduler.applications.turns import Turns


@pytest.mark.parametrize(("given_to", "times_asked"), [("c", 1), ("b", 2)])
async def test_answers_are_used_only_if_none_of_their_clusters_was_given_replicas_meanwhile(given_to, times_asked):
    turns, asked = Turns(), []

    async def place_another():
        async with turns.turn():
            turns.note_given(given_to)

    async def ask():
        asked.append(other.done())
        await other
        return len(asked)

    async with turns.turn():
        other = asyncio.create_task(place_another())
        assert await turns.ask_aside(["a", "b"], ask) == times_asked
    assert asked == [False, True][:times_asked]


async def test_a_placement_that_fails_out_of_turn_does_not_end_the_turn_of_another():
    turns, has_turn, order = Turns(), asyncio.Event(), []

    async def place(name, until=None):
        async with turns.turn():
            has_turn.set()
            await (until or asyncio.sleep(0))
            order.append(name)

    async def fail():
        await has_turn.wait()
        raise TimeoutError

    with pytest.raises(TimeoutError):
        async with turns.turn():
            slow = asyncio.create_task(place("slow", finish := asyncio.Future()))
            await turns.ask_aside(["a"], fail)
    late = asyncio.create_task(place("late"))
    for _ in range(10):
        await asyncio.sleep(0)
    finish.set_result(None)
    await asyncio.gather(slow, late)
    assert order == ["slow", "late"]
