"""Leader election: one process leads at a time, by holding a Lease.

No clock is compared between machines. The holder counts its time from before it sent a renewal, and a rival from after
it saw one, so the holder's always runs out first.
"""

import asyncio
import contextlib
import datetime
import logging

from moorline_common.errors import Conflict, RemoteError, Unavailable
from moorline_common.runtime.clock import Clock
from moorline_kube.client import KubeClient, guarded
from moorline_model import kinds
from moorline_model.codec import Json
from moorline_model.k8s.meta import Key
from moorline_model.kinds import LeaderLease

log = logging.getLogger(__name__)


class LeaderElector:
    def __init__(self, client: KubeClient, clock: Clock, key: Key, identity: str, seconds: int) -> None:
        self.annotations: dict[str, str] = {}
        """The Lease's. What the leader sets here is stored with its next renewal, for its successors."""
        self._client = client
        self._clock = clock
        self._key = key
        self._identity = identity
        self._seconds = seconds
        self._lease: LeaderLease | None = None
        self._seen: LeaderLease | None = None
        self._seen_since = 0.0
        self._valid_until = 0.0
        self._renewal_due = asyncio.Event()

    def renew_now(self) -> None:
        """Has the annotations stored without waiting for the next renewal."""
        self._renewal_due.set()

    def check(self) -> None:
        """Raises Unavailable unless this process leads. Call it between reading a version and writing over it."""
        if self._clock.monotonic() >= self._valid_until:
            raise Unavailable("this agent no longer leads the cluster")

    async def try_acquire(self) -> bool:
        """Takes the Lease if it is free or has expired, and returns whether it did."""
        lease = await self._client.get(kinds.LEADER_LEASE, self._key)
        if lease != self._seen:
            holder = lease and lease.spec.holder_identity
            if holder and holder not in (self._identity, self._seen and self._seen.spec.holder_identity):
                log.info("%s leads the cluster; standing by", holder)
            self._seen = lease
            self._seen_since = self._clock.monotonic()
        vacant = not lease or lease.spec.holder_identity in ("", self._identity)
        expired = lease and self._clock.monotonic() - self._seen_since > lease.spec.lease_duration_seconds
        self.annotations = dict(lease.metadata.annotations) if lease else {}
        return bool(vacant or expired) and await self._write(lease)

    async def acquire(self) -> None:
        """Waits until the Lease is free or has expired, and takes it. It outlasts an outage of the API server."""
        has_failed = False
        while True:
            try:
                if await self.try_acquire():
                    return
                has_failed = False
            except RemoteError as error:
                if not has_failed:
                    log.warning("cannot compete for the lead of the cluster: %s", error)
                has_failed = True
            await self._clock.sleep(self._seconds / 24)

    async def renew(self) -> None:
        """Renews the Lease again and again, and returns when it is lost."""
        while (left := self._valid_until - self._clock.monotonic()) > 0:
            with contextlib.suppress(TimeoutError, RemoteError):
                async with asyncio.timeout(left):
                    await self._clock.wait_for(self._renewal_due, self._seconds / 6)
                    if not await self._write(self._lease):  # a rival, or a renewal whose reply was lost
                        self._lease = await self._client.get(kinds.LEADER_LEASE, self._key)
                        if not self._lease or self._lease.spec.holder_identity != self._identity:
                            self._valid_until = 0
        log.warning("lost the lead of the cluster")

    async def release(self) -> None:
        """Gives the Lease up, so that a successor need not wait for it to expire."""
        self._valid_until = 0
        with contextlib.suppress(TimeoutError, RemoteError):
            async with asyncio.timeout(2):
                lease = await self._client.get(kinds.LEADER_LEASE, self._key)
                if lease and lease.spec.holder_identity == self._identity:
                    patch = {"metadata": {"annotations": self.annotations}, "spec": {"holderIdentity": ""}}
                    await self._client.update(kinds.LEADER_LEASE, self._key, guarded(lease, patch))

    async def _write(self, lease: LeaderLease | None) -> bool:
        """Writes this process into the Lease. Returns False if the Lease has changed since it was read."""
        started = self._clock.monotonic()
        now = datetime.datetime.fromtimestamp(self._clock.time(), datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        body: Json = {
            "metadata": {"annotations": dict(self.annotations)},
            "spec": {"holderIdentity": self._identity, "leaseDurationSeconds": self._seconds, "renewTime": now},
        }
        try:
            if lease:
                self._lease = await self._client.update(kinds.LEADER_LEASE, self._key, guarded(lease, body))
            else:
                body["metadata"] |= {"namespace": self._key[0], "name": self._key[1]}
                self._lease = await self._client.create(kinds.LEADER_LEASE, body)
        except Conflict:
            return False
        self._seen = self._lease
        self._valid_until = started + self._seconds * 0.9
        return True
