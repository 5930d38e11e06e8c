"""A watch that never ends: it hides listing, resuming and expired versions."""

import logging
from collections.abc import AsyncIterator
from typing import TypeVar

from moorline_common.errors import RemoteError
from moorline_common.runtime.backoff import Backoff
from moorline_common.runtime.clock import Clock
from moorline_kube.client import EXPIRED, ApiError, Change, KubeClient, Listing
from moorline_model.k8s.meta import Object
from moorline_model.kinds import Kind

T = TypeVar("T", bound=Object)
_BACKOFF = Backoff(first=0.05, longest=2)
_FAILURES_BEFORE_LISTING = 3
log = logging.getLogger(__name__)


async def list_and_watch(client: KubeClient, kind: Kind[T], clock: Clock) -> AsyncIterator[Listing[T] | Change[T]]:
    """Yields a listing, then changes. A later listing replaces all that came before."""
    version, failures = None, 0
    while True:
        try:
            if version is None:
                listing = await client.list(kind)
                version, failures = listing.version, 0
                yield listing
            async for change in client.watch(kind, version):
                version, failures = change.version, 0
                yield change
        except RemoteError as error:
            if (isinstance(error, ApiError) and error.status == EXPIRED) or failures >= _FAILURES_BEFORE_LISTING:
                version = None
            if failures == 1:
                log.warning("cannot watch %s: %s", kind.plural, error)
            failures += 1
        await clock.sleep(_BACKOFF.delay(failures + 1))
