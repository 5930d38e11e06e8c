"""Remembers the clusters that refused a pod although it fitted, and until when they are not asked about it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_model.k8s.meta import Key
from moorline_scheduler.store.lifecycle import Workload

_BACKOFF = Backoff(first=1, longest=120)
_FREE_RACES = 20


class _Refusal(NamedTuple):
    reason: str
    times: int
    until: float


@dataclass
class _History:
    workload_id: str
    lost_races: int = 0
    refusals: dict[str, _Refusal] = field(default_factory=dict)


class ClusterBackoff:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._histories: dict[Key, _History] = {}

    def note_refusal(self, workload: Workload, cluster: str, reason: str) -> float | None:
        """Returns the seconds to leave the cluster alone. A lost race has no reason, and counts only if it recurs."""
        history = self._histories[workload.key] = self._history(workload) or _History(workload.id)
        if not reason:
            history.lost_races += 1
            if history.lost_races % _FREE_RACES:
                return None
            reason = f"{cluster} keeps offering nodes and then refusing the pod"
        times = history.refusals[cluster].times + 1 if cluster in history.refusals else 1
        seconds = _BACKOFF.delay(times)
        history.refusals[cluster] = _Refusal(reason=reason, times=times, until=self._clock.monotonic() + seconds)
        return seconds

    def refusing(self, workload: Workload) -> dict[str, str]:
        """Returns the clusters that are being left alone, each with its reason."""
        if (history := self._history(workload)) is None:
            return {}
        now = self._clock.monotonic()
        return {cluster: refusal.reason for cluster, refusal in history.refusals.items() if now < refusal.until}

    def forget(self, key: Key) -> None:
        self._histories.pop(key, None)

    def _history(self, workload: Workload) -> _History | None:
        history = self._histories.get(workload.key)
        return history if history and history.workload_id == workload.id else None
