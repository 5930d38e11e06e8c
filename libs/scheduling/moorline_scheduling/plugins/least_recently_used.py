"""Prefers the node that got a pod longest ago."""

import numpy as np

from moorline_scheduling.cache.node_table import Floats
from moorline_scheduling.framework.interface import CycleState, Plugin, Score


def _score(cycle: CycleState) -> Floats:
    table = cycle.state.table
    times = np.sort(table.last_added[table.live])
    return 1 - np.searchsorted(times, table.last_added) / max(len(times), 1)


PLUGIN = Plugin(name="LeastRecentlyUsed", scores=(Score("least-recently-used", _score, weight=0),))
