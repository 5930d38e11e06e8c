"""Shares the workloads among the schedulers that are present, by rendezvous hashing.

This only saves work. Two schedulers that both believe they own a pod are kept apart by compare-and-swap on its record.
"""

import hashlib

from moorline_common.messages import Presence
from moorline_scheduler.store.lifecycle import Workload

GONE_AFTER = 4.0


class ShardRing:
    def __init__(self, own: str) -> None:
        self.own = own
        self._heard: dict[str, float] = {}

    def hear(self, presence: Presence, now: float) -> bool:
        """Says whether the set changed."""
        if presence.scheduler == self.own:
            return False
        known = self._heard.pop(presence.scheduler, None) is not None
        if not presence.leaving:
            self._heard[presence.scheduler] = now
        return known == presence.leaving

    def expire(self, now: float) -> bool:
        before, self._heard = len(self._heard), {peer: at for peer, at in self._heard.items() if now - at < GONE_AFTER}
        return len(self._heard) < before

    def owns(self, workload: Workload) -> bool:
        """Pods that name the same claim mostly go to one scheduler, so that few of them lose a race for it."""
        if not self._heard:
            return True
        subject = min(workload.named_claims, default=workload.key)
        return self.own == max(
            (self.own, *self._heard), key=lambda peer: hashlib.blake2s(f"{peer}{subject}".encode()).digest()
        )
