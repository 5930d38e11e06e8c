"""One agent leads a cluster at a time, by holding a Lease.

No clock is compared between machines. The holder counts its time from before it sent a renewal, and a rival from after
it saw one, so the holder's always runs out first.
"""

import asyncio
import contextlib
import datetime
import logging
import time

from moorline_common.errors import Unavailable
from moorline_common.runtime.tasks import nudged
from moorline_kube.client import API_ERRORS, CONFLICT, ApiError, KubeClient, guarded
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.kinds import LeaderLease

_NAME = "moorline-agent"
log = logging.getLogger(__name__)


class LeaderElector:
    def __init__(self, client: KubeClient, namespace: str, identity: str, seconds: int) -> None:
        self._client, self._key, self._identity, self._seconds = client, (namespace, _NAME), identity, seconds
        self._lease: LeaderLease | None = None
        self._valid_until = 0.0
        self._renewal_due = asyncio.Event()
        self.annotations: dict[str, str] = {}
        """The Lease's. What the leader sets here is stored with its next renewal, for its successors."""

    def renew_now(self) -> None:
        """Has the annotations stored without waiting for the next renewal."""
        self._renewal_due.set()

    def check(self) -> None:
        """Call it after reading the version that a write carries, and before the write."""
        if time.monotonic() >= self._valid_until:
            raise Unavailable("this agent no longer leads the cluster")

    async def win(self) -> None:
        seen, since = None, 0.0
        while True:
            lease = await self._client.get(kinds.LEADER_LEASE, self._key)
            if lease != seen:
                if lease and (not seen or seen.spec != lease.spec) and lease.spec.holder_identity:
                    log.info("%s leads the cluster; standing by", lease.spec.holder_identity)
                seen, since = lease, time.monotonic()
            vacant = not lease or lease.spec.holder_identity in ("", self._identity)
            expired = lease and time.monotonic() - since > lease.spec.lease_duration_seconds
            self.annotations = dict(lease.metadata.annotations) if lease else {}
            if (vacant or expired) and await self._write(lease):
                return
            await asyncio.sleep(self._seconds / 24)

    async def keep(self) -> None:
        """Returns when the lease is lost."""
        while (left := self._valid_until - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError, *API_ERRORS):
                async with asyncio.timeout(left):
                    await nudged(self._renewal_due, self._seconds / 6)
                    if not await self._write(self._lease):  # a rival, or a renewal whose reply was lost
                        self._lease = await self._client.get(kinds.LEADER_LEASE, self._key)
                        if not self._lease or self._lease.spec.holder_identity != self._identity:
                            self._valid_until = 0
        log.warning("lost the lead of the cluster")

    async def resign(self) -> None:
        self._valid_until = 0
        with contextlib.suppress(TimeoutError, *API_ERRORS):
            async with asyncio.timeout(2):
                lease = await self._client.get(kinds.LEADER_LEASE, self._key)
                if lease and lease.spec.holder_identity == self._identity:
                    await self._client.update(
                        kinds.LEADER_LEASE,
                        self._key,
                        guarded(lease, {"metadata": {"annotations": self.annotations}, "spec": {"holderIdentity": ""}}),
                    )

    async def _write(self, lease: LeaderLease | None) -> bool:
        started, now = time.monotonic(), datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        body: Json = {
            "metadata": {"annotations": dict(self.annotations)},
            "spec": {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": now},
        }
        try:
            if lease:
                self._lease = await self._client.update(kinds.LEADER_LEASE, self._key, guarded(lease, body))
            else:
                body["metadata"] |= {"namespace": self._key[0], "name": _NAME}
                self._lease = await self._client.create(kinds.LEADER_LEASE, body)
        except ApiError as error:
            if error.status != CONFLICT:
                raise
            return False
        self._valid_until = started + self._seconds * 0.9
        return True
