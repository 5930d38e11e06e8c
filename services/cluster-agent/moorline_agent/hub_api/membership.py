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
from moorline_common.runtime.tasks import nudged
from moorline_model import names
from moorline_model.codec import decode, encode

_REJOIN_SECONDS = 10
_RETRY_SECONDS = 0.25
_LATE_MILLISECONDS = 1000


class HubMembership:
    """A checkpoint of another era is taken only from the answer to a join, in which the hub has seen the old one."""

    def __init__(self, bus: Bus, cluster: str, uid: str, kept: dict[str, str], store_now: Callable[[], None]) -> None:
        """`kept` outlives the agent. It is stored every few seconds, and at once after `store_now`."""
        self._bus = bus
        self._cluster = cluster
        self._uid = uid
        self._kept = kept
        self._store_now = store_now
        self._heard: m.Checkpoint | None = None
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            self._heard = decode(kept[names.CHECKPOINT], m.Checkpoint)
        self._join_now = asyncio.Event()

    @property
    def era(self) -> str | None:
        return self._heard.era if self._heard else None

    def announced(self, checkpoint: m.Checkpoint) -> None:
        """One from before the last may be merely late, or come from a store that was rolled back. The hub can tell."""
        if (
            not self._heard
            or checkpoint.era != self._heard.era
            or checkpoint.counter < self._heard.counter - _LATE_MILLISECONDS
        ):
            self._join_now.set()
        elif checkpoint.counter > self._heard.counter:
            self._remember(checkpoint)

    async def join(self) -> None:
        """Returns once the hub has answered. Raises SettingsError if the name is another cluster's."""
        while True:
            try:
                joined = await self._bus.call(subjects.JOIN, m.Join(self._uid, self._heard), self._cluster)
            except Rejected as error:
                raise SettingsError(str(error)) from None
            except Unavailable:
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if (checkpoint := joined.checkpoint) and checkpoint.era == self.era:
                self.announced(checkpoint)
            elif checkpoint:
                self._remember(checkpoint)
                self._store_now()  # an agent that crashed with the old era could not vouch for the new one
            return

    async def run(self, *on_new_era: Callable[[], None]) -> None:
        """Joins again and again, which is a sign of life, and at once when the hub's store has restarted."""
        while True:
            await nudged(self._join_now, _REJOIN_SECONDS)
            before = self.era
            await self.join()
            if self.era != before:
                for listener in on_new_era:
                    listener()

    def _remember(self, checkpoint: m.Checkpoint) -> None:
        """Without the cluster's own name, so that it is not awaited under that one if it is given another."""
        self._heard = replace(checkpoint, sites=tuple(each for each in checkpoint.sites if each != self._cluster))
        self._kept[names.CHECKPOINT] = encode(self._heard).decode()
