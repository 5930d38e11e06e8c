"""Waiting on conditions."""

import asyncio
import inspect
import time

PATIENCE = 60


async def eventually(check, seconds=PATIENCE):
    """Calls `check` until it gives something true and no assertion in it fails."""
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"{inspect.getsource(check).strip()} gave {result!r}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(_rest_after(started))


def until(check, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while True:
        started = time.monotonic()
        if result := check():
            return result
        assert time.monotonic() < deadline, f"{inspect.getsource(check).strip()} still gives {result!r}"
        time.sleep(_rest_after(started))


def _rest_after(started):
    """A costly check is repeated less often, so that it leaves the CPU to what it waits for."""
    return min(max(0.05, time.monotonic() - started), 1)
