"""Clusters that refused a pod although it fitted, and until when they are left alone. Pure."""

from typing import NamedTuple

_FIRST_SECONDS, _LONGEST_SECONDS = 1.0, 120.0
_FREE_CONFLICTS = 20


class _Objection(NamedTuple):
    text: str
    times: int
    until: float


class ClusterBackoff:
    def __init__(self) -> None:
        self._by_workload: dict[str, dict[str, _Objection]] = {}
        self._conflicts: dict[str, int] = {}

    def note(self, workload: str, cluster: str, text: str, now: float) -> float | None:
        """Returns the seconds to leave the cluster alone. A lost race has no text, and counts only if it recurs."""
        if not text:
            self._conflicts[workload] = self._conflicts.get(workload, 0) + 1
            if self._conflicts[workload] % _FREE_CONFLICTS:
                return None
            text = f"{cluster} keeps offering nodes and then refusing the pod"
        earlier = self._by_workload.setdefault(workload, {}).get(cluster)
        times = earlier.times + 1 if earlier else 0
        seconds = min(_FIRST_SECONDS * 2.0 ** min(times, 10), _LONGEST_SECONDS)
        self._by_workload[workload][cluster] = _Objection(text, times, now + seconds)
        return seconds

    def standing(self, workload: str, now: float) -> dict[str, str]:
        return {cluster: each.text for cluster, each in self._by_workload.get(workload, {}).items() if now < each.until}

    def keep_only(self, workloads: set[str]) -> None:
        self._by_workload = {key: value for key, value in self._by_workload.items() if key in workloads}
        self._conflicts = {key: value for key, value in self._conflicts.items() if key in workloads}
