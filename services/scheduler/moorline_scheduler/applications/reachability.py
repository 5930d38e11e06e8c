"""Says which clusters have been unreachable for so long that their Deployments' replicas start elsewhere."""

from moorline_common.runtime.clock import Clock
from moorline_common.sites.pace import heartbeat_seconds
from moorline_scheduler.clusters import ClusterHealth

_QUIET_HEARTBEATS = 2
"""Clusters that lose the hub together are found silent up to a heartbeat apart. By then each has been this quiet."""


class Reachability:
    """Silence counts only while at least half of the fleet is heard. Otherwise the fault may be the hub's."""

    def __init__(self, clusters: ClusterHealth, clock: Clock, failover_seconds: float) -> None:
        self._clusters = clusters
        self._clock = clock
        self._failover_seconds = failover_seconds
        self._listening_since = clock.monotonic()
        self.lost: frozenset[str] = frozenset()

    def update(self) -> None:
        known = self._clusters.known()
        silent = [cluster for cluster in known if not self._clusters.is_live(cluster)]
        now = self._clock.monotonic()
        longest = _QUIET_HEARTBEATS * heartbeat_seconds(len(known))
        quiet = {*silent, *(one for one in known if self._clusters.seconds_since_heard(one) > longest)}
        if 2 * len(quiet) > len(known):
            self._listening_since = now
        listened = now - self._listening_since
        silences = ((cluster, min(listened, self._clusters.seconds_since_heard(cluster))) for cluster in silent)
        self.lost = frozenset(cluster for cluster, seconds in silences if seconds >= self._failover_seconds)
