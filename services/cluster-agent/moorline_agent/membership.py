"""Joins the hub, and remembers how far the hub's store has come, so that the hub can tell if it was rolled back."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from moorline_common import messages as m
from moorline_common import subjects
from moorline_common.bus.client import Bus
from moorline_common.errors import Rejected, SettingsError, Unavailable
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_common.runtime.retry import retry_with_backoff
from moorline_common.sites.pace import rejoin_seconds
from moorline_kube.leader_election import LeaderElector
from moorline_model import names
from moorline_model.codec import decode, encode

_BACKOFF = Backoff(first=0.25, longest=0.25)
_LATE_MILLISECONDS = 1000


class HubMembership:
    """A checkpoint of another era is taken only from the answer to a join, in which the hub has seen the old one."""

    def __init__(self, bus: Bus, cluster: str, uid: str, elector: LeaderElector, clock: Clock) -> None:
        """The checkpoint is kept on the elector's Lease, so it outlives the agent."""
        self._bus = bus
        self._cluster = cluster
        self._uid = uid
        self._elector = elector
        self._clock = clock
        self._heard: m.Checkpoint | None = None
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            self._heard = decode(elector.annotations[names.CHECKPOINT], m.Checkpoint)
        self._join_now = asyncio.Event()
        self._listeners: list[Callable[[], None]] = []

    @property
    def era(self) -> str | None:
        return self._heard.era if self._heard else None

    @property
    def fleet_size(self) -> int:
        return len(self._heard.sites) + 1 if self._heard else 1

    def on_new_era(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    async def join(self) -> None:
        """Returns once the hub has answered. Raises SettingsError if the name is another cluster's."""
        try:
            joined = await retry_with_backoff(
                lambda: self._bus.call(subjects.JOIN, m.Join(uid=self._uid, heard=self._heard), self._cluster),
                self._clock,
                _BACKOFF,
                lambda error, _: isinstance(error, Unavailable),
            )
        except Rejected as error:
            raise SettingsError(str(error)) from None
        if joined.checkpoint is None:
            return
        if joined.checkpoint.era == self.era:
            self._on_checkpoint(joined.checkpoint)
            return
        self._remember(joined.checkpoint)
        self._elector.renew_now()  # an agent that crashed with the old era could not vouch for the new one
        for listener in self._listeners:
            listener()

    async def run(self) -> None:
        """Joins again and again, which is a sign of life, and at once when the hub's store has restarted."""
        async with self._bus.listening(subjects.CHECKPOINT, self._on_checkpoint):
            while True:
                await self._clock.wait_for(self._join_now, rejoin_seconds(self.fleet_size))
                await self.join()

    def _on_checkpoint(self, checkpoint: m.Checkpoint) -> None:
        """Takes a newer checkpoint. An older one may be late or show a rollback, and only the hub can tell which."""
        heard = self._heard
        if not heard or checkpoint.era != heard.era or checkpoint.counter < heard.counter - _LATE_MILLISECONDS:
            self._join_now.set()
        elif checkpoint.counter > heard.counter:
            self._remember(checkpoint)

    def _remember(self, checkpoint: m.Checkpoint) -> None:
        """Keeps a checkpoint without the cluster's own name, so that it is not awaited under that once renamed."""
        self._heard = replace(checkpoint, sites=tuple(site for site in checkpoint.sites if site != self._cluster))
        self._elector.annotations[names.CHECKPOINT] = encode(self._heard).decode()
