"""Shares the workloads among the schedulers that are present, by rendezvous hashing.

This only saves work. Two schedulers that both believe they own a pod are kept apart by compare-and-swap on its record.
"""

import hashlib
from collections.abc import Callable

from moorline_common.messages import Presence
from moorline_common.runtime.clock import Clock
from moorline_scheduler.store.lifecycle import Workload

GONE_AFTER_SECONDS = 4.0


class ShardRing:
    def __init__(self, identity: str, clock: Clock) -> None:
        self.identity = identity
        self._clock = clock
        self._last_heard: dict[str, float] = {}
        self._listeners: list[Callable[[], None]] = []

    def on_change(self, listener: Callable[[], None]) -> None:
        """Has the listener called whenever a peer comes or goes, which moves workloads between schedulers."""
        self._listeners.append(listener)

    def hear(self, presence: Presence) -> None:
        if presence.scheduler == self.identity:
            return
        was_present = self._last_heard.pop(presence.scheduler, None) is not None
        if not presence.leaving:
            self._last_heard[presence.scheduler] = self._clock.monotonic()
        if was_present == presence.leaving:
            self._announce_change()

    def drop_silent_peers(self) -> None:
        now = self._clock.monotonic()
        present = {peer: heard for peer, heard in self._last_heard.items() if now - heard < GONE_AFTER_SECONDS}
        if len(present) < len(self._last_heard):
            self._last_heard = present
            self._announce_change()

    def owns(self, workload: Workload) -> bool:
        """Returns whether the workload is this scheduler's. Pods that name the same claim mostly go to the same one."""
        if not self._last_heard:
            return True
        subject = min(workload.named_claims, default=workload.key)
        members = (self.identity, *self._last_heard)
        return self.identity == max(members, key=lambda peer: hashlib.blake2s(f"{peer}{subject}".encode()).digest())

    def runs_applications(self) -> bool:
        """Returns whether this is the one scheduler that places the Deployments and the like."""
        return not self._last_heard or self.identity < min(self._last_heard)

    def _announce_change(self) -> None:
        for listener in self._listeners:
            listener()
