"""What a process says of itself when the doctor asks."""

import functools
from collections.abc import Awaitable, Callable

from moorline_common.bus.client import Bus
from moorline_common.messages import About, Empty


@functools.cache
def _version() -> str:
    from importlib.metadata import version

    return version("moorline")


def about(bus: Bus) -> About:
    return About(_version(), bus.credentials.expires if bus.credentials else None)


def about_handler(bus: Bus) -> Callable[[Empty], Awaitable[About]]:
    own = about(bus)  # now, since an upgrade may replace the files under a running process

    async def tell(_: Empty) -> About:
        return own

    return tell
