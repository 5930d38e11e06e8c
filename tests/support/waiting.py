"""Waiting on conditions."""

import asyncio
import inspect
import time

PATIENCE = 60


async def eventually(check, seconds=PATIENCE):
    """Calls `check` until it gives something true and no assertion in it fails."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            result = check()
            result = await result if inspect.isawaitable(result) else result
            assert result, f"{inspect.getsource(check).strip()} gave {result!r}"
            return result
        except AssertionError:
            if time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)


def until(check, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"{inspect.getsource(check).strip()} still gives {result!r}"
        time.sleep(0.05)
    return result
