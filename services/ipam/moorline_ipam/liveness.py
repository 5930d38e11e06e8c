"""Knows which clusters still report. The ipam processes tell each other, so that a sign of life writes no ledger."""

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.runtime.clock import Clock
from moorline_ipam.ledger import Ledger


class Liveness:
    def __init__(self, bus: Bus, clock: Clock) -> None:
        self._bus = bus
        self._clock = clock
        self._started = clock.monotonic()
        self._heard: dict[str, float] = {}

    def on_heard(self, heard: m.Heard) -> None:
        self._heard[heard.cluster] = self._clock.monotonic()

    async def note_report(self, cluster: str) -> None:
        self.on_heard(m.Heard(cluster))
        await self._bus.publish(subjects.HEARD, m.Heard(cluster))

    def live(self, ledger: Ledger) -> frozenset[str]:
        """Returns the ledger's clusters that have reported lately, or whose turn has not come since this one began."""
        since = self._clock.monotonic() - ledger.silent_after
        return frozenset(name for name in ledger.accounts if self._heard.get(name, self._started) > since)
