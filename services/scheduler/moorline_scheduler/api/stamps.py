"""Keeps a request that was delayed from undoing what was done after it was sent."""

import sys

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.errors import Unavailable
from moorline_common.runtime.clock import Clock

_FRESH_SECONDS = subjects.SUBMIT.deadline - 2
"""After this, whoever sent a request is about to give up on it."""


def stamp_on_arrival(clock: Clock) -> m.Stamp:
    """Returns a stamp for a request that came without one."""
    return m.Stamp(revision=sys.maxsize, time=clock.time())


def refuse_if_late(stamp: m.Stamp, clock: Clock) -> None:
    age = clock.time() - stamp.time
    if age > _FRESH_SECONDS:
        raise Unavailable(f"the request is {age:.0f} s old by the hub's clocks, so the rest of it was dropped")
