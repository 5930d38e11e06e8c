"""Python's cycle collector, set for a process that holds millions of objects and makes few cycles."""

import atexit
import gc


def collect_rarely() -> None:
    """At its defaults the collector takes about half of a busy agent's time, walking the cache again and again.

    The last walk, at exit, would free only what the system frees anyway.
    """
    gc.set_threshold(20_000, 100, 10)
    atexit.register(gc.freeze)
